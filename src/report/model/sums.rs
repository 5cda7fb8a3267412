//! Arithmetic that cannot overflow, and the name of what is past a limit.

/// The name of the row that takes the span paths, names or values beyond the limits.
pub(crate) const OTHER: &str = "(other)";

#[inline]
pub(crate) fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

pub(crate) fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

#[cfg(feature = "json")]
pub(super) fn is_zero(count: &u64) -> bool {
    *count == 0
}
