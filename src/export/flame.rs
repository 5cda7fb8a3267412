//! The flame graph of GPU time.

use std::collections::{HashMap, HashSet};

use inferno::flamegraph::{self, Options};

use super::labels::{Subject, labels};
use super::notes;
use crate::base::text::printable;
use crate::report::model::UNATTRIBUTED;
use crate::report::{Report, Span};

/// About what a frame as wide as the graph can show.
const MAX_NAME_COLUMNS: usize = 160;

/// inferno is given a line for each kernel, which repeats its span's path. Once those lines have
/// this many bytes of paths, the remaining kernels of each span share one frame.
const MAX_PATH_BYTES: usize = 64 << 20;

impl Report {
    /// A flame graph as SVG: spans, and on top of them their kernels, as wide as their GPU time.
    pub fn to_flame_graph(&self) -> String {
        if let Some(lines) = notes::instead_of_figures(self) {
            return picture_of_text(&lines);
        }
        let lines = folded_stacks(self);
        if lines.is_empty() {
            let nothing = vec!["No GPU time was recorded.".into()];
            let missing =
                self.total.incomplete.then(|| "It is incomplete: work is missing.".into());
            return picture_of_text(&[nothing, Vec::from_iter(missing)].concat());
        }

        let total = &self.total;
        let mut subtitle =
            format!("{} {}", notes::marked_duration(total, total.gpu_ns), notes::scope(self));
        if total.incomplete {
            subtitle += "; incomplete: some work is missing";
        }
        if total.estimates > 0 {
            subtitle += "; some times are estimates";
        }
        if let Some(why) = &self.not_measured {
            subtitle += &format!("; not measured: {why}");
        }
        let mut options = Options::default();
        options.title = "GPU time".into();
        options.subtitle = Some(xml_text(&subtitle));
        options.count_name = "ns".into();
        options.name_type = "Span or kernel:".into();
        options.deterministic = true;
        options.min_width = 0.;
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        let mut svg = Vec::new();
        // It fails only with no time to draw, or a writer that fails.
        let _ = flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg);
        String::from_utf8_lossy(&svg).into()
    }
}

/// inferno's input: a line for each operation, with its frames and its time.
fn folded_stacks(report: &Report) -> Vec<String> {
    let names = report.rows().flat_map(names_of).map(Subject::named);
    let span_labels = labels(names, MAX_NAME_COLUMNS, frame);
    let span_label = |name| &span_labels[&Subject::named(name)];
    let operations = report.rows().flat_map(|span| &span.operations).map(Subject::operation);
    let operation_labels = labels(operations, MAX_NAME_COLUMNS, frame);
    let mut children = HashMap::<_, HashSet<_>>::new();
    for (name, parent) in report.spans.iter().filter_map(|span| span.path.split_last()) {
        children.entry(parent).or_default().insert(span_label(name));
    }

    // inferno's sums are unchecked, and a loaded file can hold any number.
    let (mut spare_ns, mut spare_bytes) = (u64::MAX / 2, MAX_PATH_BYTES);
    let (mut lines, mut marks) = (Vec::new(), Vec::new());
    for span in report.rows() {
        // A span comes after its ancestors, whose marks are still in the list.
        marks.resize(span.path.len().saturating_sub(1), "");
        marks.push(if span.total.incomplete { " (incomplete)" } else { "" });
        let frames = names_of(span).zip(&marks);
        let stack: String = frames
            .map(|(name, mark)| frame(&format!("{}{mark}", span_label(name))) + ";")
            .collect();

        let shown = span.operations.len().min(spare_bytes / stack.len());
        let (shown, rest) = span.operations.split_at(shown);
        spare_bytes -= shown.len() * stack.len();
        // A kernel would share the frame of a span beside it that has its name.
        let inner = children.get(&span.path[..]).filter(|_| !span.path.is_empty());
        let frames = shown.iter().map(|operation| {
            let mut label = operation_labels[&Subject::operation(operation)].clone();
            if inner.is_some_and(|inner| inner.contains(&label)) {
                label += &format!(" [{}]", operation.kind.as_str());
            }
            (label + if operation.estimates > 0 { " (estimate)" } else { "" }, operation.gpu_ns)
        });
        let rest_ns = rest.iter().map(|it| it.gpu_ns).fold(0, u64::saturating_add);
        for (name, ns) in frames.chain([(format!("({} more)", rest.len()), rest_ns)]) {
            let ns = ns.min(spare_ns);
            spare_ns -= ns;
            if ns > 0 {
                lines.push(format!("{stack}{name} {ns}"));
            }
        }
    }
    lines
}

fn names_of(span: &Span) -> impl Iterator<Item = &str> {
    span.path.iter().map(String::as_str).chain(span.path.is_empty().then_some(UNATTRIBUTED))
}

fn picture_of_text(lines: &[String]) -> String {
    let height = 40 + 20 * lines.len();
    let mut svg =
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="{height}">"#);
    for (line, y) in lines.iter().zip((35usize..).step_by(20)) {
        let line = xml_text(line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        svg += &format!(r#"<text x="20" y="{y}" font-family="monospace">{line}</text>"#);
    }
    svg + "</svg>\n"
}

/// A name that inferno will not read as two frames, a count, a comment or an annotation.
fn frame(name: &str) -> String {
    const NO_BREAK_SPACE: &str = "\u{a0}";
    let mut name = xml_text(name).trim().replace(';', ",");
    if let Some(space) = name.rfind(' ')
        && name[space + 1..].chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        name.replace_range(space..=space, NO_BREAK_SPACE);
    }
    if name.starts_with("# ") {
        name.replace_range(1..2, NO_BREAK_SPACE);
    }
    if ["_[k]", "_[w]", "_[i]", "_[j]"].iter().any(|tag| name.ends_with(tag))
        || matches!(&*name, "" | "-" | "--")
    {
        name = format!("\"{name}\"");
    }
    name
}

/// inferno escapes markup, but not the characters that XML forbids.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], " ")
}
