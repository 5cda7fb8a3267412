//! Each row's blocking calls, allocations and frees, by name.

use super::by_row::{Period, slot};
use super::history::CallId;
use super::stalls::Stalls;
use crate::record::{CallKind, RawCall};
use crate::report::model::{Call, CallClass, Span, add};

#[derive(Clone, Default)]
pub(super) struct Calls {
    /// HIP has some dozens of such functions, which bounds each row's list.
    rows: Vec<Vec<CallSums>>,
}

#[derive(Clone, Default)]
struct CallSums {
    name: &'static str,
    class: CallClass,
    count: u64,
    host_ns: u64,
    bytes: u64,
    /// The calls that are not in `bytes`.
    without_size: u64,
    /// Those of them that are allocations or frees with no arguments: failed, where sizes are given.
    without_arguments: u64,
    pageable: u64,
    pageable_ns: u64,
    period: Period,
}

impl Calls {
    /// Adds a call that took `host_ns` of the report's time, and copied, allocated or freed `bytes`.
    pub(super) fn add(
        &mut self,
        row: usize,
        raw: &RawCall,
        host_ns: u64,
        bytes: Option<u64>,
    ) -> CallId {
        let class = match raw.kind {
            CallKind::Wait => CallClass::Wait,
            CallKind::Copy { .. } => CallClass::Copy,
            CallKind::Allocate(_) => CallClass::Allocate,
            CallKind::Free { is_blocking: true, .. } => CallClass::Free,
            CallKind::Free { is_blocking: false, .. } => CallClass::AsyncFree,
        };
        let calls = slot(&mut self.rows, row);
        let known = calls.iter().position(|sums| sums.class == class && sums.name == raw.name);
        let place = known.unwrap_or_else(|| {
            calls.push(CallSums { name: raw.name, class, ..CallSums::default() });
            calls.len() - 1
        });
        let sums = &mut calls[place];
        sums.count += 1;
        sums.period.cover(&raw.time);
        add(&mut sums.host_ns, host_ns);
        add(&mut sums.bytes, bytes.unwrap_or(0));
        sums.without_size += u64::from(bytes.is_none());
        match raw.kind {
            CallKind::Allocate(None) | CallKind::Free { address: None, .. } => {
                sums.without_arguments += 1;
            }
            CallKind::Copy { is_pageable: Some(true), .. } => {
                sums.pageable += 1;
                add(&mut sums.pageable_ns, host_ns);
            }
            _ => {}
        }
        (row as u16, place as u16)
    }

    /// Gives each row's span its calls, and their sums in its `total`.
    pub(super) fn finish(
        &self,
        spans: &mut [Span],
        stalls: &Stalls,
        has_sizes: bool,
        start_ns: u64,
    ) {
        for (row, span) in spans.iter_mut().enumerate() {
            let [mut blocked_ns, mut blocking_calls] = [0; 2];
            let [mut allocations, mut allocated_bytes, mut allocation_ns] = [0; 3];
            for (place, sums) in (0..).zip(self.rows.get(row).into_iter().flatten()) {
                let failed = if has_sizes { sums.without_arguments } else { 0 };
                if sums.class.is_blocking() {
                    add(&mut blocked_ns, sums.host_ns);
                    blocking_calls += sums.count;
                } else if sums.class == CallClass::Allocate {
                    allocations += sums.count - failed;
                    add(&mut allocated_bytes, sums.bytes);
                    add(&mut allocation_ns, sums.host_ns);
                }
                sums.period.add_to(span, start_ns);
                span.calls.push(Call {
                    name: sums.name.into(),
                    count: sums.count,
                    host_ns: sums.host_ns,
                    bytes: (sums.without_size == failed).then_some(sums.bytes),
                    kind: sums.class,
                    pageable: sums.pageable,
                    pageable_ns: sums.pageable_ns,
                    idle_after_by_depth: stalls.after_call((row as u16, place)),
                });
            }
            let total = &mut span.total;
            (total.blocked_ns, total.blocking_calls) = (Some(blocked_ns), Some(blocking_calls));
            (total.allocations, total.allocation_ns) = (Some(allocations), Some(allocation_ns));
            total.allocated_bytes = has_sizes.then_some(allocated_bytes);
        }
    }
}
