//! The process's sources of GPU work: at most one tracer, and the watched HSA signals.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::choice::{self, Monitor, Timing};
use super::signals::WatchedSignals;
use super::tracer::{Sink, Tracer, Urgency};
use crate::base::sync::lock;
use crate::base::{Error, status};
use crate::record::Coverage;
use crate::sys::tracer::{install, warn_of_fork};

/// Each kind of call into AMD's libraries has its own lock, so that a slow one holds up no other.
pub(crate) struct Sources {
    sink: &'static dyn Sink,
    /// Unset while HIP is waited for. An error says why no tracer can work.
    tracer: OnceLock<Result<Box<dyn Tracer>, Error>>,
    pub(crate) signals: WatchedSignals,
    is_tracing: Mutex<bool>,
    /// Changed only under the lock of `is_tracing`.
    wants_host_calls: AtomicBool,
    /// Held during a flush. It has the tracer's monitor until that has made its checks.
    flushing: Mutex<Option<Monitor>>,
    querying: Mutex<()>,
    /// AMD's libraries are about to be torn down.
    has_exited: AtomicBool,
}

impl Sources {
    pub(crate) fn new(sink: &'static dyn Sink) -> Self {
        Self {
            sink,
            tracer: OnceLock::new(),
            signals: WatchedSignals::default(),
            is_tracing: Mutex::new(false),
            wants_host_calls: AtomicBool::new(false),
            flushing: Mutex::new(None),
            querying: Mutex::new(()),
            has_exited: AtomicBool::new(false),
        }
    }

    /// Chooses a tracer, unless it must wait for HIP. Call it once.
    ///
    /// # Errors
    /// No GPU work at all can be had: there is no driver, or a profiler has the records.
    pub(crate) fn start(&self) -> Result<(), Error> {
        choice::check_process()?;
        if let Some(hip) = choice::hip_in_use_or_ahead() {
            self.attach(&hip, Timing::MaybeEarly, false);
        }
        Ok(())
    }

    pub(crate) fn waits_for_hip(&self) -> bool {
        self.tracer.get().is_none()
    }

    /// Why no tracer reports HIP's work, if none does.
    pub(crate) fn why_no_tracer(&self) -> Option<String> {
        match self.tracer.get() {
            Some(tracer) => tracer.as_ref().err().map(Error::to_string),
            None => Some("the program has not loaded HIP".into()),
        }
    }

    /// Chooses a tracer if the program has loaded HIP by now. Returns whether it has.
    pub(crate) fn attach_if_hip_appeared(&self) -> bool {
        let is_tracing = lock(&self.is_tracing);
        let Some(hip) = install::loaded().filter(|_| !self.has_exited()) else { return false };
        self.attach(&hip, Timing::Late, *is_tracing);
        true
    }

    fn attach(&self, hip: &Path, timing: Timing, is_tracing: bool) {
        let (chosen, monitor) = match choice::tracer_for(hip, timing, self.sink) {
            Ok(started) => started,
            Err(error) => return drop(self.tracer.set(Err(error))),
        };
        *lock(&self.flushing) = Some(monitor);
        let _ = self.tracer.set(Ok(chosen.tracer));
        if self.wants_host_calls.load(SeqCst) {
            self.with_tracer(|tracer| tracer.set_host_calls(true));
        }
        if is_tracing {
            self.with_tracer(|tracer| tracer.start_tracing());
        }
        status::update(|it| {
            (it.gpu_source, it.gpu_detail) = (Some(chosen.name), Some(chosen.detail))
        });
    }

    pub(crate) fn start_tracing(&self) {
        let mut is_tracing = lock(&self.is_tracing);
        if !std::mem::replace(&mut *is_tracing, true) {
            self.with_tracer(|tracer| tracer.start_tracing());
        }
    }

    /// Stops the tracer if it can, and if `is_unwanted`, which runs under its lock, still says so.
    pub(crate) fn stop_tracing_if(&self, is_unwanted: impl FnOnce() -> bool) {
        let mut is_tracing = lock(&self.is_tracing);
        if *is_tracing && is_unwanted() {
            *is_tracing = false;
            self.with_tracer(|tracer| tracer.stop_tracing().map(|is_off| *is_tracing = !is_off));
        }
    }

    /// Starts or stops passing host calls to the sink, also for a tracer that is chosen later.
    pub(crate) fn set_host_calls(&self, is_on: bool) {
        let _alone = lock(&self.is_tracing);
        if self.wants_host_calls.swap(is_on, SeqCst) != is_on {
            self.with_tracer(|tracer| tracer.set_host_calls(is_on));
        }
    }

    /// Which host calls the tracer can pass. It takes no lock, and still answers during exit.
    pub(crate) fn coverage(&self) -> Coverage {
        let tracer = self.tracer.get().and_then(|tracer| tracer.as_deref().ok());
        tracer.map(Tracer::coverage).unwrap_or_default()
    }

    /// Hands what the sources have buffered to the sink.
    pub(crate) fn flush(&self) {
        let mut monitor = lock(&self.flushing);
        if !self.has_exited() {
            self.signals.poll();
            monitor.take_if(|monitor| monitor.check(self.sink));
            self.with_tracer(|tracer| tracer.flush());
        }
    }

    /// Asks HIP for finished work that it holds back, unless another thread is asking.
    pub(crate) fn query_streams(&self, urgency: Urgency) {
        if let Ok(_querying) = self.querying.try_lock() {
            self.tracer().into_iter().for_each(|tracer| tracer.query_streams(urgency));
        }
    }

    /// Call it at each launch in a forked child.
    #[cold]
    pub(crate) fn detach_in_child(&self) {
        if warn_of_fork() {
            self.tracer().into_iter().for_each(Tracer::detach_in_child);
        }
    }

    /// Whether the tracer also reports what a program writes to HSA's queues by itself.
    pub(crate) fn sees_hsa(&self) -> bool {
        self.tracer().is_some_and(Tracer::sees_hsa)
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.has_exited.load(SeqCst)
    }

    /// Forbids further calls into AMD's libraries, and waits for those that are under way.
    pub(crate) fn exit(&self) {
        /// A query can wait for GPU work that never ends.
        const QUERY_LIMIT: Duration = Duration::from_secs(2);
        self.has_exited.store(true, SeqCst);
        drop(lock(&self.is_tracing));
        drop(lock(&self.flushing));
        let began = Instant::now();
        while self.querying.try_lock().is_err() && began.elapsed() < QUERY_LIMIT {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn tracer(&self) -> Option<&dyn Tracer> {
        self.tracer.get()?.as_deref().ok().filter(|_| !self.has_exited())
    }

    fn with_tracer(&self, call: impl FnOnce(&dyn Tracer) -> Result<(), Error>) {
        if let Some(Err(error)) = self.tracer().map(call) {
            status::warn(error.to_string());
        }
    }
}
