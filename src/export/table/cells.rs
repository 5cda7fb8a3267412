//! Cells that several tables have.

use crate::base::columns::{bytes, duration, percent};
use crate::export::notes::{mark, ratio_mark};
use crate::report::Totals;

/// A table's limit of rows, in the full report.
pub(super) const ALL: usize = usize::MAX;

pub(super) fn unless_zero(number: u64, text: impl Fn(u64) -> String) -> String {
    if number == 0 { "-".into() } else { text(number) }
}

pub(super) fn if_known<T>(figure: Option<T>, text: impl Fn(T) -> String) -> String {
    figure.map_or("-".into(), text)
}

pub(super) fn marked_percent(total: &Totals, share: Option<f64>) -> String {
    share.map_or("", |_| ratio_mark(total)).to_owned() + &percent(share)
}

/// A time that missing work does not lower, but that estimates can change.
pub(super) fn estimated_duration(estimates: u64, ns: u64) -> String {
    mark(false, estimates).to_owned() + &duration(ns)
}

pub(super) fn copied(total: &Totals) -> String {
    match (total.bytes, total.unsized_copies) {
        (0, 0) => "-".into(),
        (0, _) => "?".into(),
        (known, 0) => format!("{}{}", mark(total.incomplete, 0), bytes(known)),
        (known, _) => format!("≥{}", bytes(known)),
    }
}
