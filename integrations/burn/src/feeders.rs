//! The spans of each thread that feeds a queue, as of the task that the queue is running.

use std::sync::Arc;
use std::time::Instant;

use cubecl_environment::stream::StreamId;
use tracing::callsite::Identifier;

use crate::origin::Origin;
use crate::users::Users;

/// What one of the program's threads last said of itself.
#[derive(Clone)]
pub(crate) struct Feeder {
    pub(crate) thread: u64,
    /// cubecl marks each task with a stream, which by default stands for a thread. These are the
    /// streams on which the thread entered its outermost span, and on which it is now.
    pub(crate) streams: [StreamId; 2],
    pub(crate) origin: Origin,
    /// That of the innermost span.
    pub(crate) callsite: Option<Identifier>,
    /// Under a profiler: when it launched a kernel in these spans, other than through fusion.
    pub(crate) launched_at: Option<Instant>,
}

impl Feeder {
    /// Tells a queue to forget the thread.
    pub(crate) fn blank(thread: u64) -> Self {
        let streams = [StreamId { value: u64::MAX }; 2];
        Self { thread, streams, origin: Origin::default(), callsite: None, launched_at: None }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.origin.is_empty() && self.launched_at.is_none()
    }
}

/// One for each living thread at most, since a thread sends a blank one as it ends.
pub(crate) struct Feeders {
    all: Vec<Feeder>,
    users: Arc<Users>,
    /// What `users` was told last.
    last_use: Option<(StreamId, Option<Identifier>)>,
}

impl Feeders {
    pub(crate) fn new(users: Arc<Users>) -> Self {
        Self { all: Vec::new(), users, last_use: None }
    }

    pub(crate) fn all(&self) -> &[Feeder] {
        &self.all
    }

    pub(crate) fn update(&mut self, feeder: Feeder) {
        self.all.retain(|other| other.thread != feeder.thread);
        if !feeder.is_blank() {
            self.all.push(feeder);
        }
    }

    /// Notes work on `stream`, and returns where it is from. `None` also if several threads share
    /// the stream, since nothing tells whose it is then.
    pub(crate) fn note_work(&mut self, stream: StreamId) -> Option<&Origin> {
        let mut on_stream = self.all.iter().filter(|feeder| feeder.streams.contains(&stream));
        let feeder = on_stream.next().filter(|_| on_stream.next().is_none());
        let callsite = feeder.and_then(|feeder| feeder.callsite.as_ref());
        let this_use = Some((stream, callsite.cloned()));
        if self.last_use != this_use {
            self.users.add(stream, callsite);
            self.last_use = this_use;
        }
        feeder.map(|feeder| &feeder.origin)
    }
}
