//! Divides a batch's work among its requests, and adds all work to the groups of its field values.

use std::ops::Range;
use std::sync::Arc;

use super::groups::{Value, value_of};
use super::totals::RunningTotals;
use crate::activity::attribution::{Scope, SpanTotal, fields};
use crate::base::os;
use crate::record::{Field, GroupWork, Record};

/// Work of one scope, launched in a time in which its requests and field values did not change.
pub(super) struct SharedWork {
    pub(super) scope: Arc<Scope>,
    launched: Range<u64>,
    pub(super) work: GroupWork,
}

/// A request's span and its parents, and its part of the work.
type Share = (Vec<Arc<SpanTotal>>, GroupWork);

impl SharedWork {
    /// `None` if the scope's work has no share to give and no group.
    pub(super) fn new(scope: &Arc<Scope>, launch_ns: u64, reset_ns: u64) -> Option<Self> {
        let (mut launched, mut has_details) = (0..u64::MAX, false);
        fields::narrow(&mut launched, launch_ns, reset_ns);
        for scope in scope.chain() {
            let Some(details) = scope.total.details() else { continue };
            has_details = true;
            details.fields.narrow(&mut launched, launch_ns);
            let mut spans = Vec::new();
            for request in &details.requests {
                fields::narrow(&mut launched, launch_ns, request.since_ns);
                spans.extend(request.totals.iter().cloned());
            }
            // A request may be a batch too, so no two spans' details are locked at once.
            drop(details);
            for details in spans.iter().filter_map(|span| span.details()) {
                details.fields.narrow(&mut launched, launch_ns);
            }
        }
        has_details.then(|| Self { scope: Arc::clone(scope), launched, work: GroupWork::default() })
    }

    #[inline]
    pub(super) fn covers(&self, scope: &Arc<Scope>, launch_ns: u64) -> bool {
        Arc::ptr_eq(&self.scope, scope) && self.launched.contains(&launch_ns)
    }

    pub(super) fn add_to(&self, totals: &mut RunningTotals) {
        let (ns, layer) = (self.launched.start, &self.scope.layer);
        let spans: Vec<_> = self.scope.chain().map(|scope| &scope.total).collect();
        let batch =
            spans.iter().enumerate().find_map(|(at, it)| Some((at, self.shares(it, totals)?)));
        for (request, share) in batch.iter().flat_map(|(_, shares)| shares) {
            for mut details in request.iter().map(|span| span.details_or_default()) {
                details.shared_ns =
                    Some(details.shared_ns.unwrap_or(0).saturating_add(share.gpu_ns));
                details.shares_missing += share.missing;
                details.shared_estimates += share.estimates;
            }
        }
        if ns < totals.reset_ns {
            return;
        }
        for field in &layer.options.fields.groups {
            let mut by_value = Vec::new();
            let mut add = |spans: &mut dyn Iterator<Item = &Arc<SpanTotal>>, work| {
                add_by_value(&mut by_value, spans.collect(), field, (ns, work), totals);
            };
            // The batch's own value, or that of a span inside it, beats its requests'.
            let has_no_value = |at| {
                matches!(value_of(spans[..=at].iter().copied(), field, ns, false), Value::None)
            };
            match batch.as_ref().filter(|(at, _)| has_no_value(*at)) {
                Some((at, shares)) => shares.iter().for_each(|(request, share)| {
                    add(&mut request.iter().chain(spans[*at..].iter().copied()), *share);
                }),
                None => add(&mut spans.iter().copied(), self.work),
            }
            by_value.iter().for_each(|(field, work)| totals.add(&Record::Group(field, *work)));
        }
    }

    /// `None` if the span had no requests when the work was launched.
    fn shares(&self, batch: &SpanTotal, totals: &mut RunningTotals) -> Option<Vec<Share>> {
        let mut details = batch.details()?;
        let linked = details.requests.iter().filter(|it| it.since_ns <= self.launched.start);
        let requests: Vec<_> = linked.map(|it| (it.totals.clone(), it.weight)).collect();
        if requests.is_empty() {
            return None;
        }
        details.batched_ns = os::now_ns();
        drop(details);
        let late =
            |spans: &[Arc<SpanTotal>]| spans.iter().find_map(|it| it.details()?.fields.weight);
        let weights: Option<Vec<_>> =
            requests.iter().map(|(it, weight)| weight.or_else(|| late(it))).collect();
        let weights = weights.filter(|weights| weights.iter().sum::<f64>().is_normal());
        if weights.is_none() && self.scope.layer.options.fields.weight.is_some() {
            totals.has_unweighted_batch = true;
        }
        let weights = weights.unwrap_or_else(|| vec![1.0; requests.len()]);
        let parts = divide(self.work.gpu_ns, &weights).zip(divide(self.work.bytes, &weights));
        let shares = parts.map(|(gpu_ns, bytes)| GroupWork { gpu_ns, bytes, ..self.work });
        Some(requests.into_iter().map(|(spans, _)| spans).zip(shares).collect())
    }
}

/// The groups that a launch in `scope` at `ns` may come to count under.
pub(super) fn values_of(scope: &Scope, ns: u64) -> Vec<Field> {
    let mut chains = vec![Vec::from_iter(scope.chain().map(|scope| Arc::clone(&scope.total)))];
    for details in scope.chain().filter_map(|scope| scope.total.details()) {
        chains.extend(details.requests.iter().map(|request| request.totals.clone()));
    }
    let fields = &scope.layer.options.fields.groups;
    let pairs = fields.iter().flat_map(|field| chains.iter().map(move |chain| (field, chain)));
    let known = pairs.filter_map(|(field, chain)| match value_of(chain, field, ns, false) {
        Value::Known(value) => Some((Arc::clone(field), value)),
        _ => None,
    });
    known.collect()
}

/// Parts in proportion to `weights`, which add up to exactly `whole`.
fn divide(whole: u64, weights: &[f64]) -> impl Iterator<Item = u64> {
    let (sum, mut before, mut given) = (weights.iter().sum::<f64>(), 0.0, 0);
    weights.iter().zip(1..).map(move |(weight, count)| {
        before += weight;
        let rounded = ((whole as f64 * (before / sum)).round() as u64).clamp(given, whole);
        let until = if count == weights.len() { whole } else { rounded };
        until - std::mem::replace(&mut given, until)
    })
}

fn add_by_value(
    by_value: &mut Vec<(Field, GroupWork)>,
    spans: Vec<&Arc<SpanTotal>>,
    field: &Arc<str>,
    (ns, work): (u64, GroupWork),
    totals: &mut RunningTotals,
) {
    match value_of(spans.iter().copied(), field, ns, true) {
        Value::Known(value) => match by_value.iter_mut().find(|((_, other), _)| *other == value) {
            // Two requests of one tenant have shares in the same operations.
            Some((_, sum)) => {
                sum.add(&GroupWork {
                    gpu_ns: work.gpu_ns,
                    bytes: work.bytes,
                    ..GroupWork::default()
                });
            }
            None => by_value.push(((Arc::clone(field), value), work)),
        },
        Value::Awaited => {
            by_value.extend(totals.unrecorded.add(spans.into_iter(), field, ns, work))
        }
        Value::None => {}
    }
}
