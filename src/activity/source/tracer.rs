//! What a source tells the pipeline, and what the pipeline asks of a tracer.

use std::sync::Arc;

use crate::base::Error;
use crate::record::{Coverage, Kinds, RawCall, RawOp, SpanPath};

/// How many operations a launch will bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expect {
    /// Exactly one, which completes the launch. It is unanswered until that comes.
    One,
    /// Any number, as a graph does. It is unanswered until [`Sink::ended`].
    Several,
    /// As `Several`, but it counts, and is waited for, only once an operation has come.
    Maybe,
}

/// How a launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// All of its operations were reported. If there were none, it does not count as a launch.
    Whole,
    /// Some of its work is missing, or could not be told from another launch's.
    Incomplete,
}

/// Where a source sends what it sees. No method blocks for long, runs user code or calls back.
pub(crate) trait Sink: Sync {
    /// Notes the calling thread's spans. Call it before an operation of the launch can be reported.
    ///
    /// `id` is not 0 and is never used twice. Raw HSA sets its top bit, and the tracers do not.
    fn launched(&self, id: u64, kinds: Kinds, expect: Expect);

    /// Takes all of `ops`, from any thread.
    fn finished(&self, ops: &mut Vec<RawOp>);

    /// No more operations of the launch will come. Call it from any thread, after `launched` and
    /// after the launch's last `finished`.
    fn ended(&self, id: u64, end: End);

    /// Notes a call that the calling thread has just made, and that thread's spans.
    fn called(&self, call: RawCall);

    /// The spans that the calling thread has entered at or after `ns` and is still in.
    fn spans_entered_since(&self, ns: u64) -> Option<Arc<SpanPath>>;

    /// Counts operations that the source knows it dropped.
    fn lost(&self, count: u64);

    /// The tracer reports nothing from now on. `why` is a clause such as "other code stopped it".
    fn interrupted(&self, why: &str);
}

/// Why HIP is asked for the work that it has finished but not reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// The pipeline's own thread asks, about once a second.
    Overdue,
    /// A thread of the program is flushing, and asks again and again until all work is in.
    Flush,
    /// The same, as a guard drops.
    Final,
}

/// One of AMD's tracers. No method is called from the tracer's own callbacks, or during exit.
pub(super) trait Tracer: Send + Sync {
    /// Starts reporting work of all kinds.
    fn start_tracing(&self) -> Result<(), Error>;

    /// Stops that, unless it would put the program at risk just now. Returns whether it did. A stop
    /// may lose the work in flight.
    fn stop_tracing(&self) -> Result<bool, Error>;

    /// Starts or stops passing host calls to the sink. While that is on, calls that change memory
    /// are passed even if tracing is off.
    fn set_host_calls(&self, is_on: bool) -> Result<(), Error>;

    /// Which host calls it can pass, and whether it has missed any. It gives no positions.
    fn coverage(&self) -> Coverage;

    /// Hands what the tracer has buffered to the sink.
    fn flush(&self) -> Result<(), Error>;

    /// Makes HIP report finished work that it holds back. One thread at a time calls this.
    fn query_streams(&self, _: Urgency) {}

    /// Called once in a forked child, where nobody reads the tracer's buffers.
    fn detach_in_child(&self) {}

    /// Whether it also reports what a program writes to HSA's queues by itself.
    fn sees_hsa(&self) -> bool;
}
