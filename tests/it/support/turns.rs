//! Threads that take turns, for seeded tests.

use std::sync::mpsc::{Sender, channel};

use tracing::{Dispatch, dispatcher};

pub(crate) const THREADS: usize = 3;

type Job = Box<dyn FnOnce() + Send>;

/// Runs one job at a time, each on a chosen thread, so that a seed fixes the interleaving.
pub(crate) struct Threads(Vec<Sender<Job>>);

impl Threads {
    pub(crate) fn new(dispatch: &Dispatch) -> Self {
        let start = |_| {
            let ((send, jobs), dispatch) = (channel::<Job>(), dispatch.clone());
            std::thread::spawn(move || {
                dispatcher::with_default(&dispatch, || jobs.iter().for_each(|job| job()))
            });
            send
        };
        Self((0..THREADS).map(start).collect())
    }

    pub(crate) fn run<R: Send + 'static>(
        &self,
        thread: usize,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (send, result) = channel();
        self.0[thread].send(Box::new(move || send.send(job()).unwrap())).unwrap();
        result.recv().unwrap()
    }
}
