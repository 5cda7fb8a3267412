//! burn's fusion thread, `DSU-32-N`: notes where each operation came from, and passes that on to
//! the launching thread when the operation runs.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::Instant;

use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::OperationIr;
use cubecl_common::device::DeviceId;
use cubecl_environment::stream::StreamId;

use crate::feeders::{Feeder, Feeders};
use crate::launching::{self, Block};
use crate::pending::Pending;
use crate::queue::Queue;
use crate::users::Users;
use crate::warning::warn;

/// The `type_id` by which burn tells ROCm's devices from those of cubecl's other runtimes.
const ROCM: u16 = 32;

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

struct State {
    launching: &'static Queue,
    feeders: Feeders,
    pending: Arc<Mutex<Pending>>,
    is_in_block: bool,
}

/// The other threads' end of one GPU's fusion thread.
pub(crate) struct Fusion {
    pub(crate) queue: &'static Queue,
    pending: Arc<Mutex<Pending>>,
}

impl Fusion {
    pub(crate) fn open(gpu: u16, users: Arc<Users>, launching: &'static Queue) -> Self {
        static OBSERVE: Once = Once::new();
        OBSERVE.call_once(|| std::mem::forget(FusionObservation::new(Arc::new(Observer))));
        let (pending, feeders) = (Arc::default(), Feeders::new(users));
        let state = State { launching, feeders, pending: Arc::clone(&pending), is_in_block: false };
        let queue = Queue::open::<true>(DeviceId::new(ROCM, gpu), || STATE.set(Some(state)));
        Self { queue, pending }
    }

    pub(crate) fn update(&self, feeder: Feeder) {
        self.queue.send(|| _ = with(|state| state.feeders.update(feeder)));
    }

    /// Lets the spans of operations that have not run close.
    pub(crate) fn forget_pending(&self) {
        lock(&self.pending).clear();
    }
}

fn with(body: impl FnOnce(&mut State)) -> Option<()> {
    STATE.try_with(|state| state.try_borrow_mut().ok()?.as_mut().map(body)).ok()?
}

fn lock(pending: &Mutex<Pending>) -> MutexGuard<'_, Pending> {
    pending.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hears the fusion threads of all devices, of any runtime.
struct Observer;

impl FusionObserver for Observer {
    fn registered(&self, operation: &OperationIr) {
        let noted = with(|state| {
            let origin =
                || state.feeders.note_work(StreamId::current()).cloned().unwrap_or_default();
            lock(&state.pending).add(operation, origin);
        });
        if noted.is_none() {
            warn_of_other_gpu();
        }
    }

    fn block_starts(&self, block: BlockOperations<'_>) {
        with(|state| {
            let Some(origin) = lock(&state.pending).take(block.iter()) else { return };
            let block = Block { stream: StreamId::current(), origin, started_at: Instant::now() };
            state.launching.send(|| launching::set_block(Some(block)));
            state.is_in_block = true;
        });
    }

    fn block_ran(&self) {
        with(|state| {
            if std::mem::take(&mut state.is_in_block) {
                state.launching.send(|| launching::set_block(None));
            }
        });
    }
}

fn warn_of_other_gpu() {
    thread_local!(static WARN: Once = const { Once::new() });
    WARN.with(|once| {
        once.call_once(|| {
            let (thread, prefix) = (std::thread::current(), format!("DSU-{ROCM}-"));
            if let Some(gpu) = thread.name().and_then(|name| name.strip_prefix(&prefix)) {
                warn(&format!(
                    "burn's work on GPU {gpu} is in no span. List that GPU in \
                     tracing_roctx_burn::layer([..]), and call it before the first use of burn"
                ));
            }
        });
    });
}
