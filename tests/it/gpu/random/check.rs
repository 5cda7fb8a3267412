//! Compares what the crate said of a run with what was launched and with the simulator's log.

use std::collections::BTreeMap;

use super::program::Work;
use super::run::{Collected, Launch, Outcome};
use crate::support::gpu::Event;

/// Fails with a message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}

/// How much was checked, and how much of it was not exact.
#[derive(Debug, Default)]
pub struct Counts {
    pub operations: usize,
    /// Operations that were launched in a span, and reported with none.
    pub ambiguous: usize,
    pub estimates: usize,
    pub totals: usize,
    pub incomplete_totals: usize,
}

/// Adds to `counts`. Only where `may_be_ambiguous` can an operation lose its span.
pub fn check(outcome: &Outcome, may_be_ambiguous: bool, counts: &mut Counts) -> Result<(), String> {
    check_durations(outcome)?;
    let reported = pair_up(outcome, may_be_ambiguous)?;
    let incomplete_paths = check_totals(outcome, &reported, counts)?;
    check_report(outcome, &reported, &incomplete_paths)?;
    counts.operations += outcome.ops.len();
    counts.ambiguous += reported.iter().filter(|it| it.is_ambiguous()).count();
    counts.estimates += outcome.ops.iter().filter(|op| is_estimate(op)).count();
    Ok(())
}

/// A launch, and its event if one came.
struct Reported<'a>(&'a Launch, Option<&'a Event>);

impl<'a> Reported<'a> {
    fn is_ambiguous(&self) -> bool {
        !self.0.spans.is_empty() && self.1.is_some_and(|op| op.parent.is_none())
    }

    fn attributed(&self) -> Option<&'a Event> {
        self.1.filter(|_| !self.is_ambiguous())
    }
}

fn is_estimate(op: &Event) -> bool {
    op.get("estimate") == Some("true")
}

fn label((name, tag): &(&str, u32)) -> String {
    format!("{name}{tag}")
}

fn path(spans: &[(&str, u32)]) -> String {
    Vec::from_iter(spans.iter().map(|span| span.0)).join("/")
}

fn take<T>(list: &mut Vec<T>, matches: impl FnMut(&T) -> bool) -> Option<T> {
    list.iter().position(matches).map(|at| list.remove(at))
}

/// The GPUs did just what was launched, and each exact duration is that of a line of the log.
fn check_durations(Outcome { launches, log, ops, .. }: &Outcome) -> Result<(), String> {
    let mut others = Vec::from_iter(log);
    for launch in launches {
        let Work::Kernel(micros) = launch.work else { continue };
        let line = take(&mut others, |line| {
            line.is_kernel && line.duration_ns == u64::from(micros) * 1000
        });
        require!(line.is_some(), "HIP never ran {launch:?}");
    }
    require!(
        log.len() == launches.len(),
        "{} launches, but beside their kernels HIP ran {others:?}",
        launches.len()
    );
    for op in ops.iter().filter(|op| op.text("kind") != "kernel" && !is_estimate(op)) {
        let line = take(&mut others, |line| line.duration_ns == op.number("duration_ns"));
        require!(line.is_some(), "no line of the log is as long as {op:?}");
    }
    Ok(())
}

fn could_be(op: &Event, work: Work) -> bool {
    let has_size = |bytes: usize| op.get("bytes").is_none_or(|it| it == bytes.to_string());
    match work {
        Work::Kernel(micros) => {
            (op.text("name"), op.number("duration_ns")) == ("work", u64::from(micros) * 1000)
        }
        Work::Copy(_, bytes) => op.text("kind") == "copy" && has_size(bytes),
        Work::Fill(bytes) => op.text("kind") == "fill" && has_size(bytes),
    }
}

/// Gives each event to a launch in its parent span. Every collected launch must get one.
fn pair_up(outcome: &Outcome, may_be_ambiguous: bool) -> Result<Vec<Reported<'_>>, String> {
    let mut reported = Vec::from_iter(outcome.launches.iter().map(|it| Reported(it, None)));
    // Launches that must have an event choose first, and take one with a size before one without.
    reported.sort_by_key(|it| it.0.collected != Collected::Yes);
    let mut ops = Vec::from_iter(&outcome.ops);
    ops.sort_by_key(|op| op.get("bytes").is_none());
    for is_second_try in [false, true].into_iter().filter(|&second| !second || may_be_ambiguous) {
        let open =
            reported.iter_mut().filter(|it| it.1.is_none() && it.0.collected != Collected::No);
        for Reported(launch, event) in open {
            let spans = if is_second_try { &[] } else { &launch.spans[..] };
            let (parent, path) = (spans.last().map(label), path(spans));
            let is_its = |op: &&Event| op.parent == parent && op.text("span_path") == path;
            *event = take(&mut ops, |op| is_its(op) && could_be(op, launch.work));
        }
    }
    let missing = reported.iter().filter(|it| it.1.is_none() && it.0.collected == Collected::Yes);
    let missing = Vec::from_iter(missing.map(|it| it.0));
    require!(
        missing.is_empty() && ops.is_empty(),
        "{} launches have no event, first {:?}; {} events have no launch, first {:?}",
        missing.len(),
        missing.first(),
        ops.len(),
        ops.first()
    );
    Ok(reported)
}

/// Kernels, copies, fills and nanoseconds.
fn sums<'a>(ops: impl Iterator<Item = &'a Event>) -> [u64; 4] {
    let mut sums = [0; 4];
    for op in ops {
        sums[["kernel", "copy", "fill"].iter().position(|&it| it == op.text("kind")).unwrap()] += 1;
        sums[3] += op.number("duration_ns");
    }
    sums
}

/// Returns the paths of the totals that lack work.
fn check_totals(
    outcome: &Outcome,
    reported: &[Reported],
    counts: &mut Counts,
) -> Result<Vec<String>, String> {
    let mut spans = BTreeMap::<_, Vec<&Reported>>::new();
    for it in reported {
        (1..=it.0.spans.len())
            .for_each(|depth| spans.entry(&it.0.spans[..depth]).or_default().push(it));
    }
    let (mut totals, mut incomplete_paths) = (Vec::from_iter(&outcome.totals), Vec::new());
    for (spans, launches) in spans {
        let span = spans.last().unwrap();
        let expected = sums(launches.iter().filter_map(|it| it.attributed()));
        let Some(total) = take(&mut totals, |total| total.is_under(&label(span))) else {
            require!(expected == [0; 4], "{span:?} has no total, and should have {expected:?}");
            continue;
        };
        let found = ["kernels", "copies", "fills", "time_ns"].map(|field| total.number(field));
        require!(found == expected, "expected {expected:?} in {total:?}");

        let is_marked = total.get("incomplete") == Some("true") || total.number("unanswered") > 0;
        let is_whole = launches.iter().all(|it| it.attributed().is_some());
        require!(is_whole || is_marked, "work is missing, with no mark, from {total:?}");
        let has_cause = !is_whole || outcome.switched_spans.contains(&span.1);
        require!(has_cause || !is_marked, "nothing is missing from {total:?}");
        incomplete_paths.extend((!is_whole).then(|| path(spans)));
        counts.totals += 1;
        counts.incomplete_totals += usize::from(is_marked);
    }
    require!(totals.is_empty(), "these totals are of no work, or repeated: {totals:?}");
    Ok(incomplete_paths)
}

fn check_report(
    outcome: &Outcome,
    reported: &[Reported],
    incomplete_paths: &[String],
) -> Result<(), String> {
    let Outcome { report, ops, .. } = outcome;
    let is_ambiguous = reported.iter().any(Reported::is_ambiguous);
    let may_be_marked = is_ambiguous || outcome.has_switched;
    let stats = report.stats;
    let unattributed = ops.iter().filter(|op| op.parent.is_none());
    require!(
        (stats.lost, stats.bad_times, stats.dropped_events) == (0, 0, 0)
            && (stats.unanswered == 0 || is_ambiguous)
            && [stats.delivered, stats.unattributed]
                == [ops.len(), unattributed.clone().count()].map(|it| it as u64),
        "{} events, but {stats:?}",
        ops.len()
    );

    let mut rows = vec![("all".into(), report.total, sums(ops.iter()))];
    rows.push(("no span".into(), report.unattributed.total, sums(unattributed)));
    for row in &report.spans {
        let path = row.path.join("/");
        let is_within =
            |op: &&Event| format!("{}/", op.text("span_path")).starts_with(&format!("{path}/"));
        let expected = sums(ops.iter().filter(is_within));
        rows.push((path, row.total, expected));
    }
    for op in ops.iter().filter(|op| op.parent.is_some()) {
        require!(report.span(op.text("span_path")).is_some(), "the report has no row for {op:?}");
    }
    for (path, total, expected) in rows {
        let found = [total.kernels, total.copies, total.fills, total.gpu_ns];
        require!(found == expected, "the report has {found:?} for {path}, not {expected:?}");
        require!(
            total.incomplete || !incomplete_paths.contains(&path),
            "the report does not mark {path}"
        );
        require!(may_be_marked || !total.incomplete, "the report marks {path} for no cause");
    }
    Ok(())
}
