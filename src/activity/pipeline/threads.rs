//! Starts the pipeline, and runs what it does in the background and at exit.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::flush::{self, Timeout};
use super::shared::Pipeline;
use super::snapshot;
use crate::activity::source::Urgency;
use crate::base::sync::lock;
use crate::base::{Error, env, os, status};
use crate::capture::listeners;
use crate::sys;

/// How often the tracer is flushed while launches are pending. It has no timer of its own.
const POLL: Duration = Duration::from_millis(10);
/// The first wait while a stop of the tracer is near. Each is twice as long as the last.
const HURRIED_POLL: Duration = Duration::from_micros(100);
/// While a layer collects, polling goes on for this long after the last work. That spares a program
/// that works in bursts the system call that would wake the joiner at each.
const LINGER: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(1);
const REWRITE_REPORTS_EVERY: Duration = Duration::from_secs(2);

/// Starts the sources and the `gpu-join` thread, unless they are running.
///
/// # Errors
/// There is no GPU work to be had.
pub(crate) fn start() -> Result<&'static Pipeline, Error> {
    let pipeline = Pipeline::get();
    let started = pipeline.started.get_or_init(|| {
        os::with_signals_blocked(|| pipeline.sources.start())?;
        os::at_exit(at_exit);
        *lock(&pipeline.exit_handler) = Some(at_exit);
        let join = env::with_copy(move || join_for_ever(pipeline));
        let thread = os::spawn("gpu-join", join).map_err(no_thread)?;
        let _ = pipeline.inbox.joiner.set(thread);
        Ok(())
    });
    started.clone()?;
    Pipeline::running().ok_or_else(|| {
        sys::tracer::warn_of_fork();
        Error::unavailable(
            "this is a forked child of the process that built the first ActivityLayer",
        )
    })
}

/// Begins to collect for a layer.
pub(crate) fn add(pipeline: &'static Pipeline, collector: &Arc<Collector>) -> Result<(), Error> {
    if collector.has_file_to_rewrite() {
        let collector = Arc::downgrade(collector);
        let rewrite = move || loop {
            std::thread::sleep(REWRITE_REPORTS_EVERY);
            let Some(collector) = collector.upgrade().filter(|it| it.has_file_to_rewrite()) else {
                return;
            };
            collector.write_reports(|| snapshot::report(pipeline, &collector), false);
        };
        os::spawn("gpu-report", rewrite).map_err(no_thread)?;
    }
    pipeline.add(collector);
    listeners::add(collector);
    Ok(())
}

pub(crate) fn no_thread(error: std::io::Error) -> Error {
    let why = format!("a thread could not be started: {error}");
    status::warn(format!("GPU work is not collected, as {why}"));
    Error::failed(why)
}

fn join_for_ever(pipeline: &Pipeline) {
    let Pipeline { sources, inbox, .. } = pipeline;
    let [started, mut checked] = [Instant::now(); 2];
    let mut last_busy: Option<Instant> = None;
    let mut nap = POLL;
    while !sources.has_exited() {
        if sources.waits_for_hip() && sources.attach_if_hip_appeared() {
            os::at_exit(at_exit);
            // If HIP is running already, its first launches may have been missed, as in a pause.
            for collector in pipeline.collectors().iter().filter(|_| sys::hsa::is_started()) {
                collector.layer.pauses.update(|| false);
                pipeline.update_pauses(collector);
            }
        }
        let may_sleep = !pipeline.is_wanted() || last_busy.is_none_or(|it| it.elapsed() > LINGER);
        inbox.is_joiner_asleep.store(may_sleep, SeqCst);
        nap = if inbox.is_stop_near.swap(false, SeqCst) { HURRIED_POLL } else { POLL.min(2 * nap) };
        let is_busy = sys::contain(|| poll(pipeline)).unwrap_or(true);
        if checked.elapsed() > IDLE_POLL {
            checked = Instant::now();
            sources.query_streams(Urgency::Overdue);
            pipeline.collectors().iter().for_each(|collector| collector.publish_advice());
        }
        if is_busy || !may_sleep {
            let now = Instant::now();
            last_busy = is_busy.then_some(now).or(last_busy);
            inbox.is_joiner_asleep.store(false, SeqCst);
            std::thread::park_timeout(nap);
            std::thread::sleep(HURRIED_POLL.saturating_sub(now.elapsed()));
            continue;
        }
        // Most programs open HIP early, and some never do.
        let hip_poll = (started.elapsed() / 2000).clamp(POLL / 5, POLL * 10);
        std::thread::park_timeout(if sources.waits_for_hip() { hip_poll } else { IDLE_POLL });
    }
}

/// Returns whether there is more to do soon.
fn poll(pipeline: &Pipeline) -> bool {
    pipeline.sources.flush();
    pipeline.round(None).is_busy
}

/// HIP's thread-locals are gone by now, so it cannot be asked for work that it has not reported.
extern "C" fn at_exit() {
    let Some(pipeline) = Pipeline::running().filter(|it| !it.sources.has_exited()) else { return };
    let timeout = Timeout::Quiet(Duration::from_millis(250));
    sys::contain(|| {
        pipeline.collectors().iter().for_each(|it| flush::finish(pipeline, it, timeout, None));
    });
    pipeline.sources.exit();
}
