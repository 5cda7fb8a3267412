//! The model's thread: it takes the requests that are waiting, and runs them as one batch.

use std::thread::{self, JoinHandle};

use tokio::sync::{mpsc, oneshot};
use tracing::{Span, info_span};

use crate::hip::Hip;

const MAX_WAITING: usize = 1024;
const MAX_BATCH: usize = 64;

const KERNELS: &str = r#"
extern "C" __global__ void attention() {}
extern "C" __global__ void mlp() {}
"#;

struct Job {
    request: Span,
    tokens: u32,
    done: oneshot::Sender<()>,
}

#[derive(Clone)]
pub struct Batcher(mpsc::Sender<Job>);

impl Batcher {
    /// The thread ends when the last `Batcher` is dropped.
    pub fn start() -> std::io::Result<(Self, JoinHandle<()>)> {
        let (sender, jobs) = mpsc::channel(MAX_WAITING);
        let thread = thread::Builder::new().name("model".into()).spawn(|| run_batches(jobs))?;
        Ok((Self(sender), thread))
    }

    /// Runs the current span's request in a batch. `None` if the model's thread has ended.
    pub async fn run(&self, tokens: u32) -> Option<()> {
        let (done, answer) = oneshot::channel();
        self.0.send(Job { request: Span::current(), tokens, done }).await.ok()?;
        answer.await.ok()
    }
}

fn run_batches(mut waiting: mpsc::Receiver<Job>) {
    let hip = Hip::open();
    let (module, stream) = (hip.load(hip.compile(KERNELS)), hip.stream());
    let [attention, mlp] = ["attention", "mlp"].map(|name| hip.kernel(module, name));

    let mut jobs = Vec::new();
    while waiting.blocking_recv_many(&mut jobs, MAX_BATCH) > 0 {
        let tokens: u32 = jobs.iter().map(|job| job.tokens).sum();
        let batch = info_span!("batch", tokens);
        // This is all that it takes to share the batch's GPU time among its requests.
        for job in &jobs {
            batch.follows_from(&job.request);
        }
        batch.in_scope(|| {
            info_span!("attention").in_scope(|| hip.launch(attention, tokens, stream));
            info_span!("mlp").in_scope(|| hip.launch(mlp, 2 * tokens, stream));
            hip.wait_for(stream);
        });
        // A client that has gone away needs no answer.
        jobs.drain(..).for_each(|job| _ = job.done.send(()));
    }
}
