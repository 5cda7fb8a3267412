//! The counters that account for every launch and record.

/// What became of the GPU work since the start, or since the last `reset`.
///
/// Where each launch is one operation, `launches = delivered + bad_times + unanswered`. A graph
/// launch can bring many records, and a record can come without a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Stats {
    /// Calls that queued GPU work.
    pub launches: u64,
    /// Operations that were added to the totals and offered to the subscriber.
    pub delivered: u64,
    /// Those of `delivered` that belong to no span: launched outside all spans, or by no known call.
    pub unattributed: u64,
    /// Launches with no record so far: still running, failed, or lost.
    pub unanswered: u64,
    /// Those of `unanswered` whose spans are still kept open for them.
    pub pending: u64,
    /// Records that the tracer or a full queue dropped. Their launches stay unanswered.
    pub lost: u64,
    /// Records with impossible times. They add nothing to any total.
    pub bad_times: u64,
    /// Events that a stalled subscriber missed. Their work is in the totals all the same.
    pub dropped_events: u64,
}
