//! The process's one tracer, shared by all layers, and the thread that joins its records.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use tracing::subscriber::NoSubscriber;

use super::collector::{Collector, is_same_subscriber};
use super::entered::{self, Owner};
use super::inbox::{self, Inbox};
use super::join::Joiner;
use super::record::{Kinds, Sink};
use super::source::{self, Start};
use super::waiting::Flush;
use super::{ActivityLayer, flush};
use crate::base::ENABLED;
use crate::base::status;
use crate::base::sync::lock;
use crate::spans::LayerKey;
use crate::sys;

/// How often the tracer is asked for records while launches are pending. It has no timer of its own.
const POLL: Duration = Duration::from_millis(10);
/// The same while launches keep coming: flushing rocprofiler-sdk slows the launching thread.
const BUSY_POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(1);

static HUB: OnceLock<Hub> = OnceLock::new();

pub(super) struct Hub {
    pub(super) inbox: Inbox,
    /// Oldest first.
    collectors: Mutex<Arc<[Arc<Collector>]>>,
    /// Also held over each call that flushes the tracer.
    joiner: Mutex<Joiner>,
    traced: Mutex<Kinds>,
    /// AMD's libraries are about to be torn down.
    has_exited: AtomicBool,
}

/// The hub, once a layer has been built in this very process.
#[inline]
pub(super) fn running() -> Option<&'static Hub> {
    HUB.get().filter(|hub| ENABLED && !hub.inbox.is_forked())
}

/// `None` if there is no GPU work to be had.
pub(super) fn start() -> Option<&'static Hub> {
    static IS_UP: OnceLock<bool> = OnceLock::new();
    let hub = HUB.get_or_init(Hub::new);
    let is_up = *IS_UP.get_or_init(|| {
        let start = source::start(&hub.inbox);
        if start == Start::Idle {
            return false;
        }
        sys::at_exit(at_exit);
        let thread = spawn("gpu-join", move || hub.run(start == Start::WaitingForHip));
        thread.inspect_err(warn_no_thread).is_ok_and(|thread| hub.inbox.joiner.set(thread).is_ok())
    });
    if is_up && hub.inbox.is_forked() {
        sys::tracer::warn_of_fork();
    }
    running().filter(|_| is_up)
}

/// A hub with no tracer and no thread, for tests and benchmarks that play both parts.
#[cfg(any(test, tracing_roctx_synthetic))]
pub(super) fn start_bare() -> &'static Hub {
    HUB.get_or_init(Hub::new)
}

pub(super) fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::Thread> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(body)?.thread().clone())
}

pub(super) fn warn_no_thread(error: &std::io::Error) {
    status::warn(format!("GPU work is not collected, as a thread could not be started: {error}"));
}

/// Where a source sends its records, while any layer collects.
pub(crate) fn sink() -> Option<&'static dyn Sink> {
    running().filter(|hub| hub.wanted() != Kinds::NONE).map(|hub| &hub.inbox as &dyn Sink)
}

/// Starts tracing whatever a layer has come to want. Stopping waits for work in flight, whose
/// records roctracer would otherwise drop, and so is left to the joiner.
pub(super) fn retune() {
    if let Some(hub) = running() {
        hub.trace(|traced, wanted| traced.union(wanted));
        hub.inbox.wake_joiner();
    }
}

pub(super) fn current_owner() -> Owner {
    if running().is_none_or(|hub| hub.collectors().is_empty()) {
        return Owner::Nobody;
    }
    entered::owner(&inbox::thread().name, |_| true)
}

pub(super) fn collector_with(layer_key: LayerKey) -> Option<Arc<Collector>> {
    lock(&running()?.collectors).iter().find(|collector| collector.layer_key == layer_key).cloned()
}

/// Who gets a launch that is in no span: the thread's subscriber, or if it has none, the newest.
pub(super) fn collector_of_thread() -> Option<Arc<Collector>> {
    let collectors = running()?.collectors();
    let live = || collectors.iter().rev().filter(|it| it.has_layer.load(Ordering::Relaxed));
    tracing::dispatcher::get_default(|default| {
        if let Some(collector) = default.downcast_ref().and_then(ActivityLayer::collector) {
            collector.bind(default);
            return Some(Arc::clone(collector));
        }
        let is_default = |it: &&Arc<Collector>| {
            it.dispatch().is_some_and(|ours| is_same_subscriber(&ours, default))
        };
        let is_fallback = |it: &&Arc<Collector>| default.is::<NoSubscriber>() || !it.is_bound();
        live().find(is_default).or_else(|| live().find(is_fallback)).cloned()
    })
}

/// What one round of joining came to.
pub(super) struct Round {
    has_news: bool,
    is_busy: bool,
    pub(super) awaited: u64,
}

impl Hub {
    fn new() -> Self {
        sys::watch_forks();
        Self {
            inbox: Inbox::new(),
            collectors: Mutex::default(),
            joiner: Mutex::default(),
            traced: Mutex::default(),
            has_exited: AtomicBool::new(false),
        }
    }

    fn collectors(&self) -> Arc<[Arc<Collector>]> {
        Arc::clone(&lock(&self.collectors))
    }

    pub(super) fn add(&self, collector: &Arc<Collector>) {
        // Under the joiner's lock, so that no round sees a launch of a collector that it lacks.
        let _joiner = lock(&self.joiner);
        let mut collectors = lock(&self.collectors);
        *collectors = collectors.iter().chain([collector]).cloned().collect();
    }

    pub(super) fn remove(&self, collector: &Collector) {
        let mut collectors = lock(&self.collectors);
        *collectors =
            collectors.iter().filter(|it| !std::ptr::eq(&***it, collector)).cloned().collect();
    }

    fn wanted(&self) -> Kinds {
        let collectors = lock(&self.collectors);
        let collecting = collectors.iter().filter(|it| it.selection.may_collect());
        collecting.fold(Kinds::NONE, |kinds, it| kinds.union(it.selection.kinds))
    }

    fn trace(&self, choose: impl FnOnce(Kinds, Kinds) -> Kinds) -> bool {
        let mut traced = lock(&self.traced);
        let wanted = self.wanted();
        let chosen = choose(*traced, wanted);
        if chosen != *traced && !self.has_exited.load(Ordering::SeqCst) {
            *traced = chosen;
            source::collect(chosen);
        }
        *traced == wanted
    }

    /// Joins what has arrived, on the calling thread.
    pub(super) fn round(&self, asks_tracer: bool, flush: Option<Flush<'_>>) -> Round {
        let mut joiner = lock(&self.joiner);
        // A launch is quiet only if it was so before the tracer was asked.
        let (wanted_before, asked_ns) = (self.wanted(), sys::now_ns());
        if asks_tracer && !self.has_exited.load(Ordering::SeqCst) {
            source::flush();
        }
        let collectors = self.collectors();
        let has_news = joiner.take_in(&self.inbox, &collectors);
        let review = joiner.review(&collectors, asked_ns, flush);
        let is_drained = review.is_some_and(|review| review.oldest_ns.is_none());
        let is_tuned = self.trace(
            |traced, wanted| {
                if is_drained { wanted.union(wanted_before) } else { traced }
            },
        );
        if has_news {
            // By now the runtime has made its lazy statics, whose destructors we must precede.
            static AGAIN: Once = Once::new();
            AGAIN.call_once(|| sys::at_exit(at_exit));
        }
        Round {
            has_news,
            is_busy: has_news || !is_drained || !is_tuned,
            awaited: review.map_or(0, |review| review.awaited),
        }
    }

    fn run(&self, waits_for_hip: bool) {
        let (started, mut advised) = (Instant::now(), Instant::now());
        let (mut waits_for_hip, mut quiet_at) = (waits_for_hip, Instant::now());
        while !self.has_exited.load(Ordering::SeqCst) {
            if waits_for_hip && self.attach() {
                waits_for_hip = false;
                sys::at_exit(at_exit);
            }
            self.inbox.is_joiner_asleep.store(true, Ordering::SeqCst);
            let is_busy = sys::contain(|| self.poll(&mut quiet_at)).unwrap_or(true);
            if advised.elapsed() > IDLE_POLL {
                advised = Instant::now();
                let is_overdue = lock(&self.joiner).longest_wait() > IDLE_POLL;
                if is_overdue {
                    self.nudge();
                }
                self.collectors().iter().for_each(|collector| collector.publish_advice());
            }
            if is_busy {
                self.inbox.is_joiner_asleep.store(false, Ordering::SeqCst);
                std::thread::sleep(POLL);
            } else if waits_for_hip {
                // Most programs open HIP early, and some never do.
                std::thread::park_timeout((started.elapsed() / 2000).clamp(POLL / 5, POLL * 10));
            } else {
                std::thread::park_timeout(IDLE_POLL);
            }
            if !is_busy {
                quiet_at = Instant::now();
            }
        }
    }

    /// Returns whether there is more to do soon.
    fn poll(&self, quiet_at: &mut Instant) -> bool {
        let has_news = self.round(false, None).has_news;
        if has_news && quiet_at.elapsed() < BUSY_POLL {
            return true;
        }
        *quiet_at = Instant::now();
        self.round(true, None).is_busy || has_news
    }

    /// Asks HIP for the records that it keeps back from a program that has not waited for a stream.
    pub(super) fn nudge(&self) {
        let _joiner = lock(&self.joiner);
        if !self.has_exited.load(Ordering::SeqCst) {
            source::nudge();
        }
    }

    fn attach(&self) -> bool {
        let _joiner = lock(&self.joiner);
        !self.has_exited.load(Ordering::SeqCst) && source::attach_if_hip_appeared()
    }
}

extern "C" fn at_exit() {
    let Some(hub) = running().filter(|hub| !hub.has_exited.load(Ordering::SeqCst)) else { return };
    sys::contain(|| {
        hub.collectors().iter().for_each(|collector| flush::finish_at_exit(hub, collector))
    });
    // Once these locks are had, no call into a tracer is under way, and none will follow.
    let _quiet = (lock(&hub.joiner), lock(&hub.traced));
    hub.has_exited.store(true, Ordering::SeqCst);
}
