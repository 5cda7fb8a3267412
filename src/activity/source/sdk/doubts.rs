//! Spots the two conditions under which rocprofiler-sdk can name the wrong launching thread or time.
//!
//! It asks for a dispatch's id when HSA moves the packet to the hardware's queue. That is normally
//! within the launch, but any thread that submits to the queue moves all the packets that wait.

use rustc_hash::FxHashMap;

use crate::base::env;

/// HIP's queues hold 16,384 packets, and the SDK makes two of some dispatches.
const FULL_QUEUE: u64 = 8192;
/// Work that is handed from one thread to another now and then is not at risk.
const MANY_TURNS: u32 = 100;
const MAX_QUEUES: usize = 1024;

const BACKLOG: &str = "thousands of launches were queued at once, and rocprofiler-sdk may charge \
    some of those to a later span or to none. Wait for the GPU more often, or set \
    TRACING_ROCTX_BACKEND=roctracer";
const SHARING: &str = "threads launch on streams that may share a queue, and rocprofiler-sdk may \
    then charge a few launches to another thread's span. Set GPU_MAX_HW_QUEUES above the number \
    of streams, or TRACING_ROCTX_BACKEND=roctracer";

#[derive(Default)]
pub(super) struct Doubts {
    queues: FxHashMap<u64, Queue>,
    has_backlog: bool,
    has_turns: bool,
}

struct Queue {
    agent: u64,
    last_thread: u64,
    turns: u32,
}

impl Doubts {
    /// `later_launches` were made before a launch's record came.
    pub(super) fn saw_backlog(&mut self, later_launches: u64) {
        self.has_backlog |= later_launches >= FULL_QUEUE;
    }

    pub(super) fn saw_dispatch(&mut self, agent: u64, queue: u64, thread: u64) {
        if self.queues.len() == MAX_QUEUES {
            self.queues.clear();
        }
        let new = Queue { agent, last_thread: thread, turns: 0 };
        let queue = self.queues.entry(queue).or_insert(new);
        queue.turns += u32::from(std::mem::replace(&mut queue.last_thread, thread) != thread);
        if queue.turns == MANY_TURNS {
            queue.turns = 0;
            self.has_turns = true;
        }
    }

    /// What has come up since the last call.
    pub(super) fn warnings(&mut self) -> [Option<&'static str>; 2] {
        let is_sharing = std::mem::take(&mut self.has_turns) && self.has_used_every_queue();
        [std::mem::take(&mut self.has_backlog).then_some(BACKLOG), is_sharing.then_some(SHARING)]
    }

    /// Streams share only once HIP has made all the queues that it may. Threads on one stream take
    /// turns under its lock.
    fn has_used_every_queue(&self) -> bool {
        let most = env::text("GPU_MAX_HW_QUEUES").and_then(|text| text.parse().ok()).unwrap_or(4);
        let mut counts = FxHashMap::<u64, u32>::default();
        self.queues.values().for_each(|queue| *counts.entry(queue.agent).or_default() += 1);
        counts.values().any(|&count| count >= most)
    }
}
