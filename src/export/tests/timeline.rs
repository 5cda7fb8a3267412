//! The timeline's lanes, and its stream when the disk stalls.

use std::collections::BTreeMap;

use serde_json::Value;

use super::*;
use crate::export::Output;

fn alone() -> crate::report::Process {
    crate::report::Process { rank: None, ..process(0) }
}

fn nanoseconds(value: &Value) -> u64 {
    (value.as_f64().unwrap() * 1000.).round() as u64
}

#[test]
fn slices_of_one_track_never_overlap() {
    let folder = tempfile::tempdir().unwrap();
    let outputs = [Output::new(&folder.path().join("run.trace.json"), &alone())];
    let mut feed = Feed::to(outputs[0].timeline(&alone()).unwrap());
    let mut random = fastrand::Rng::with_seed(8);
    let name = "k\"\\\n<行>";
    let mut sum_ns = 0;
    for queue in [0, 1] {
        // Queue 0 runs one at a time, and queue 1 up to three.
        let mut starts: Vec<u64> = (1..=2000).map(|index| index * 1001).collect();
        starts.chunks_mut(50).for_each(|batch| random.shuffle(batch));
        for start_ns in starts {
            let ns = random.u64(1..=1001 + 2000 * queue);
            sum_ns += ns;
            feed.launch("a", 1, &RawOp { queue, ..kernel(name, start_ns, start_ns + ns) });
        }
    }
    outputs[0].write(&Report::default(), true);

    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["cat"] == "kernel") {
        assert_eq!(event["name"], name);
        let slice = (nanoseconds(&event["ts"]), nanoseconds(&event["dur"]));
        tracks.entry(event["tid"].as_u64()).or_default().push(slice);
    }
    assert_eq!(tracks.values().flatten().map(|slice| slice.1).sum::<u64>(), sum_ns);
    assert_eq!(tracks.values().next().unwrap().len(), 2000, "queue 0 needs one track");
    assert!((4..=6).contains(&tracks.len()), "{}", tracks.len());
    for slices in tracks.values_mut() {
        slices.sort_unstable();
        assert!(slices.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
    }
}

#[test]
fn a_stalled_disk_costs_events_and_never_blocks() {
    const COUNT: u64 = 20_000;
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe.trace.json");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let outputs = [Output::new(&pipe, &alone())];
    let mut feed = Feed::to(outputs[0].timeline(&alone()).unwrap());
    let record = kernel(&"k".repeat(1000), 10, 10);
    let mut totals = Feed::new();
    (0..COUNT).for_each(|_| _ = (feed.op(&record), totals.op(&record)));

    let reader = std::thread::spawn(|| std::fs::read(pipe).unwrap());
    let report = totals.report(0);
    outputs[0].write(&report, true);
    let events: Vec<Value> = serde_json::from_slice(&reader.join().unwrap()).unwrap();
    let dropped = COUNT - events.iter().filter(|event| event["cat"] == "kernel").count() as u64;
    assert!(dropped > 0);
    assert_eq!(report.total.kernels, COUNT);
    let count = format!(" {dropped} spans and operations");
    assert!(events.last().unwrap()["name"].as_str().unwrap().contains(&count));
    assert!(
        crate::base::status::snapshot().problems().iter().any(|problem| problem.contains(&count))
    );
}
