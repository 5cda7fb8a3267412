//! Signals and their completion handlers.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use tracing_roctx::hsa::{Runtime, Signal};

use crate::hsa::rig::{Rig, TIMEOUT, sim};
use crate::support::driver::Driver;

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_wait_ends_at_completion_or_not_before_its_timeout() {
    sim("wait").run(|| {
        let signal = Signal::new(&Runtime::start().unwrap(), 2).unwrap();
        signal.store(1);
        assert_eq!((signal.load(), signal.wait(Duration::ZERO)), (1, None));
        let (start, timeout) = (Instant::now(), Duration::from_millis(30));
        assert_eq!(signal.wait(timeout), None);
        assert!(start.elapsed() >= timeout);

        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| signal.wait(Duration::MAX));
            std::thread::sleep(timeout);
            signal.store(-3);
            assert_eq!(waiter.join().unwrap(), Some(-3));
        });
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_handler_runs_once_and_its_panic_goes_no_further() {
    sim("handler").run(|| {
        let rig = Rig::new();
        let (first, second, (sender, calls)) = (rig.signal(), rig.signal(), channel());
        first.on_completion(|_| panic!("on purpose")).unwrap();
        second.on_completion(move |value| sender.send(value).unwrap()).unwrap();
        assert!(calls.recv_timeout(Duration::from_millis(20)).is_err());

        rig.dispatch(10, &first);
        rig.dispatch(20_000, &second);
        drop((first, second));
        assert_eq!(calls.iter().collect::<Vec<_>>(), [0]);
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_handler_that_drops_the_last_user_leaves_the_runtime_working() {
    sim("last user").run(|| {
        let runtime = Runtime::start().unwrap();
        let (driver, signal) = (Driver::new(&runtime), Signal::new(&runtime, 0).unwrap());
        let ((go, may_go), (sender, calls)) = (channel(), channel());
        signal.on_completion(move |_| may_go.recv().unwrap()).unwrap();
        drop((signal, runtime));
        go.send(()).unwrap();

        // The same thread runs this handler, so the first is over by then.
        let signal = Signal::new(&Runtime::start().unwrap(), 0).unwrap();
        signal.on_completion(move |value| sender.send(value).unwrap()).unwrap();
        assert_eq!(calls.recv_timeout(TIMEOUT), Ok(0));
        drop(signal);
        assert!(driver.is_started());
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_signal_is_destroyed_by_whoever_owns_it() {
    sim("ownership").run(|| {
        let runtime = Runtime::start().unwrap();
        let driver = Driver::new(&runtime);
        let raw = driver.create_signal(5);
        // SAFETY: the signal is live, and is given back before it is destroyed.
        let signal = unsafe { Signal::from_raw(&runtime, raw) };
        assert_eq!((signal.load(), signal.into_raw()), (5, raw));

        // The runtime hands out the slot that was freed last.
        let owned = Signal::new(&runtime, 1).unwrap();
        let slot = owned.raw();
        assert_ne!(slot, raw);
        drop(owned);
        assert_eq!(driver.create_signal(1), slot);
        driver.destroy_signal(raw);
    });
}
