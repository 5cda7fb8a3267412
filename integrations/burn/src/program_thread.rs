//! One of the program's own threads: tells each GPU's queues which spans it is in.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use cubecl_environment::stream::StreamId;
use cubecl_runtime::logging::LaunchObserver;
use tracing::callsite::Identifier;
use tracing::span::Id;

use crate::feeders::Feeder;
use crate::gpu::Gpus;
use crate::launching::LAUNCHING_LASTS;
use crate::origin::Origin;
use crate::users::Usage;
use crate::warning::warn;

/// How many updates a thread sends to a GPU that only others have used. It is more than a queue
/// holds, so any work that the thread has queued is seen before they run out.
const TRIAL_UPDATES: u32 = 128;
/// Entries pile up here if their guards are dropped on other threads.
const MAX_ENTRIES: usize = 256;
/// The order of the layers is checked at each of a thread's first exits.
const CHECKED_EXITS: u32 = 16;

/// Set after a mistake in the set-up, with which work would go to the wrong spans.
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::new(Thread::new());
}

/// Says that the calling thread uses no GPU but this one.
///
/// It is needed only under rocprofv3, by threads that launch at the same time without fusion. cubecl
/// does not tell which GPU a launch is for, so their kernels would be in the range
/// `(several threads)`.
///
/// ```
/// for gpu in 0..2 {
///     std::thread::spawn(move || {
///         tracing_roctx_burn::bind_thread(gpu);
///         // Launch on that GPU.
///     });
/// }
/// ```
pub fn bind_thread(gpu: usize) {
    with(|thread, gpus| {
        thread.only_gpu = Some(gpu);
        thread.send(gpus);
    });
}

pub(crate) fn entered(id: &Id, callsite: Option<Identifier>) {
    with(|thread, gpus| {
        if thread.entries.len() == MAX_ENTRIES {
            thread.entries.remove(0);
        }
        let stream = StreamId::current();
        thread.entries.push(Entry { id: id.clone(), callsite, stream, ranges: None });
        thread.spans_changed(gpus, stream);
        if let Some(entry) = thread.entries.last_mut().filter(|_| thread.exits < CHECKED_EXITS) {
            entry.ranges = Some(Origin::current().ranges().len());
        }
    });
}

pub(crate) fn exited(id: &Id) {
    with(|thread, gpus| {
        let Some(position) = thread.entries.iter().rposition(|entry| entry.id == *id) else {
            return;
        };
        let entry = thread.entries.remove(position);
        if thread.exits < CHECKED_EXITS && position == thread.entries.len() {
            thread.exits += 1;
            thread.check_order(&entry);
        }
        thread.spans_changed(gpus, StreamId::current());
    });
}

/// Hears each kernel launch on the thread that asks for it, just before it is queued.
pub(crate) struct Launches;

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        with(Thread::launches);
        if !cfg!(feature = "fusion") && THREAD.try_with(|it| it.borrow().is_fusion) == Ok(true) {
            stop("burn uses fusion, so turn on the feature `fusion` of tracing-roctx-burn");
        }
    }
}

fn with(body: impl FnOnce(&mut Thread, &Gpus)) {
    let Some(gpus) = Gpus::get() else { return };
    let _ = THREAD.try_with(|thread| {
        if let Some(mut thread) = thread.try_borrow_mut().ok().filter(|it| !it.is_cubecl) {
            body(&mut thread, gpus);
        }
    });
}

fn stop(remedy: &str) {
    if !IS_STOPPED.swap(true, Relaxed) {
        warn(&format!("the work of burn and cubecl is in no span from here on: {remedy}"));
    }
}

struct Thread {
    /// cubecl's own threads must not send, as they would wait for each other's queues.
    is_cubecl: bool,
    is_fusion: bool,
    entries: Vec<Entry>,
    exits: u32,
    /// Its origin is out of date, and empty, while the thread sends to no GPU.
    feeder: Feeder,
    only_gpu: Option<usize>,
    has_launched: bool,
    /// In the order of [`Gpus::all`].
    links: Vec<Link>,
}

struct Entry {
    id: Id,
    callsite: Option<Identifier>,
    stream: StreamId,
    /// How many ranges were open after it.
    ranges: Option<usize>,
}

#[derive(Clone)]
struct Link {
    is_user: bool,
    trial_updates: u32,
    /// The GPU's queues have a feeder for this thread.
    is_known: bool,
}

impl Thread {
    fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let current = std::thread::current();
        let name = current.name().unwrap_or_default();
        let link = Link { is_user: false, trial_updates: TRIAL_UPDATES, is_known: false };
        Self {
            is_cubecl: name.starts_with("DSU-") || name.starts_with("DSD-"),
            is_fusion: name.starts_with("DSU-32-"),
            entries: Vec::new(),
            exits: 0,
            feeder: Feeder::blank(COUNT.fetch_add(1, Relaxed)),
            only_gpu: None,
            has_launched: false,
            links: vec![link; Gpus::get().map_or(0, |gpus| gpus.all.len())],
        }
    }

    fn spans_changed(&mut self, gpus: &Gpus, stream: StreamId) {
        let had_launched = self.feeder.launched_at.take().is_some();
        if self.refresh(gpus, stream) || had_launched {
            self.send(gpus);
        }
    }

    fn launches(&mut self, gpus: &Gpus) {
        let stream = StreamId::current();
        let mut is_due = stream != self.feeder.streams[1];
        if !std::mem::replace(&mut self.has_launched, true) {
            self.links.iter_mut().for_each(|link| link.trial_updates = TRIAL_UPDATES);
            is_due = true;
        }
        if gpus.has_profiler {
            let now = Instant::now();
            if is_due || self.feeder.launched_at.is_none_or(|at| now - at > LAUNCHING_LASTS / 2) {
                (self.feeder.launched_at, is_due) = (Some(now), true);
                // Under a profiler, the launching thread never learns whose work it has run.
                let usable = gpus.all.iter().filter(|gpu| self.may_use(gpu.number));
                usable.for_each(|gpu| gpu.users.add(stream, self.feeder.callsite.as_ref()));
            }
        }
        if is_due {
            self.refresh(gpus, stream);
            self.send(gpus);
        }
    }

    /// Brings the feeder and the links up to date. Returns whether there is anything to tell.
    fn refresh(&mut self, gpus: &Gpus, stream: StreamId) -> bool {
        let mut has_news = false;
        self.feeder.callsite = self.entries.last().and_then(|entry| entry.callsite.clone());
        for (link, gpu) in self.links.iter_mut().zip(&gpus.all).filter(|(link, _)| !link.is_user) {
            match gpu.users.usage(stream, self.feeder.callsite.as_ref()) {
                Usage::ByThisStream => link.is_user = true,
                Usage::InThisSpan => link.trial_updates = TRIAL_UPDATES,
                Usage::ByOthers => link.trial_updates = link.trial_updates.saturating_sub(1),
                Usage::ByNobody => {}
            }
            has_news |= link.is_open() != link.is_known;
        }
        let outermost = self.entries.first().filter(|_| !IS_STOPPED.load(Relaxed));
        let is_wanted = outermost.is_some() && self.links.iter().any(Link::is_open);
        let origin = if is_wanted { Origin::current() } else { Origin::default() };
        let streams = [outermost.map_or(stream, |entry| entry.stream), stream];
        has_news |= origin != self.feeder.origin || streams != self.feeder.streams;
        (self.feeder.origin, self.feeder.streams) = (origin, streams);
        has_news
    }

    fn send(&mut self, gpus: &Gpus) {
        let is_blank = self.feeder.is_blank();
        if (is_blank && !self.links.iter().any(|link| link.is_known)) || gpus.is_forked() {
            return;
        }
        for (position, gpu) in gpus.all.iter().enumerate() {
            let is_told = !is_blank && self.links[position].is_open() && self.may_use(gpu.number);
            let was_known = std::mem::replace(&mut self.links[position].is_known, is_told);
            if is_told {
                gpu.update(self.feeder.clone());
            } else if was_known {
                gpu.update(Feeder::blank(self.feeder.thread));
            }
        }
    }

    fn may_use(&self, gpu: usize) -> bool {
        self.only_gpu.is_none_or(|only| only == gpu)
    }

    /// If the other layers come after this one, they still have the span that has just been left.
    fn check_order(&self, left: &Entry) {
        let origin = Origin::current();
        let has_span = origin.context.span_id().as_ref() == Some(&left.id)
            && self.entries.iter().all(|entry| entry.id != left.id);
        if has_span || left.ranges.is_some_and(|before| origin.ranges().len() > before) {
            stop("add tracing_roctx_burn::layer after ActivityLayer and RoctxLayer");
        }
    }
}

impl Link {
    fn is_open(&self) -> bool {
        self.is_user || self.trial_updates > 0
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.feeder = Feeder::blank(self.feeder.thread);
        if let Some(gpus) = Gpus::get() {
            self.send(gpus);
        }
    }
}
