//! Arithmetic that cannot overflow, and the name of what is past a limit.

/// The name of the row that takes the span paths, names or values beyond the limits.
pub(crate) const OTHER: &str = "(other)";

#[inline]
pub(crate) fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// `None` is no part of the sum. Whoever adds figures of which only some are known must drop it.
pub(crate) fn add_known(sum: &mut Option<u64>, more: Option<u64>) {
    if let Some(more) = more {
        add(sum.get_or_insert(0), more);
    }
}

/// Keeps the sum finite, as JSON has no other numbers.
pub(crate) fn add_float(sum: &mut f64, more: f64) {
    const MAX: f64 = 1e300;
    if more.is_finite() {
        *sum = (*sum + more).clamp(-MAX, MAX);
    }
}

/// Drops the digits past the 15th from a fraction. They depend on the order of the additions, and
/// not every JSON reader keeps them.
pub(super) fn round_float(sum: &mut f64) {
    if sum.fract() != 0.0 {
        *sum = format!("{sum:.14e}").parse().unwrap_or(*sum);
    }
}

pub(crate) fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

#[cfg(feature = "json")]
pub(super) fn is_zero(count: &u64) -> bool {
    *count == 0
}
