//! Which of HIP's streams have had work, and which are being captured, as told by roctracer.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use rustc_hash::FxHashSet;

use crate::sync::ForkSafeMutex;
use crate::sys::tracer::hip::Hip;

const DEFAULT: usize = 0;
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
const MOST: usize = 4096;

thread_local! {
    /// The stream that this thread last added, and the value of `removals` then.
    static LAST_USED: Cell<(usize, u32)> = const { Cell::new((DEFAULT, 0)) };
    /// The handles up to `PER_THREAD` mean another stream on each thread or device.
    static USED_HERE: Cell<[bool; 3]> = const { Cell::new([false; 3]) };
}

#[derive(Default)]
pub(super) struct Streams {
    sets: ForkSafeMutex<Sets>,
    removals: AtomicU32,
    is_capturing: AtomicBool,
}

#[derive(Default)]
struct Sets {
    used: FxHashSet<usize>,
    captured: FxHashSet<usize>,
}

impl Streams {
    /// Other streams can join a capture, so any launch may be part of it.
    #[inline]
    pub(super) fn is_capturing(&self) -> bool {
        self.is_capturing.load(Relaxed)
    }

    #[inline]
    pub(super) fn used(&self, stream: usize) {
        if stream <= PER_THREAD {
            let mut used = USED_HERE.get();
            used[stream] = true;
            USED_HERE.set(used);
            return;
        }
        let latest = (stream, self.removals.load(Relaxed));
        if LAST_USED.replace(latest) != latest {
            let used = &mut self.sets.lock().used;
            if used.len() < MOST {
                used.insert(stream);
            }
        }
    }

    pub(super) fn capture_began(&self, stream: usize) {
        // HIP refuses to capture these two, so no end would follow.
        if stream > LEGACY {
            self.change(|sets| _ = sets.captured.len() < MOST && sets.captured.insert(stream));
        }
    }

    pub(super) fn capture_ended(&self, stream: usize) {
        self.change(|sets| _ = sets.captured.remove(&stream));
    }

    pub(super) fn destroyed(&self, stream: usize) {
        self.change(|sets| _ = [sets.used.remove(&stream), sets.captured.remove(&stream)]);
    }

    pub(super) fn forget_all(&self) {
        self.change(|sets| *sets = Sets::default());
    }

    fn change(&self, change: impl FnOnce(&mut Sets)) {
        let mut sets = self.sets.lock();
        change(&mut sets);
        self.removals.fetch_add(1, Relaxed);
        self.is_capturing.store(!sets.captured.is_empty(), Relaxed);
    }

    /// HIP reports a stream's work only at a wait for the stream, or after about 1,000 commands.
    pub(super) fn nudge(&self, hip: &Hip) {
        // While this is held, no stream is destroyed and no capture begins.
        let sets = self.sets.lock();
        let here = USED_HERE.get();
        let here = (DEFAULT..=PER_THREAD).filter(|&stream| here[stream]);
        let mut streams = here.chain(sets.used.iter().copied()).peekable();
        // With no launch so far HIP may not have started, and must not be made to.
        let has_launched = streams.peek().is_some();
        if has_launched && sets.captured.is_empty() {
            hip.ask_for_reports(streams);
        }
    }
}
