//! A run of kernels with idle gaps between them is swept by a loop of its own, which must agree with
//! the general one.

use super::*;
use crate::record::Gap;

/// With `is_interleaved`, a gap on the other device follows each operation, so that no run forms.
fn report(seed: u64, is_interleaved: bool) -> Report {
    let (mut random, mut feed) = (fastrand::Rng::with_seed(seed), Feed::new());
    feed.cover();
    let (mut start_ns, mut end_ns) = (1000, 1000);
    for _ in 0..300 {
        let span = random.choice(["a", "a/b", "a/c", "d"]).unwrap();
        feed.thread.id = 1 + u64::from(random.u8(..12) == 0);
        feed.position(span, start_ns + 1);
        let earliest_ns = if random.u8(..8) == 0 { start_ns + 2 } else { end_ns };
        start_ns = earliest_ns + random.u64(..30);
        end_ns = start_ns + random.u64(2..60);
        let launch_ns = start_ns - random.u64(..50);
        let mut op = kernel("work", start_ns, end_ns);
        match random.u8(..24) {
            0 => op.name = Name::new("ncclDevKernel_Generic"),
            1 => op.is_dispatch = false,
            2 => feed.consumer.add(&Record::Gap(Gap::Ran(DEVICES[0], start_ns..end_ns + 150))),
            3 => feed.consumer.add(&Record::Gap(Gap::Launched(start_ns..end_ns + 150))),
            _ => {}
        }
        feed.launch(span, launch_ns, &op);
        if is_interleaved {
            feed.consumer.add(&Record::Gap(Gap::Ran(DEVICES[1], start_ns + 1..start_ns + 2)));
        }
    }
    feed.report(0)
}

#[test]
fn a_run_of_kernels_gives_what_they_give_one_by_one() {
    for seed in 0..50 {
        let [together, one_by_one] = [false, true].map(|it| report(seed, it));
        let device = &together.devices[0];
        assert!(device.idle_ns > 0 && device.uncollected_ns > 0, "{seed}");
        assert_eq!(*device, one_by_one.devices[0], "{seed}");
        assert_eq!(together.spans, one_by_one.spans, "{seed}");
    }
}
