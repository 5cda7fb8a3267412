//! Pauses and resumes a profiler, without a pause ever landing in another thread's roctx call.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::time::Duration;

use super::threads::{ThreadState, Threads};
use crate::base::sync::ForkSafeMutex;

/// How long the end of a window waits for other threads to end their ranges.
const RANGE_WAIT: Duration = Duration::from_millis(25);
/// How long a pause waits for a roctx call that is under way.
const CALL_WAIT: Duration = Duration::from_secs(1);

/// How many guards of [`crate::capture`] are alive. Every profiler and `ActivityLayer` reads them.
pub(crate) static REGIONS: AtomicUsize = AtomicUsize::new(0);
pub(crate) static EXCLUSIONS: AtomicUsize = AtomicUsize::new(0);

/// A profiler's flags, the number of its capture window and a count of notifications. They share
/// one word, so that one comparison tells a thread that nothing has changed.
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
    const ONE_NOTIFICATION: u64 = 1 << 40;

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
        self.0 % Self::ONE_NOTIFICATION / Self::ONE_WINDOW
    }
}

/// What has been asked of one profiler, apart from regions.
#[derive(Default)]
pub(crate) struct PauseRequests {
    /// How many ask for nothing outside regions and windows: layers, and `--selected-regions`.
    pub(crate) starts_paused: u32,
    pub(crate) open_windows: u32,
    /// The last `roctx::pause` or `roctx::resume`.
    pub(crate) paused_by_hand: Option<bool>,
}

#[derive(Default)]
pub(super) struct PauseState {
    phase: AtomicU64,
    pub(super) requests: ForkSafeMutex<PauseRequests>,
    /// The process is ending, so the phase stays as it is.
    is_final: AtomicBool,
    pub(super) threads: Threads,
}

impl PauseState {
    pub(super) fn new(is_paused: bool) -> Self {
        let phase = AtomicU64::new(if is_paused { Phase::FLAGS } else { 0 });
        let requests = PauseRequests { starts_paused: is_paused.into(), ..Default::default() };
        Self { phase, requests: ForkSafeMutex::new(requests), ..Self::default() }
    }

    #[inline]
    pub(super) fn phase(&self) -> Phase {
        Phase(self.phase.load(SeqCst))
    }

    /// Makes every thread catch up at its next call.
    pub(super) fn notify_threads(&self) {
        self.phase.fetch_add(Phase::ONE_NOTIFICATION, SeqCst);
    }

    pub(super) fn is_final(&self) -> bool {
        self.is_final.load(SeqCst)
    }

    /// Makes each thread end its ranges at its next call. No range, pause or resume follows.
    /// Returns false if that was done before.
    pub(super) fn stop_for_good(&self) -> bool {
        // The lock waits for a pause or resume that is under way.
        let _requests = self.requests.lock();
        self.phase.fetch_or(Phase::STOPPED | Phase::ENDED, SeqCst);
        !self.is_final.swap(true, SeqCst)
    }

    pub(super) fn wait_for_calls(&self) {
        self.threads.wait(CALL_WAIT, ThreadState::is_in_call);
    }

    /// Changes the requests, and pauses or resumes to match. A thread that may no longer call the
    /// library gives no `set_paused`, and can only stop new ranges. `catch_up` ends its own ranges.
    pub(super) fn update(
        &self,
        change: impl FnOnce(&mut PauseRequests),
        set_paused: Option<&dyn Fn(bool)>,
        catch_up: impl FnOnce(),
    ) {
        let mut requests = self.requests.lock();
        change(&mut requests);
        if self.is_final() {
            return;
        }
        let starts_paused = requests.starts_paused > 0;
        let is_wanted = REGIONS.load(SeqCst) > 0
            || requests.open_windows > 0
            || !requests.paused_by_hand.unwrap_or(starts_paused);
        let is_recording = is_wanted && EXCLUSIONS.load(SeqCst) == 0;
        let Some(set_paused) = set_paused else {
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
                self.resume(set_paused);
            } else {
                // An exclusion or `roctx::pause`: the ranges around it stay open.
                self.pause(set_paused);
            }
            return;
        }

        self.phase.fetch_or(Phase::STOPPED | Phase::ENDED, SeqCst);
        // Unlock, because the threads that we wait for may be about to open the next window.
        drop(requests);
        catch_up();
        let is_due = || self.phase().has_ended() && !self.phase().is_paused();
        self.threads.wait(RANGE_WAIT, |thread| is_due() && thread.may_soon_end_ranges());
        let _requests = self.requests.lock();
        if is_due() && !self.is_final() {
            self.pause(set_paused);
        }
    }

    fn resume(&self, set_paused: &dyn Fn(bool)) {
        if self.phase().is_paused() {
            set_paused(false);
        }
        self.phase.fetch_and(!Phase::FLAGS, SeqCst);
    }

    fn pause(&self, set_paused: &dyn Fn(bool)) {
        if Phase(self.phase.fetch_or(Phase::STOPPED | Phase::PAUSED, SeqCst)).is_paused() {
            return;
        }
        self.wait_for_calls();
        set_paused(true);
    }
}
