//! The `gpu-metrics` thread. It holds no lock of ours while it calls the program's recorder.

use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::time::Duration;

use super::publisher::Publisher;
use crate::base::os;
use crate::report::Report;
use crate::sys;

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// Those who find this many waiting do not wait: the recorder is stuck.
const MAX_WAITING: usize = 256;

/// The thread ends when this is dropped.
pub(crate) struct MetricsThread {
    /// Each request is answered by dropping it.
    requests: SyncSender<Sender<()>>,
}

impl MetricsThread {
    /// `report` gives the totals so far, and whether they are final.
    pub(crate) fn start(
        report: impl Fn() -> Option<(Report, bool)> + Send + 'static,
    ) -> std::io::Result<Self> {
        let (requests, received) = mpsc::sync_channel::<Sender<()>>(MAX_WAITING);
        os::spawn("gpu-metrics", move || {
            let mut publisher = Publisher::default();
            loop {
                let first = received.recv_timeout(PUBLISH_EVERY);
                if first.as_ref().is_err_and(|why| *why == RecvTimeoutError::Disconnected) {
                    return;
                }
                let _answered: Vec<_> = received.try_iter().take(MAX_WAITING).collect();
                let Some((report, is_final)) = report() else { return };
                sys::contain(|| publisher.publish(&report));
                if is_final {
                    return;
                }
            }
        })?;
        Ok(Self { requests })
    }

    /// Waits until the totals as they stand have been published, for `limit` at most.
    pub(crate) fn publish(&self, limit: Duration) {
        let (request, answer) = mpsc::channel();
        if self.requests.try_send(request).is_ok() {
            _ = answer.recv_timeout(limit);
        }
    }
}
