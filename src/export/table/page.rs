//! Chooses what a report shows: everything, or what fits a screen.

use super::cells::ALL;
use super::rows::Table;
use super::{host, kernels, occurrences, processes, spans, work};
use crate::base::columns::{WIDTH, count, duration, wrap};
use crate::export::notes::{self, marked_duration};
use crate::report::findings::tree::SpanTree;
use crate::report::{Finding, Report};

/// The lines of a screen.
const HEIGHT: usize = 50;

/// The most rows of the span tree and of each other table, tried in turn until the page fits.
const ROW_LIMITS: [(usize, usize); 5] = [(24, 12), (20, 8), (16, 5), (14, 3), (12, 2)];

/// The findings of the short report. The costliest usually hides or changes the rest.
const TOP_FINDINGS: usize = 3;

/// How far a finding's message is indented.
pub(super) const MESSAGE_INDENT: usize = 3;

/// A report's parts in their order. Its texts are not escaped.
pub(in crate::export) struct Page<'a> {
    /// Such as `GPU time: 84.0 ms in 2.10 s, rank 3 on node7`.
    pub(in crate::export) heading: String,
    /// Each one's title and message.
    pub(in crate::export) findings: Vec<(String, &'a str)>,
    /// Lines that follow the findings, or stand in for them or for all figures.
    pub(in crate::export) remarks: Vec<String>,
    /// None is empty.
    pub(in crate::export) tables: Vec<Table<'a>>,
    /// Sentences for the end.
    pub(in crate::export) notes: Vec<String>,
}

impl<'a> Page<'a> {
    /// Unless it `is_full`, it fits a screen.
    pub(in crate::export) fn new(report: &'a Report, is_full: bool) -> Self {
        let time = marked_duration(&report.total, report.total.gpu_ns);
        let heading = |time: &str| format!("GPU time: {time} {}", notes::scope(report));
        let mut page = Self {
            heading: heading(&time).trim_end().into(),
            findings: Vec::new(),
            remarks: Vec::new(),
            tables: Vec::new(),
            notes: Vec::new(),
        };
        let tree = SpanTree::new(report);
        if let Some(mut lines) = notes::instead_of_figures(report) {
            // rocprofv3's files can have ranges or counters, and no times of GPU work.
            let limit = if is_full { ALL } else { ROW_LIMITS[2].0 };
            page.tables = vec![spans::on_cpu(&tree, limit), kernels::counters(report, limit)];
            page.tables.retain(|table| !table.rows.is_empty());
            return Self { heading: lines.remove(0), remarks: lines, ..page };
        }
        page.notes = notes::notes(report);
        if report.rows().next().is_none() {
            let nothing =
                "No GPU work was recorded. If some ran, tracing_roctx::status() says why.";
            page.remarks =
                [nothing.into()].into_iter().chain(spans::missing_work(report)).collect();
            return Self { heading: heading("none").trim_end().into(), ..page };
        }

        page.add_findings(report, if is_full { ALL } else { TOP_FINDINGS });
        if is_full {
            page.tables = tables(report, &tree, (ALL, ALL));
        } else {
            page.fill_screen(report, &tree);
        }
        page
    }

    fn add_findings(&mut self, report: &'a Report, limit: usize) {
        let shown = |finding: &'a Finding| {
            let (kind, cost) = (finding.kind.as_str(), duration(finding.cost_ns));
            (format!("{kind} in {}, costs {cost}", finding.span), &*finding.message)
        };
        self.findings = report.findings.iter().take(limit).map(shown).collect();
        let rest = &report.findings[self.findings.len()..];
        if !rest.is_empty() {
            let mut kinds = Vec::from_iter(rest.iter().map(|finding| finding.kind.as_str()));
            kinds.sort_unstable();
            kinds.dedup();
            self.remarks =
                wrap(&format!("({} more: {})", count(rest.len() as u64), kinds.join(", ")), WIDTH);
        }
        // Without the causes of idle time most faults cannot be seen, so silence would say nothing.
        if report.findings.is_empty() && report.unattributed.stalled_ns.is_some() {
            let is_exact = notes::ratio_mark(&report.total).is_empty();
            let doubt = if is_exact { "" } else { ", from figures that are not all exact" };
            let unseen = match (report.total.blocking_calls, report.total.live_bytes) {
                (None, _) => " Faults of calls and memory cannot be seen here.",
                (_, None) => " Leaks cannot be seen here.",
                _ => "",
            };
            self.remarks.push(format!("No findings{doubt}.{unseen}"));
        }
    }

    /// Shortens the tables, and then leaves out the last ones. The notes always stay.
    fn fill_screen(&mut self, report: &'a Report, tree: &SpanTree<'_>) {
        for limits in ROW_LIMITS {
            self.tables = tables(report, tree, limits);
            if self.height() <= HEIGHT {
                return;
            }
        }
        let (notes, mut left_out) = (self.notes.len(), Vec::new());
        while self.height() > HEIGHT
            && self.tables.len() > 1
            && let Some(table) = self.tables.pop()
        {
            left_out.insert(0, table.title);
            self.notes.truncate(notes);
            self.notes.push(format!(
                "The full report ({{:#}}, --all) also has: {}.",
                left_out.join(", ")
            ));
        }
    }

    /// The lines that it takes as text.
    fn height(&self) -> usize {
        let lines =
            |texts: &[String]| texts.iter().map(|text| wrap(text, WIDTH).len()).sum::<usize>();
        let findings = self.findings.iter().map(|it| 1 + wrap(it.1, WIDTH - MESSAGE_INDENT).len());
        let tables = self.tables.iter().map(|it| 2 + it.rows.len() + lines(&it.footnotes));
        let gaps = [!self.findings.is_empty(), !self.notes.is_empty()].map(usize::from);
        1 + findings.chain(tables).chain(gaps).sum::<usize>()
            + self.remarks.len()
            + lines(&self.notes)
    }
}

/// What the user asked for comes before what every report has.
fn tables<'a>(
    report: &'a Report,
    tree: &SpanTree<'_>,
    (span_limit, limit): (usize, usize),
) -> Vec<Table<'a>> {
    let mut tables = vec![spans::tree(report, tree, span_limit)];
    if report.total.operations() > 0 {
        tables.extend([
            work::groups(report, limit),
            work::quantities(tree, limit),
            kernels::counters(report, limit),
            kernels::top(report, limit),
            kernels::captured(report, limit),
            kernels::fused(report, limit),
            host::calls(report, limit),
            host::memory(report, limit),
            occurrences::spread(report, tree, limit),
            occurrences::slowest(report, tree, limit),
            work::communication(report, tree, limit),
            kernels::resources(report, limit),
            spans::waits(report, limit),
            processes::slowest(report, limit),
            processes::devices(report, limit),
        ]);
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}
