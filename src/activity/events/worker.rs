//! A thread that works through a queue in order, and whose progress others can wait for.

use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::base::os;
use crate::base::sync::{lock, thread_number};

/// A worker that has been on one item for this long counts as stalled.
const STALL_NS: u64 = 250_000_000;

/// The longest wait for a worker that is not stalled, but is far behind or gets no CPU.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Worker<T>(Arc<Shared<T>>);

struct Shared<T> {
    queue: Mutex<Queue<T>>,
    filled: Condvar,
    emptied: Condvar,
    thread: AtomicU64,
    queued: AtomicU64,
    done: AtomicU64,
    /// When it began the item or the part in hand, or 0.
    busy_since_ns: AtomicU64,
}

struct Queue<T> {
    items: Vec<T>,
    is_worker_waiting: bool,
    is_closed: bool,
}

impl<T: Send + 'static> Worker<T> {
    /// `work` gets the items in batches, and must take all of each. After each part of an item that
    /// has several, it calls the function that it is given, so as not to look stalled.
    pub(super) fn start(
        name: &str,
        work: impl Fn(&mut dyn Iterator<Item = T>, &dyn Fn()) + Send + 'static,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            queue: Mutex::new(Queue {
                items: Vec::new(),
                is_worker_waiting: false,
                is_closed: false,
            }),
            filled: Condvar::new(),
            emptied: Condvar::new(),
            thread: AtomicU64::new(u64::MAX),
            queued: AtomicU64::new(0),
            done: AtomicU64::new(0),
            busy_since_ns: AtomicU64::new(0),
        });
        let worker = Self(Arc::clone(&shared));
        os::spawn(name, move || shared.run(work)).map(|_| worker)
    }

    /// Queues as many of `items` as keep the backlog within `limit`. Returns how many it took.
    pub(super) fn add(&self, items: impl IntoIterator<Item = T>, limit: u64) -> u64 {
        let mut queue = lock(&self.0.queue);
        let (before, room) = (queue.items.len(), limit.saturating_sub(self.left_of(self.queued())));
        queue.items.extend(items.into_iter().take(room.try_into().unwrap_or(usize::MAX)));
        let added = (queue.items.len() - before) as u64;
        self.0.queued.fetch_add(added, SeqCst);
        if added > 0 && std::mem::take(&mut queue.is_worker_waiting) {
            self.0.filled.notify_one();
        }
        added
    }

    /// How many items were ever queued.
    pub(super) fn queued(&self) -> u64 {
        self.0.queued.load(SeqCst)
    }

    /// How many of the first `count` items are not done.
    pub(super) fn left_of(&self, count: u64) -> u64 {
        count.saturating_sub(self.0.done.load(SeqCst))
    }

    pub(super) fn is_this_thread(&self) -> bool {
        self.0.thread.load(Relaxed) == thread_number()
    }

    pub(super) fn is_stalled(&self) -> bool {
        let since = self.0.busy_since_ns.load(Relaxed);
        since != 0 && os::now_ns().saturating_sub(since) >= STALL_NS
    }

    /// Waits for the items that are queued now. Returns false if it gave up.
    pub(super) fn wait(&self) -> bool {
        let (count, began) = (self.queued(), Instant::now());
        let mut queue = lock(&self.0.queue);
        while self.left_of(count) > 0 {
            if self.is_stalled() || began.elapsed() > MAX_WAIT {
                return false;
            }
            let waited = self.0.emptied.wait_timeout(queue, Duration::from_millis(10));
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        true
    }

    /// Lets the thread end once the queue is empty.
    pub(super) fn close(&self) {
        lock(&self.0.queue).is_closed = true;
        self.0.filled.notify_one();
    }
}

impl<T> Shared<T> {
    fn run(&self, work: impl Fn(&mut dyn Iterator<Item = T>, &dyn Fn())) {
        self.thread.store(thread_number(), Relaxed);
        let mut batch = Vec::new();
        while self.next_batch(&mut batch) {
            let (mut items, mut has_item) = (batch.drain(..), false);
            // An item is done when the next is asked for.
            work(
                &mut std::iter::from_fn(|| {
                    self.done.fetch_add(has_item.into(), SeqCst);
                    let item = items.next();
                    has_item = item.is_some();
                    self.busy_since_ns.store(if has_item { os::now_ns() } else { 0 }, Relaxed);
                    item
                }),
                &|| self.busy_since_ns.store(os::now_ns(), Relaxed),
            );
        }
    }

    fn next_batch(&self, batch: &mut Vec<T>) -> bool {
        let mut queue = lock(&self.queue);
        self.emptied.notify_all();
        while queue.items.is_empty() && !queue.is_closed {
            queue.is_worker_waiting = true;
            queue = self.filled.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        std::mem::swap(batch, &mut queue.items);
        !batch.is_empty()
    }
}
