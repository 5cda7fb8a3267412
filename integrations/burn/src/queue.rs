//! Runs our tasks on one of cubecl's threads, in order with the program's work.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cubecl_common::device::{DeviceId, DeviceService, DeviceServiceStage, ServerUtilitiesHandle};
use cubecl_common::device_handle::DeviceHandle;

/// cubecl gives all services of one device and stage the same queue and thread.
struct Service<const IS_UPSTREAM: bool>;

impl<const IS_UPSTREAM: bool> DeviceService for Service<IS_UPSTREAM> {
    fn init(_: DeviceId) -> Self {
        Self
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Arc::new(())
    }

    fn stage() -> DeviceServiceStage {
        if IS_UPSTREAM { DeviceServiceStage::Upstream } else { DeviceServiceStage::Downstream }
    }
}

pub(crate) struct Queue {
    handle: DeviceHandle<dyn Any>,
    sent: AtomicU64,
    done: AtomicU64,
    /// `done` at the last call of [`Self::start_if_still`].
    last_seen: AtomicU64,
}

impl Queue {
    /// Starts the queue's thread if cubecl has not, and runs `set_up` there. Like cubecl's own, a
    /// queue lasts as long as the process.
    pub(crate) fn open<const IS_UPSTREAM: bool>(
        device: DeviceId,
        set_up: impl FnOnce() + Send,
    ) -> &'static Self {
        let handle = DeviceHandle::<Service<IS_UPSTREAM>>::new(device).seen_as(|service| service);
        let _ = handle.exclusive(set_up);
        let [sent, done, last_seen] = [0; 3].map(AtomicU64::new);
        Box::leak(Box::new(Self { handle, sent, done, last_seen }))
    }

    /// Waits while the queue is full.
    pub(crate) fn send(&'static self, task: impl FnOnce() + Send + 'static) {
        self.sent.fetch_add(1, Ordering::Relaxed);
        self.handle.submit(move |_| {
            task();
            self.done.fetch_add(1, Ordering::Release);
        });
    }

    /// cubecl runs nothing until 32 tasks are queued, and spans stay open until ours have run. This
    /// starts those that are queued, if none has run since the last call. Fusion is not affected:
    /// it gets the same operations in the same order, and holds them back as before.
    pub(crate) fn start_if_still(&self) {
        let done = self.done.load(Ordering::Acquire);
        let is_still = self.last_seen.swap(done, Ordering::Relaxed) == done;
        if is_still && self.sent.load(Ordering::Relaxed) > done {
            self.handle.flush_queue();
        }
    }

    /// Starts the tasks that we have sent so far, and waits for them.
    pub(crate) fn finish(&self, since: Instant, timeout: Duration) {
        let sent = self.sent.load(Ordering::Relaxed);
        while self.done.load(Ordering::Acquire) < sent && since.elapsed() < timeout {
            self.handle.flush_queue();
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
