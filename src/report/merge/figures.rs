//! Leaves out the figures that only some of the merged reports have: their sums would look whole.

use std::collections::BTreeSet;

use crate::report::model::{Report, Span, Totals};

/// Figures that a source gives or lacks together.
struct Figure {
    name: &'static str,
    is_in: fn(&Report) -> bool,
    drop_from_totals: fn(&mut Totals),
    drop_from_span: fn(&mut Span),
}

const FIGURES: [Figure; 6] = [
    Figure {
        name: "blocking calls and allocations",
        is_in: |report| report.total.blocking_calls.is_some(),
        drop_from_totals: |total| *total = total.without_host_figures(),
        drop_from_span: |span| span.calls.clear(),
    },
    Figure {
        name: "allocated bytes",
        is_in: |report| report.total.allocated_bytes.is_some(),
        drop_from_totals: |total| total.allocated_bytes = None,
        drop_from_span: |_| {},
    },
    Figure {
        name: "live bytes",
        is_in: |report| report.total.live_bytes.is_some(),
        drop_from_totals: |total| total.live_bytes = None,
        drop_from_span: |span| span.holding = None,
    },
    Figure {
        name: "communication times",
        is_in: |report| report.total.communication_ns.is_some(),
        drop_from_totals: |total| {
            (total.communication_ns, total.exposed_communication_ns) = (None, None);
        },
        drop_from_span: |span| {
            span.gpu_ns_by_process.iter_mut().for_each(|time| time.communication_ns = 0);
        },
    },
    Figure {
        name: "causes of idle time",
        is_in: |report| report.unattributed.stalled_ns.is_some(),
        drop_from_totals: |_| {},
        drop_from_span: |span| {
            (span.stalled_ns, span.stalls) = (None, 0);
            (span.long_stalls, span.long_stalled_ns) = (0, 0);
            span.calls.iter_mut().for_each(|call| call.idle_after_by_depth.clear());
            span.gpu_ns_by_process.iter_mut().for_each(|time| time.stalled_ns = 0);
        },
    },
    Figure {
        name: "occurrences",
        is_in: |report| report.all_spans().any(|span| span.occurrences.is_some()),
        drop_from_totals: |_| {},
        drop_from_span: |span| {
            span.occurrences = None;
            span.gpu_ns_by_process.iter_mut().for_each(|time| time.occurrences = 0);
        },
    },
];

/// The place of the occurrences in `FIGURES`.
const OCCURRENCES: usize = 5;

/// Which figures any of the reports had, and which any lacked.
#[derive(Default)]
pub(super) struct Figures {
    had: [bool; FIGURES.len()],
    lacked: [bool; FIGURES.len()],
    /// Each span path with GPU work, and each quantity that it had in any report.
    quantities: BTreeSet<(Vec<String>, String)>,
}

impl Figures {
    pub(super) fn add(&mut self, report: &Report) {
        // One that is not measured marks the whole merge as incomplete instead.
        let is_blank = report.total.operations() == 0
            && (report.processes.is_empty() || report.not_measured.is_some());
        for (place, figure) in FIGURES.iter().enumerate() {
            let is_in = (figure.is_in)(report);
            let could_have = place != OCCURRENCES || !report.spans.is_empty();
            self.had[place] |= is_in;
            self.lacked[place] |= !is_in && !is_blank && could_have;
        }
        for span in &report.spans {
            self.quantities
                .extend(span.quantities.keys().map(|it| (span.path.clone(), it.clone())));
        }
    }

    /// `merged.spans` is in the order of the paths.
    pub(super) fn keep_whole_ones(&self, merged: &mut Report) {
        let mut left_out = Vec::new();
        for (place, figure) in FIGURES.iter().enumerate() {
            if self.had[place] && self.lacked[place] {
                left_out.push(figure.name.to_owned());
                (figure.drop_from_totals)(&mut merged.total);
                for span in merged.all_spans_mut() {
                    (figure.drop_from_span)(span);
                    (figure.drop_from_totals)(&mut span.total);
                    span.captured
                        .iter_mut()
                        .for_each(|it| (figure.drop_from_totals)(&mut it.total));
                }
            }
        }
        if !left_out.is_empty() {
            merged.drop_quiet_host_spans();
        }

        let is_lost = |(path, name): &&(Vec<String>, String)| {
            let place = merged.spans.binary_search_by(|span| span.path.cmp(path));
            place.is_ok_and(|place| !merged.spans[place].quantities.contains_key(name))
        };
        let lost: BTreeSet<_> = self.quantities.iter().filter(is_lost).map(|it| &it.1).collect();
        left_out.extend(lost.into_iter().map(|name| format!("some sums of {name:?}")));
        if !left_out.is_empty() {
            merged.add_note(format!(
                "Left out, as only some of the merged reports have them: {}.",
                left_out.join(", ")
            ));
        }
    }
}
