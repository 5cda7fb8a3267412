//! The short way for the usual launch, which comes with its only operation and makes no event.

use std::slice::{Iter, IterMut};
use std::sync::Arc;

use super::host_events::{HostEvent, prefetch_spans};
use super::past_scopes::PastScopes;
use super::totals::RunningTotals;
use crate::activity::attribution::{LayerState, Owner, Scope, Work};
use crate::activity::source::Expect;
use crate::record::RawOp;

/// Where the work goes of a layer that has no use for it but its report and its spans' totals.
pub(super) struct UsualLaunches<'a> {
    pub(super) layer: &'a LayerState,
    pub(super) totals: &'a mut RunningTotals,
    /// The parent of the launches' scopes, and the work that will be added to it.
    pub(super) outer: Option<&'a Arc<Scope>>,
    pub(super) outer_work: &'a mut Work,
    pub(super) past_scopes: &'a mut PastScopes,
    pub(super) watermark_ns: u64,
}

impl UsualLaunches<'_> {
    /// Takes the first operation and the first event, for as long as they are such a pair.
    #[inline(always)]
    pub(super) fn add(self, ops: &mut Iter<'_, RawOp>, events: &mut IterMut<'_, HostEvent>) {
        let Self { layer, totals, outer, outer_work, past_scopes, watermark_ns } = self;
        let outer = outer.map(Arc::as_ptr);
        while let ([raw, ..], [HostEvent::Launch(id, launch), ..]) =
            (ops.as_slice(), events.as_slice())
            && let Owner::Span(scope) = &launch.owner
            && *id == raw.launch
            && launch.progress.expect == Expect::One
            && launch.at_ns >= totals.reset_ns
            && std::ptr::eq(layer, &*scope.layer)
            && scope.parent.as_ref().map(Arc::as_ptr) == outer
            && layer.selection.kinds.contains(raw.kind)
            && raw.has_good_times()
        {
            prefetch_spans(events.as_slice());
            totals.add_usual(launch, scope, raw);
            if outer.is_some() {
                outer_work.add(raw);
            }
            scope.add_op(raw, watermark_ns);
            ops.next();
            if let Some(HostEvent::Launch(_, launch)) = events.next()
                && let Owner::Span(scope) = std::mem::take(&mut launch.owner)
            {
                past_scopes.drop_or_keep(scope);
            }
        }
    }
}
