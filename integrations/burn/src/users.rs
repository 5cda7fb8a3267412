//! The streams and the spans that have been seen to use a GPU.
//!
//! A thread that sends into a full queue waits, and cubecl's queue is full for as long as a kernel
//! takes to compile. So threads that have nothing to do with a GPU must stop sending to it.

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};

use cubecl_environment::stream::StreamId;
use tracing::callsite::Identifier;

/// With a stream for each async task there is no end of them, so the set starts again at this size.
const MAX_STREAMS: usize = 4096;

#[derive(Default)]
pub(crate) struct Users(RwLock<Seen>);

#[derive(Default)]
struct Seen {
    streams: HashSet<StreamId>,
    callsites: HashSet<Identifier>,
}

pub(crate) enum Usage {
    ByThisStream,
    /// By other streams, in spans from the same place in the code.
    InThisSpan,
    ByOthers,
    /// The GPU has had no work, so its queues make nobody wait.
    ByNobody,
}

impl Users {
    pub(crate) fn add(&self, stream: StreamId, callsite: Option<&Identifier>) {
        let mut seen = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if seen.streams.len() == MAX_STREAMS {
            seen.streams.clear();
        }
        seen.streams.insert(stream);
        seen.callsites.extend(callsite.cloned());
    }

    pub(crate) fn usage(&self, stream: StreamId, callsite: Option<&Identifier>) -> Usage {
        let seen = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if seen.streams.contains(&stream) {
            Usage::ByThisStream
        } else if callsite.is_some_and(|callsite| seen.callsites.contains(callsite)) {
            Usage::InThisSpan
        } else if seen.streams.is_empty() {
            Usage::ByNobody
        } else {
            Usage::ByOthers
        }
    }
}
