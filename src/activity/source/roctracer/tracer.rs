//! Starts and stops roctracer, and notices when other code takes it over.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::fetch::Fetcher;
use super::listener::Listener;
use super::streams::Streams;
use crate::activity::source::tracer::{Sink, Tracer, Urgency};
use crate::base::os;
use crate::base::{Error, status};
use crate::record::Coverage;
use crate::sys;
use crate::sys::tracer::hip::HipCalls;
use crate::sys::tracer::hip_exit::ExitBarrier;
use crate::sys::tracer::hip_handlers::Handlers;
use crate::sys::tracer::hip_requeue;
use crate::sys::tracer::install::Hip;
use crate::sys::tracer::roctracer::{Api, Session};

pub(in crate::activity::source) struct Roctracer {
    session: Arc<Session<Listener>>,
    exit: Option<&'static ExitBarrier>,
    /// Started when it is first needed.
    fetcher: OnceLock<Option<Fetcher>>,
    has_checked_clock: AtomicBool,
    has_failed_to_subscribe: AtomicBool,
}

impl Roctracer {
    pub(in crate::activity::source) fn start(
        api: Api,
        hip: Hip,
        sink: &'static dyn Sink,
        are_all_estimates: bool,
    ) -> Result<Self, Error> {
        let (calls, handlers) = (HipCalls::bind(&hip)?, Handlers::bind(&hip));
        hip_requeue::guard_handlers(&hip);
        let listener = Listener::new(sink, calls, handlers, hip.is_version_6(), are_all_estimates);
        Ok(Self {
            session: Arc::new(Session::open(api, listener)?),
            exit: ExitBarrier::bind(&hip),
            fetcher: OnceLock::new(),
            has_checked_clock: AtomicBool::new(false),
            has_failed_to_subscribe: AtomicBool::new(false),
        })
    }

    /// If so, roctracer is left to its new client.
    fn is_taken_over(&self) -> bool {
        let listener = self.session.client();
        if self.session.has_another_client() {
            listener.interrupt();
        }
        listener.is_interrupted.load(Relaxed)
    }

    fn has_hip_run(&self) -> bool {
        self.session.client().has_heard_call.load(Relaxed) || sys::hsa::is_started()
    }

    /// Sets one of the listener's two switches, and subscribes to the calls that it then wants.
    fn switch(&self, switch: &AtomicBool, is_on: bool) -> Result<(), Error> {
        let listener = self.session.client();
        let is_following =
            || listener.is_tracing.load(Relaxed) || listener.host.is_on.load(Relaxed);
        let was_following = is_following();
        switch.store(is_on, Relaxed);
        if was_following != is_following() {
            listener.captures.forget(is_on && self.has_hip_run());
        }
        let outcome = self.session.subscribe();
        listener.switches.fetch_add(1, Relaxed);
        self.has_failed_to_subscribe.fetch_or(outcome.is_err(), Relaxed);
        outcome
    }

    /// Our threads may ask about a stream only while we hear of its capture or destruction. Returns
    /// whether HIP has run.
    fn suspend_questions(&self) -> bool {
        let (listener, has_hip_run) = (self.session.client(), self.has_hip_run());
        listener.calls().streams.suspend(has_hip_run);
        listener.wait_while(Streams::is_asking);
        has_hip_run
    }

    fn start_fetcher(&self) -> Option<Fetcher> {
        Fetcher::start(self.session.clone(), self.exit?)
    }

    fn check_clock(&self) {
        const SLACK_NS: u64 = 1_000_000_000;
        let (earliest, theirs) = (os::now_ns().saturating_sub(SLACK_NS), self.session.now_ns());
        if theirs.is_some_and(|ns| !(earliest..os::now_ns() + SLACK_NS).contains(&ns)) {
            status::note(
                "roctracer's clock is not CLOCK_BOOTTIME: trust durations, not start times",
            );
        }
    }
}

impl Tracer for Roctracer {
    fn start_tracing(&self) -> Result<(), Error> {
        if self.is_taken_over() {
            return Ok(());
        }
        let (listener, has_hip_run) = (self.session.client(), self.suspend_questions());
        listener.with_launches(|launches| launches.forget(has_hip_run));
        self.session.start_records()?;
        self.switch(&listener.is_tracing, true)?;
        listener.calls().streams.resume();
        Ok(())
    }

    /// HIP 6.3 can deadlock a stream if tracing goes off and on again while traced work is queued
    /// ahead of a callback: it reuses that work's signals, and makes the callback wait for them.
    fn stop_tracing(&self) -> Result<bool, Error> {
        if self.is_taken_over() {
            return Ok(true);
        }
        let listener = self.session.client();
        let has_callbacks = listener.has_callbacks.load(Relaxed);
        let mut outcome = Ok(());
        let stop_records = || outcome = self.session.stop_records();
        if has_callbacks && !listener.if_all_work_is_in(stop_records) {
            return Ok(false);
        }
        let has_hip_run = self.suspend_questions();
        outcome = self.switch(&listener.is_tracing, false).and(outcome);
        if !has_callbacks {
            outcome = outcome.and(self.session.stop_records());
        }
        listener.with_launches(|launches| launches.forget(has_hip_run));
        outcome.map(|()| true)
    }

    fn set_host_calls(&self, is_on: bool) -> Result<(), Error> {
        let host = &self.session.client().host;
        if self.is_taken_over() {
            return Ok(());
        }
        let outcome = self.switch(&host.is_on, is_on);
        host.has_missed.fetch_or(is_on && self.has_hip_run(), Relaxed);
        outcome
    }

    fn coverage(&self) -> Coverage {
        let can_hear = self.session.knows_calls() && !self.has_failed_to_subscribe.load(Relaxed);
        if can_hear { self.session.client().host.coverage() } else { Coverage::default() }
    }

    fn flush(&self) -> Result<(), Error> {
        let outcome = self.session.flush();
        let is_hip_running = self.session.client().with_launches(|it| it.has_had_record);
        if is_hip_running && !self.has_checked_clock.swap(true, Relaxed) {
            self.check_clock();
        }
        outcome
    }

    fn query_streams(&self, urgency: Urgency) {
        let listener = self.session.client();
        // A call of ours would start HIP.
        if self.is_taken_over() || !listener.has_heard_call.load(Relaxed) {
            return;
        }
        let Some(fetcher) = self.fetcher.get_or_init(|| self.start_fetcher()) else { return };
        fetcher.fetch(match urgency {
            Urgency::Overdue => Duration::ZERO,
            Urgency::Flush => Duration::from_millis(50),
            Urgency::Final => Duration::from_secs(1),
        });
        if urgency == Urgency::Final {
            listener.with_launches(|launches| launches.release_all());
        }
    }

    /// Its pool's thread is gone, so a full pool would block HIP for ever.
    fn detach_in_child(&self) {
        let _ = self.session.stop();
    }

    fn sees_hsa(&self) -> bool {
        false
    }
}
