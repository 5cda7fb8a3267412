//! Whether a profiler is collecting, and the hand-shake with threads that are calling it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

use crate::base::sync::ForkSafeMutex;

/// How long the end of a window waits for other threads to end their ranges.
const RANGE_WAIT: Duration = Duration::from_millis(25);
/// How long a pause waits for a roctx call that is under way.
const CALL_WAIT: Duration = Duration::from_secs(1);

/// The live guards of [`crate::capture`], which every profiler and `ActivityLayer` follows.
pub(crate) static REGIONS: AtomicUsize = AtomicUsize::new(0);
pub(crate) static EXCLUSIONS: AtomicUsize = AtomicUsize::new(0);

/// All that a thread must notice, in one word, so that one comparison tells it that nothing changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Phase(u64);

impl Phase {
    /// No new range begins.
    const STOPPED: u64 = 1;
    /// The window is over, so open ranges end too.
    const ENDED: u64 = 2;
    /// The profiler is paused, or is about to be.
    const PAUSED: u64 = 4;
    const FLAGS: u64 = 7;
    const ONE_WINDOW: u64 = 8;
    const ONE_NOTICE: u64 = 1 << 40;

    /// Differs from every real phase: a paused profiler is always stopped.
    pub(super) const UNSEEN: Self = Self(Self::PAUSED);

    pub(super) fn is_recording(self) -> bool {
        self.0 & Self::FLAGS == 0
    }

    pub(super) fn has_ended(self) -> bool {
        self.0 & Self::ENDED != 0
    }

    pub(super) fn is_paused(self) -> bool {
        self.0 & Self::PAUSED != 0
    }

    pub(super) fn window(self) -> u64 {
        self.0 % Self::ONE_NOTICE / Self::ONE_WINDOW
    }
}

/// What a thread shows to one that wants to pause. They are leaked, and handed on to later threads.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Presence {
    /// How many ranges it has open, or [`Self::IN_CALL`].
    state: AtomicUsize,
    /// It was waited for in vain, and has not moved since.
    is_stuck: AtomicBool,
    is_vacant: AtomicBool,
}

impl Presence {
    const IN_CALL: usize = usize::MAX;

    #[inline]
    pub(super) fn begin_call(&self) {
        // With the phase read next, either the pauser sees this or this thread sees the pause.
        self.state.store(Self::IN_CALL, SeqCst);
    }

    #[inline]
    pub(super) fn end_call(&self, open_ranges: usize) {
        self.state.store(open_ranges, Release);
    }

    pub(super) fn has_moved(&self) {
        self.is_stuck.store(false, Relaxed);
    }

    pub(super) fn vacate(&self) {
        self.end_call(0);
        self.is_vacant.store(true, Release);
    }

    fn is_in_call(&self) -> bool {
        self.state.load(SeqCst) == Self::IN_CALL
    }

    fn may_soon_end_ranges(&self) -> bool {
        self.state.load(SeqCst) > 0 && !self.is_stuck.load(Relaxed)
    }
}

/// What has been asked of one profiler, apart from regions.
#[derive(Default)]
pub(crate) struct Wishes {
    /// Layers, and `--selected-regions`, that want nothing outside regions and windows.
    pub(crate) starts_paused: u32,
    pub(crate) open_windows: u32,
    /// The last `roctx::pause` or `roctx::resume`.
    pub(crate) paused_by_hand: Option<bool>,
}

/// The calls that a change of phase makes.
pub(super) trait Switch {
    fn pause(&self);
    fn resume(&self);
    /// Lets the calling thread act on the new phase.
    fn catch_up(&self);
}

pub(super) struct Gate {
    phase: AtomicU64,
    wishes: ForkSafeMutex<Wishes>,
    threads: ForkSafeMutex<Vec<&'static Presence>>,
}

impl Gate {
    pub(super) fn new(is_paused: bool) -> Self {
        Self {
            phase: AtomicU64::new(if is_paused { Phase::FLAGS } else { 0 }),
            wishes: ForkSafeMutex::new(Wishes {
                starts_paused: is_paused.into(),
                ..Wishes::default()
            }),
            threads: ForkSafeMutex::default(),
        }
    }

    #[inline]
    pub(super) fn phase(&self) -> Phase {
        Phase(self.phase.load(SeqCst))
    }

    /// Makes every thread catch up at its next call.
    pub(super) fn post_notice(&self) {
        self.phase.fetch_add(Phase::ONE_NOTICE, SeqCst);
    }

    pub(super) fn starts_paused(&self) -> bool {
        self.wishes.lock().starts_paused > 0
    }

    pub(super) fn add_thread(&self) -> &'static Presence {
        let mut threads = self.threads.lock();
        let vacant = threads.iter().copied().find(|thread| thread.is_vacant.swap(false, Acquire));
        vacant.unwrap_or_else(|| {
            let presence = Box::leak(Box::default());
            threads.push(presence);
            presence
        })
    }

    /// Changes the wishes and brings the profiler in line with them, if `switch` may be used.
    pub(super) fn update(&self, change: impl FnOnce(&mut Wishes), switch: Option<&impl Switch>) {
        let mut wishes = self.wishes.lock();
        change(&mut wishes);
        let starts_paused = wishes.starts_paused > 0;
        let is_wanted = REGIONS.load(SeqCst) > 0
            || wishes.open_windows > 0
            || !wishes.paused_by_hand.unwrap_or(starts_paused);
        let is_recording = is_wanted && EXCLUSIONS.load(SeqCst) == 0;
        let Some(switch) = switch else {
            if !is_recording {
                self.phase.fetch_or(Phase::STOPPED, SeqCst);
            }
            return;
        };

        if is_wanted || !starts_paused {
            let before = self.phase();
            if before.is_paused() && before.has_ended() {
                self.phase.fetch_add(Phase::ONE_WINDOW, SeqCst);
            }
            self.phase.fetch_and(!Phase::ENDED, SeqCst);
            if is_recording {
                self.resume(switch);
            } else {
                // A hole in a window: the ranges around it stay open.
                self.pause(switch);
            }
            return;
        }

        self.phase.fetch_or(Phase::STOPPED | Phase::ENDED, SeqCst);
        // Unlocked, as the threads that we wait for may be about to open the next window.
        drop(wishes);
        switch.catch_up();
        let is_due = || self.phase().has_ended() && !self.phase().is_paused();
        self.wait_for_threads(RANGE_WAIT, |thread| is_due() && thread.may_soon_end_ranges());
        let _wishes = self.wishes.lock();
        if is_due() {
            self.pause(switch);
        }
    }

    fn resume(&self, switch: &impl Switch) {
        if self.phase().is_paused() {
            switch.resume();
        }
        self.phase.fetch_and(!Phase::FLAGS, SeqCst);
    }

    fn pause(&self, switch: &impl Switch) {
        if Phase(self.phase.fetch_or(Phase::STOPPED | Phase::PAUSED, SeqCst)).is_paused() {
            return;
        }
        self.wait_for_threads(CALL_WAIT, Presence::is_in_call);
        switch.pause();
    }

    fn wait_for_threads(&self, limit: Duration, is_busy: impl Fn(&Presence) -> bool) {
        let threads = self.threads.lock().clone();
        let deadline = Instant::now() + limit;
        for thread in threads {
            while is_busy(thread) {
                if Instant::now() >= deadline {
                    thread.is_stuck.store(true, Relaxed);
                    break;
                }
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// In a forked child, the other threads are gone and must not be waited for.
    pub(super) fn forget_threads_except(&self, survivor: &'static Presence) {
        *self.threads.lock() = vec![survivor];
    }
}
