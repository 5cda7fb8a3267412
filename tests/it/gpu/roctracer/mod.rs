//! Work that roctracer makes hard to collect whole. Most of it must hold with the SDK as well.

mod captures;
mod fetching;
mod graphs;
mod records;
mod takeover;

use crate::gpu::{PATIENCE, Traced};

impl Traced {
    /// Flushes without first waiting for the device, which would make HIP report everything.
    #[track_caller]
    fn flush(&self) {
        let stats = self.guard.flush_timeout(PATIENCE);
        assert_eq!((stats.unanswered, stats.lost, stats.bad_times), (0, 0, 0), "{stats:?}");
    }

    /// Asserts the kernels and µs in the span's total, and that it is whole.
    #[track_caller]
    fn assert_total(&self, span: &str, kernels: u64, micros: u64) {
        let total = self.events.total(span);
        let seen = ["kernels", "time_ns", "unanswered"].map(|field| total.number(field));
        assert_eq!(seen, [kernels, micros * 1000, 0], "{span}");
    }
}
