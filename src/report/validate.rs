//! Refuses a saved report that no run could have written, before it becomes a plausible table.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::model::{Counter, Operation, Report, Span, Totals, add};

impl Report {
    /// # Errors
    /// What is wrong, as the end of a sentence.
    pub(crate) fn check_sums(&self) -> Result<(), String> {
        let rows = self.spans.iter().chain(&self.host_spans);
        let inner_ns = inner_times(rows.clone().map(|span| (&span.path[..], &span.total)))?;
        let host_paths: HashSet<_> = self.host_spans.iter().map(|span| &span.path[..]).collect();
        for span in self.all_spans() {
            let inner_ns = inner_ns.get(&span.path[..]).filter(|_| !span.path.is_empty());
            let is_host = host_paths.contains(&span.path[..]);
            let parent = span.path.split_last().map(|(_, parent)| parent);
            let problem = if is_host && span.total.operations() > 0 {
                Some("is a host span with GPU work".into())
            } else if !is_host && parent.is_some_and(|parent| host_paths.contains(parent)) {
                Some("has GPU work inside a host span".into())
            } else {
                self.problem_of(span, inner_ns.copied().unwrap_or(0))
            };
            if let Some(problem) = problem {
                return Err(format!("the span {:?} {problem}", span.full_name()));
            }
        }

        let outermost_ns = inner_ns.get(&[][..]).copied().unwrap_or(0);
        let (idle_ns, stalled_ns) = self.idle_and_stalled_ns();
        let has_stalls = self.unattributed.stalled_ns.is_some();
        if outermost_ns.saturating_add(self.unattributed.total.gpu_ns) != self.total.gpu_ns {
            Err("its spans do not add up to its total".into())
        } else if has_stalls && stalled_ns.saturating_add(self.unknown_stalled_ns) != idle_ns {
            Err("its stalls do not add up to its devices' idle time".into())
        } else if has_repeats(self.groups.iter().map(|group| (&group.field, &group.value))) {
            Err("it has a group twice".into())
        } else {
            Ok(())
        }
    }

    fn problem_of(&self, span: &Span, inner_ns: u64) -> Option<String> {
        let slowest = span.occurrences.iter().flat_map(|it| &it.slowest).map(|it| it.process);
        let mut processes = (span.slowest.iter().map(|it| it.process))
            .chain(span.gpu_ns_by_process.iter().map(|it| it.process))
            .chain(slowest);
        let has_bad_histogram = span.occurrences.as_ref().is_some_and(|it| {
            [it.histogram.count(), it.cpu_histogram.count()] != [it.count.into(); 2]
        });
        let own_ns = span.total.gpu_ns.checked_sub(inner_ns).filter(|&ns| ns == span.own_gpu_ns);
        let problem = if let Some(problem) = problem_of_operations(&span.operations, own_ns) {
            problem
        } else if processes.any(|process| process >= self.processes.len()) {
            "names a slowest process that is not there"
        } else if has_bad_histogram {
            "has a histogram that does not match its occurrences"
        } else if has_repeats(span.calls.iter().map(|call| (&call.name, call.kind as u8))) {
            "has a call twice"
        } else if has_repeated_counter(&span.counters) {
            "has a counter twice"
        } else {
            return problem_of_captured(span).map(|it| format!("has captured work in which {it}"));
        };
        Some(problem.into())
    }
}

/// The GPU time of each path's children. The empty path has the outermost ones.
fn inner_times<'a>(
    rows: impl Iterator<Item = (&'a [String], &'a Totals)> + Clone,
) -> Result<HashMap<&'a [String], u64>, String> {
    let mut inner_ns = HashMap::from([(&[][..], 0)]);
    for (path, _) in rows.clone() {
        if inner_ns.insert(path, 0).is_some() {
            return Err(format!("the span {:?} is there twice", path.join("/")));
        }
    }
    for (path, total) in rows {
        let parent = path.split_last().and_then(|(_, parent)| inner_ns.get_mut(parent));
        let orphan = || format!("the parent of the span {:?} is missing", path.join("/"));
        add(parent.ok_or_else(orphan)?, total.gpu_ns);
    }
    Ok(inner_ns)
}

fn problem_of_captured(span: &Span) -> Option<String> {
    let inner_ns = match inner_times(span.captured.iter().map(|it| (&it.path[..], &it.total))) {
        Ok(inner_ns) => inner_ns,
        Err(problem) => return Some(problem),
    };
    if inner_ns.get(&[][..]) > Some(&span.own_gpu_ns) {
        return Some("there is more GPU time than it has itself".into());
    }
    span.captured.iter().find_map(|captured| {
        let own_ns = captured.total.gpu_ns.checked_sub(*inner_ns.get(&captured.path[..])?);
        let problem = problem_of_operations(&captured.operations, own_ns)?;
        Some(format!("the span {:?} {problem}", captured.path.join("/")))
    })
}

/// `own_ns` is what their times must add up to, if anything.
fn problem_of_operations(operations: &[Operation], own_ns: Option<u64>) -> Option<&'static str> {
    if own_ns != Some(operations.iter().map(|each| each.gpu_ns).fold(0, u64::saturating_add)) {
        Some("has GPU times that do not add up")
    } else if operations.iter().any(|each| each.histogram.count() != each.count.into()) {
        Some("has a histogram that does not match its count")
    } else if has_repeats(operations.iter().map(Operation::identity)) {
        Some("has an operation twice")
    } else if operations.iter().any(|each| has_repeated_counter(&each.counters)) {
        Some("has a counter twice")
    } else {
        None
    }
}

fn has_repeated_counter(counters: &[Counter]) -> bool {
    has_repeats(counters.iter().map(|counter| &counter.name))
}

fn has_repeats<T: Eq + Hash>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.any(|item| !seen.insert(item))
}
