//! Marks roctracer's times as estimates while rocprofiler-sdk has another client.
//!
//! When such a client traces a kernel, the SDK moves HIP's signal to an empty packet after it, and
//! roctracer reports the time of that packet. Nothing tells whether the client is tracing.

use crate::activity::source::tracer::{End, Expect, Sink};
use crate::base::status;
use crate::record::{Kinds, RawOp};

/// A sink that marks every operation and passes it on to `sink`.
pub(super) fn marking(sink: &'static dyn Sink) -> &'static dyn Sink {
    status::warn(
        "GPU times are marked as estimates: other code, such as PyTorch's profiler, uses \
         rocprofiler-sdk, and kernels seem to take no time while it records",
    );
    Box::leak(Box::new(Marking(sink)))
}

struct Marking(&'static dyn Sink);

#[warn(clippy::missing_trait_methods, reason = "each must be forwarded")]
impl Sink for Marking {
    fn launched(&self, id: u64, kinds: Kinds, expect: Expect) {
        self.0.launched(id, kinds, expect);
    }

    fn finished(&self, ops: &mut Vec<RawOp>) {
        ops.iter_mut().for_each(|op| op.is_estimate = true);
        self.0.finished(ops);
    }

    fn ended(&self, id: u64, end: End) {
        self.0.ended(id, end);
    }

    fn lost(&self, count: u64) {
        self.0.lost(count);
    }

    fn interrupted(&self, why: &str) {
        self.0.interrupted(why);
    }
}
