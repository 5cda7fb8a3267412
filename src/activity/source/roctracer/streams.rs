//! Which of HIP's streams have had work, and which are being captured, as told by roctracer.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::sys::tracer::hip::LEGACY_STREAM;

const MAX: usize = 4096;
/// Any stream can join a capture, and asking about one that has would spoil it. After this long, a
/// question is past HIP's check for that, and only waits.
const CAPTURE_WAIT: Duration = Duration::from_millis(500);

thread_local! {
    /// The stream that this thread last added, and the value of `removals` then.
    static LAST_USED: Cell<(usize, u32)> = const { Cell::new((usize::MAX, 0)) };
}

#[derive(Default)]
pub(super) struct Streams {
    sets: ForkSafeMutex<Sets>,
    removals: AtomicU32,
}

#[derive(Default)]
struct Sets {
    used: FxHashSet<usize>,
    captured: FxHashSet<usize>,
    /// The stream that HIP is being asked about, and the fork generation of the thread that asks.
    asked: Option<(usize, u32)>,
}

impl Streams {
    #[inline]
    pub(super) fn used(&self, stream: usize) {
        let latest = (stream, self.removals.load(Relaxed));
        if LAST_USED.replace(latest) != latest {
            let used = &mut self.sets.lock().used;
            if used.len() < MAX {
                used.insert(stream);
            }
        }
    }

    pub(super) fn capture_began(&self, stream: usize) {
        // HIP refuses to capture these two, so no end would follow.
        if stream > LEGACY_STREAM {
            self.change(|sets| _ = sets.captured.len() < MAX && sets.captured.insert(stream));
            let began = Instant::now();
            self.wait_while_asking(|asked| asked == stream || began.elapsed() < CAPTURE_WAIT);
        }
    }

    pub(super) fn capture_ended(&self, stream: usize) {
        self.change(|sets| _ = sets.captured.remove(&stream));
    }

    pub(super) fn destroyed(&self, stream: usize) {
        self.change(|sets| _ = [sets.used.remove(&stream), sets.captured.remove(&stream)]);
        self.wait_while_asking(|asked| asked == stream);
    }

    pub(super) fn forget_all(&self) {
        self.change(|sets| *sets = Sets { asked: sets.asked, ..Sets::default() });
        self.wait_while_asking(|_| true);
    }

    fn change(&self, change: impl FnOnce(&mut Sets)) {
        let mut sets = self.sets.lock();
        change(&mut sets);
        self.removals.fetch_add(1, Relaxed);
    }

    fn wait_while_asking(&self, is_in_the_way: impl Fn(usize) -> bool) {
        // A forked child lacks the thread that was asking.
        let is_live = |&(_, process): &(usize, u32)| process == fork_generation();
        while self.sets.lock().asked.filter(is_live).is_some_and(|it| is_in_the_way(it.0)) {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Passes `ask` each stream that has had work, while no capture is under way. One thread at a
    /// time may call this.
    ///
    /// `ask` can end up waiting for work that itself waits for another thread's launch, as a
    /// collective does. So no lock is held meanwhile.
    pub(super) fn ask_each(&self, ask: impl Fn(usize)) {
        let streams: Vec<usize> = self.sets.lock().used.iter().copied().collect();
        for stream in streams {
            let mut sets = self.sets.lock();
            if sets.captured.is_empty() && sets.used.contains(&stream) {
                sets.asked = Some((stream, fork_generation()));
                drop(sets);
                ask(stream);
                self.sets.lock().asked = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::thread::{scope, sleep};

    use super::*;

    #[test]
    fn a_slow_answer_holds_up_only_the_end_of_its_own_stream() {
        let streams = &Streams::default();
        streams.used(100);
        scope(|threads| {
            let destroyer = RefCell::new(None);
            streams.ask_each(|_| {
                let others = threads.spawn(|| {
                    streams.used(200);
                    streams.capture_began(200);
                    streams.capture_ended(200);
                    streams.destroyed(200);
                });
                others.join().unwrap();
                let own = threads.spawn(|| streams.destroyed(100));
                sleep(Duration::from_millis(20));
                assert!(!own.is_finished());
                destroyer.replace(Some(own));
            });
            destroyer.take().unwrap().join().unwrap();
        });
    }

    #[test]
    fn no_stream_is_asked_once_it_is_destroyed_or_during_a_capture() {
        let (streams, asked) = (Streams::default(), RefCell::new(Vec::new()));
        [100, 200].into_iter().for_each(|stream| streams.used(stream));
        streams.capture_began(300);
        streams.ask_each(|stream| asked.borrow_mut().push(stream));
        assert!(asked.take().is_empty());
        streams.capture_ended(300);
        streams.ask_each(|stream| {
            asked.borrow_mut().push(stream);
            streams.destroyed(300 - stream);
        });
        assert_eq!(asked.take().len(), 1);
    }
}
