//! The part of a report that one span path covers.

use super::model::{Report, Span};
use crate::base::Error;

/// The error for an unknown path lists at most this many that are there.
const MAX_LISTED: usize = 8;

impl Report {
    /// The report of one span and those inside it. `path` is the span's names, joined by `/`.
    ///
    /// That span becomes the outermost one, with `path` as its name, so [`Report::span`] finds
    /// every span as before. Devices and groups are left out, as they are not kept by span.
    ///
    /// # Errors
    /// The report has no such span. The error lists some that it has.
    pub fn narrowed_to(&self, path: &str) -> Result<Self, Error> {
        let find = |path| self.span(path).or_else(|| self.host_span(path));
        let Some(root) = find(path).or_else(|| find(path.trim().trim_matches('/'))) else {
            return Err(self.lacks(path));
        };
        let name = root.full_name();
        let inside = |spans: &[Span]| {
            Vec::from_iter(spans.iter().filter_map(|span| {
                let rest = span.path.strip_prefix(&root.path[..])?;
                Some(Span { path: [std::slice::from_ref(&name), rest].concat(), ..span.clone() })
            }))
        };
        let mut report = Self {
            processes: self.processes.clone(),
            total: root.total,
            spans: inside(&self.spans),
            host_spans: inside(&self.host_spans),
            late_operations: self.late_operations,
            rounded_operations: self.rounded_operations,
            missed_entries: self.missed_entries,
            not_measured: self.not_measured.clone(),
            notes: self.notes.clone(),
            ..Self::default()
        };
        let is_inside = |span: &str| {
            span.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        report.findings.extend(self.findings.iter().filter(|it| is_inside(&it.span)).cloned());
        report.notes.push(format!("This is only the span {name}, with those inside it."));
        Ok(report)
    }

    fn lacks(&self, path: &str) -> Error {
        if let Some(why) = self.not_measured.as_ref().filter(|_| self.spans.is_empty()) {
            return Error::invalid(format!(
                "there is no span {path:?}: nothing was measured: {why}"
            ));
        }
        let wanted = path.to_lowercase();
        let mut paths =
            Vec::from_iter(self.spans.iter().chain(&self.host_spans).map(Span::full_name));
        paths.sort_by_cached_key(|path| !path.to_lowercase().contains(&wanted));
        paths.truncate(MAX_LISTED);
        Error::invalid(format!("there is no span {path:?} in the report. It has these: {paths:?}"))
    }
}
