//! The GPUs whose queues the process follows.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tracing_roctx::activity;

use crate::feeders::Feeder;
#[cfg(feature = "fusion")]
use crate::fusion::Fusion;
use crate::launching;
use crate::queue::Queue;
use crate::users::Users;
use crate::warning::warn;

/// A span that has ended closes within a few of these, even if no more work comes.
const IDLE_CHECK: Duration = Duration::from_millis(50);

static GPUS: OnceLock<Gpus> = OnceLock::new();

pub(crate) struct Gpus {
    pub(crate) all: Vec<Gpu>,
    pub(crate) has_profiler: bool,
    process: u32,
}

pub(crate) struct Gpu {
    pub(crate) number: usize,
    pub(crate) users: Arc<Users>,
    launching: &'static Queue,
    #[cfg(feature = "fusion")]
    fusion: Fusion,
}

impl Gpus {
    pub(crate) fn get() -> Option<&'static Self> {
        GPUS.get()
    }

    /// The first call decides for the process.
    pub(crate) fn open(numbers: &[usize], has_profiler: bool) -> &'static Self {
        GPUS.get_or_init(|| {
            let all =
                numbers.iter().filter_map(|&number| Gpu::open(number, has_profiler)).collect();
            activity::before_flush(finish_queues);
            let thread = std::thread::Builder::new().name("burn-queues".into());
            if let Err(error) = thread.spawn(start_still_queues) {
                warn(&format!("spans with burn's work may close late: no thread: {error}"));
            }
            Self { all, has_profiler, process: std::process::id() }
        })
    }

    /// A forked child has the queues but not their threads, so it would wait for ever.
    pub(crate) fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Gpu {
    fn open(number: usize, has_profiler: bool) -> Option<Self> {
        let Ok(index) = u16::try_from(number) else {
            warn(&format!("tracing_roctx_burn::layer: cubecl has no GPU {number}"));
            return None;
        };
        // cubecl opens a queue under a lock that the operations already in it need too.
        if has_thread(&format!("DSU-32-{index}")) {
            warn(&format!(
                "burn's work on GPU {number} is in no span. Call tracing_roctx_burn::layer before \
                 the first use of burn"
            ));
            return None;
        }
        let users = Arc::default();
        let launching = launching::open(index, Arc::clone(&users), has_profiler);
        Some(Self {
            number,
            #[cfg(feature = "fusion")]
            fusion: Fusion::open(index, Arc::clone(&users), launching),
            users,
            launching,
        })
    }

    pub(crate) fn update(&self, feeder: Feeder) {
        #[cfg(feature = "fusion")]
        self.fusion.update(feeder.clone());
        self.launching.send(|| launching::update(feeder));
    }

    /// In the order in which work passes through them.
    fn queues(&self) -> impl Iterator<Item = &Queue> {
        [
            #[cfg(feature = "fusion")]
            self.fusion.queue,
            self.launching,
        ]
        .into_iter()
    }
}

fn has_thread(name: &str) -> bool {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let mut names = threads.flat_map(|it| std::fs::read_to_string(it.path().join("comm")));
    names.any(|other| other.trim_end() == name)
}

fn start_still_queues() {
    loop {
        std::thread::sleep(IDLE_CHECK);
        let gpus = GPUS.get().into_iter().flat_map(|gpus| &gpus.all);
        gpus.flat_map(Gpu::queues).for_each(Queue::start_if_still);
    }
}

/// Lets the spans that have ended close before a report is made.
#[cfg_attr(not(feature = "fusion"), allow(unused_variables))]
fn finish_queues(timeout: Duration, is_last: bool) {
    let since = Instant::now();
    for gpu in GPUS.get().into_iter().flat_map(|gpus| &gpus.all) {
        gpu.queues().for_each(|queue| queue.finish(since, timeout));
        #[cfg(feature = "fusion")]
        if is_last {
            gpu.fusion.forget_pending();
        }
    }
}
