//! The flame graph of GPU time.

use inferno::flamegraph::{self, Options};

use super::folded::{self, xml_text};
use super::notes;
use crate::base::columns::cut_middle;
use crate::report::Report;

/// About what a frame as wide as the graph can show.
const MAX_NAME_COLUMNS: usize = 160;

/// What the subtitle has room for. The picture's description has the notes whole.
const MAX_NOTE_COLUMNS: usize = 80;

impl Report {
    /// A flame graph as SVG: spans, and on top of them their kernels, as wide as their GPU time.
    pub fn to_flame_graph(&self) -> String {
        if let Some(lines) = notes::instead_of_figures(self) {
            return picture_of_text(&lines);
        }
        let lines = folded::lines(self, MAX_NAME_COLUMNS);
        if lines.is_empty() {
            let nothing = vec!["No GPU time was recorded.".into()];
            let missing =
                self.total.incomplete.then(|| "It is incomplete: work is missing.".into());
            return picture_of_text(
                &[nothing, Vec::from_iter(missing), self.notes.clone()].concat(),
            );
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
        let notes = self.notes.join(" ");
        if !notes.is_empty() {
            subtitle += &format!("; {}", cut_middle(&notes, MAX_NOTE_COLUMNS));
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
        let mut svg = String::from_utf8_lossy(&svg).into_owned();
        if let Some(end) = svg.rfind("</svg>").filter(|_| !notes.is_empty()) {
            svg.insert_str(end, &format!("<desc>{}</desc>", escaped(&notes)));
        }
        svg
    }
}

fn picture_of_text(lines: &[String]) -> String {
    let height = 40 + 20 * lines.len();
    let mut svg =
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="{height}">"#);
    for (line, y) in lines.iter().zip((35usize..).step_by(20)) {
        let line = escaped(line);
        svg += &format!(r#"<text x="20" y="{y}" font-family="monospace">{line}</text>"#);
    }
    svg + "</svg>\n"
}

fn escaped(text: &str) -> String {
    xml_text(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
