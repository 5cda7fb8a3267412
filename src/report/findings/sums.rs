//! Arithmetic that no saved report can overflow.

pub(super) fn sum(figures: impl IntoIterator<Item = u64>) -> u64 {
    figures.into_iter().fold(0, u64::saturating_add)
}

/// `share` of `whole`, rounded down.
pub(super) fn part(whole: u64, share: f64) -> u64 {
    ((whole as f64 * share) as u64).min(if share <= 1. { whole } else { u64::MAX })
}
