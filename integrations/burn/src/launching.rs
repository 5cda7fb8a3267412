//! cubecl's launching thread, `DSD-0-N`: whose each launch is, and which ranges are open around it.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubecl_common::device::DeviceId;
use cubecl_environment::stream::StreamId;
use tracing_roctx::activity::Context;
use tracing_roctx::roctx::{self, PushedRange};

use crate::feeders::{Feeder, Feeders};
use crate::origin::Origin;
use crate::queue::Queue;
use crate::users::Users;

/// A thread that goes on launching says so again within half of this.
pub(crate) const LAUNCHING_LASTS: Duration = Duration::from_millis(200);
/// A thread that has fallen silent may be waiting for room in the queue. It counts as launching until
/// at least this many later launches of others have got in.
const LATER_LAUNCHES: u32 = 256;
/// The range around kernels that may be any of several threads'.
const SEVERAL_THREADS: &str = "(several threads)";
/// Tells readers of the trace that this thread's ranges are not entries of the spans.
const REPEATS_MARK: &str = "repeats the ranges of other threads";

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

/// Operations that fusion runs as one.
#[cfg_attr(not(feature = "fusion"), allow(dead_code))]
pub(crate) struct Block {
    pub(crate) stream: StreamId,
    pub(crate) origin: Origin,
    pub(crate) started_at: Instant,
}

struct State {
    feeders: Feeders,
    block: Option<Block>,
    /// `None` with no profiler.
    ranges: Option<Ranges>,
}

#[derive(Default)]
struct Ranges {
    open: Vec<(String, PushedRange)>,
    /// The times of the last two of every [`LATER_LAUNCHES`] launches, the older first.
    milestones: [Option<Instant>; 2],
    launches: u32,
    has_sent_mark: bool,
}

pub(crate) fn open(gpu: u16, users: Arc<Users>, has_profiler: bool) -> &'static Queue {
    Queue::open::<false>(DeviceId::new(0, gpu), move || {
        let (feeders, ranges) = (Feeders::new(users), has_profiler.then(Ranges::default));
        STATE.set(Some(State { feeders, block: None, ranges }));
        Context::choose_with(|is_copy| with(|state| state.context(is_copy)).unwrap_or_default());
    })
}

pub(crate) fn update(feeder: Feeder) {
    with(|state| {
        let time = feeder.launched_at;
        state.feeders.update(feeder);
        state.show_ranges(time);
    });
}

/// `None` ends the block.
#[cfg(feature = "fusion")]
pub(crate) fn set_block(block: Option<Block>) {
    with(|state| {
        let time = block.as_ref().map(|block| block.started_at);
        state.block = block;
        state.show_ranges(time);
    });
}

fn with<R>(body: impl FnOnce(&mut State) -> R) -> Option<R> {
    STATE.try_with(|state| state.try_borrow_mut().ok()?.as_mut().map(body)).ok()?
}

impl State {
    /// Called during a HIP call, when cubecl tells the stream of the task that makes it.
    fn context(&mut self, is_copy: bool) -> Context {
        let stream = StreamId::current();
        let direct = self.feeders.note_work(stream);
        // Uploads come straight from the program's thread, and so may land in the middle of a block.
        let block = self.block.as_ref().filter(|block| !is_copy && block.stream == stream);
        let origin = block.map(|block| &block.origin).or(direct);
        origin.map(|origin| origin.context.clone()).unwrap_or_default()
    }

    /// Ranges must be open before a task runs, when its stream is not known yet. So this goes by
    /// who can have a kernel next in the queue.
    fn show_ranges(&mut self, time: Option<Instant>) {
        let Some(ranges) = &mut self.ranges else { return };
        if time.is_some() {
            ranges.launches = (ranges.launches + 1) % LATER_LAUNCHES;
            if ranges.launches == 0 {
                ranges.milestones = [ranges.milestones[1], time];
            }
        }
        let [long_past, _] = ranges.milestones;
        let block = self.block.as_ref();
        let launching = self.feeders.all().iter().filter(|feeder| {
            feeder.launched_at.is_some_and(|at| Some(at + LAUNCHING_LASTS) >= long_past)
                && block.is_none_or(|block| !feeder.streams.contains(&block.stream))
        });
        let mut origins =
            block.map(|block| &block.origin).into_iter().chain(launching.map(|it| &it.origin));
        match (origins.next(), self.feeders.all()) {
            (Some(first), _) if origins.all(|other| other.ranges() == first.ranges()) => {
                ranges.show(first.ranges());
            }
            (Some(_), _) => ranges.show(&[SEVERAL_THREADS.into()]),
            (None, [only]) => ranges.show(only.origin.ranges()),
            (None, _) => ranges.show(&[]),
        }
    }
}

impl Ranges {
    fn show(&mut self, labels: &[String]) {
        let kept = self.open.iter().zip(labels).take_while(|(open, new)| open.0 == **new).count();
        while self.open.len() > kept {
            self.open.pop();
        }
        for label in &labels[kept..] {
            let range = roctx::push(label);
            if !self.has_sent_mark && !roctx::open_ranges().is_empty() {
                roctx::mark(REPEATS_MARK);
                self.has_sent_mark = true;
            }
            self.open.push((label.clone(), range));
        }
    }
}
