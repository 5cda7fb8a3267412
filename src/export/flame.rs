//! The flame graph of GPU time.

use inferno::flamegraph::{self, Options};

use super::{names, table};
use crate::base::columns::duration;
use crate::base::text::printable;
use crate::report::Report;
use crate::report::model::UNATTRIBUTED;

/// About what a frame as wide as the graph can show.
const MAX_NAME_COLUMNS: usize = 160;

/// inferno is given a line for each kernel, which repeats its span's path. Once those lines have
/// this many bytes of paths, the remaining kernels of each span share one frame.
const MAX_PATH_BYTES: usize = 64 << 20;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60"><text x="20" y="35" font-family="monospace">No GPU time was recorded.</text></svg>
"#;

impl Report {
    /// A flame graph as SVG: spans, and on top of them their kernels, as wide as their GPU time.
    pub fn to_flame_graph(&self) -> String {
        // inferno's sums are unchecked, and a loaded file can hold any number.
        let mut spare_ns = u64::MAX / 2;
        let (mut lines, mut spare_bytes) = (Vec::new(), MAX_PATH_BYTES);
        for span in self.rows() {
            let frame_of = |name: &str| frame(&names::shorten(name, MAX_NAME_COLUMNS));
            let mut stack: String = span.path.iter().map(|name| frame_of(name) + ";").collect();
            if stack.is_empty() {
                stack = format!("{UNATTRIBUTED};");
            }
            let shown = span.operations.len().min(spare_bytes / stack.len());
            let (shown, rest) = span.operations.split_at(shown);
            spare_bytes -= shown.len() * stack.len();
            let rest_ns = rest.iter().map(|it| it.gpu_ns).fold(0, u64::saturating_add);
            let frames = shown.iter().map(|it| (frame_of(&it.name), it.gpu_ns));
            for (name, ns) in frames.chain([(format!("({} more)", rest.len()), rest_ns)]) {
                let ns = ns.min(spare_ns);
                spare_ns -= ns;
                if ns > 0 {
                    lines.push(format!("{stack}{name} {ns}"));
                }
            }
        }
        if lines.is_empty() {
            return EMPTY.into();
        }

        let mut subtitle = format!("{} {}", duration(self.total.gpu_ns), table::scope(self));
        if self.stats.unanswered > 0 || self.stats.lost > 0 || self.stats.bad_times > 0 {
            subtitle += "; some work is missing, as the table shows";
        }
        let mut options = Options::default();
        options.title = "GPU time".into();
        options.subtitle = Some(xml_text(&subtitle));
        options.count_name = "ns".into();
        options.name_type = "Span or kernel:".into();
        options.deterministic = true;
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        let mut svg = Vec::new();
        // It fails only with no time to draw, or a writer that fails.
        let _ = flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg);
        String::from_utf8_lossy(&svg).into()
    }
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
