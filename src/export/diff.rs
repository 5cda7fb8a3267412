//! A [`Diff`] as a table, as Markdown and as JSON.

use std::fmt;
use std::io::{self, Write};

use super::format::Format;
use super::labels::{Subject, labels};
use super::markdown;
use super::notes::mark;
use super::save::write_all;
use crate::base::columns::{Columns, WIDTH, count, cut_middle, duration, wrap};
use crate::report::{Basis, Diff, KernelChange, Outcome, SpanChange, Verdict};

const TITLE: &str = "GPU time per occurrence";
const HEADINGS: [&str; 6] = ["count", "old", "new", "change", "noise", "result"];

/// How many spans a summary lists, and how many kernels for each.
const TOP_SPANS: usize = 12;
const TOP_KERNELS: usize = 3;

/// The room for a kernel's name in the table, and in Markdown.
const NAME_COLUMNS: [usize; 2] = [30, 80];

/// What the table and the Markdown both show.
struct Page {
    heading: String,
    problems: Vec<String>,
    rows: Vec<Row>,
    notes: Vec<String>,
}

struct Row {
    is_kernel: bool,
    is_regressed: bool,
    name: String,
    cells: [String; 6],
}

impl Diff {
    /// Writes every span, as a [table](Format::Table), [Markdown](Format::Markdown) or
    /// [JSON](Format::Json).
    ///
    /// # Errors
    /// Those of `out`. The kind is `InvalidInput` for any other format, and `Unsupported` for JSON
    /// without the `json` feature.
    pub fn write(&self, format: Format, out: impl Write) -> io::Result<()> {
        write_all(out, self.text_in(format, true)?.as_bytes())
    }

    /// [`Diff::write`], but a table or Markdown has only the largest changes, as `{}` does.
    ///
    /// # Errors
    /// As for [`Diff::write`].
    pub fn write_summary(&self, format: Format, out: impl Write) -> io::Result<()> {
        write_all(out, self.text_in(format, false)?.as_bytes())
    }

    fn text_in(&self, format: Format, is_whole: bool) -> io::Result<String> {
        match (format, format.missing_feature()) {
            (Format::Table, _) if is_whole => Ok(format!("{self:#}\n")),
            (Format::Table, _) => Ok(format!("{self}\n")),
            (Format::Markdown, _) => Ok(Page::new(self, is_whole, NAME_COLUMNS[1]).markdown()),
            (Format::Json, Some(cause)) => Err(io::Error::new(io::ErrorKind::Unsupported, cause)),
            #[cfg(feature = "json")]
            (Format::Json, None) => {
                #[derive(serde::Serialize)]
                struct Document<'a> {
                    format: &'static str,
                    version: u64,
                    #[serde(flatten)]
                    diff: &'a Diff,
                }
                let document = Document { format: "tracing-roctx-diff", version: 1, diff: self };
                Ok(serde_json::to_string(&document)? + "\n")
            }
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("a diff cannot be written as {format}: use table, markdown or json"),
            )),
        }
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = Page::new(self, f.alternate(), NAME_COLUMNS[0]);
        let wrapped =
            |texts: &[String]| Vec::from_iter(texts.iter().flat_map(|it| wrap(it, WIDTH)));
        f.write_str(&wrapped(&[vec![page.heading], page.problems].concat()).join("\n"))?;
        if !page.rows.is_empty() {
            let mut table = Columns::new(TITLE, HEADINGS);
            for row in page.rows {
                table.row(row.is_kernel.into(), &row.name, row.cells);
            }
            write!(f, "\n{table}")?;
        }
        if !page.notes.is_empty() {
            write!(f, "\n\n{}", wrapped(&page.notes).join("\n"))?;
        }
        Ok(())
    }
}

impl Page {
    fn new(diff: &Diff, is_whole: bool, name_columns: usize) -> Self {
        let threshold = diff.threshold_percent;
        let is_news = |span: &SpanChange| {
            span.outcome != Outcome::WithinNoise || threshold.is_some_and(|it| span.is_above(it))
        };
        let mut spans = Vec::from_iter(diff.rows());
        let total = spans.pop().filter(|(_, total)| total.old_ns.or(total.new_ns).is_some());
        spans.sort_by_key(|(_, span)| (!span.regressed, !is_news(span)));
        let mut notes = Vec::new();
        if !is_whole && spans.len() > TOP_SPANS {
            let news = spans.iter().filter(|(_, span)| is_news(span)).count();
            let rest = spans.split_off(if news == 0 { TOP_SPANS } else { news.min(TOP_SPANS) });
            let quiet = rest.iter().filter(|(_, span)| !is_news(span)).count();
            notes.push(format!(
                "Spans not shown: {}, of which {quiet} are within the noise.",
                rest.len()
            ));
        }
        // The whole run's kernels are those of the spans above it, unless it alone has regressed.
        let is_total_explained = spans.iter().any(|(_, it)| it.regressed) || !diff.total.regressed;
        let listed = if is_whole { usize::MAX } else { TOP_KERNELS };
        let total = total.map(|total| (total, if is_total_explained { 0 } else { listed }));
        let shown = Vec::from_iter(spans.into_iter().map(|span| (span, listed)).chain(total));

        let kernels =
            shown.iter().flat_map(|((_, span), listed)| span.kernels.iter().take(*listed));
        let names = labels(kernels.map(|it| Subject::named(&it.name)), name_columns, str::to_owned);
        let mut rows = Vec::new();
        for ((name, span), listed) in &shown {
            let (name, cells) = (name.clone(), span_cells(span));
            rows.push(Row { is_kernel: false, is_regressed: span.regressed, name, cells });
            rows.extend(span.kernels.iter().take(*listed).map(|kernel| {
                let mut name = names[&Subject::named(&kernel.name)].clone();
                if let Some(inner) = kernel.path.last().filter(|_| kernel.path != span.path) {
                    name += &format!(" in {}", cut_middle(inner, name_columns / 2));
                }
                Row {
                    is_kernel: true,
                    is_regressed: false,
                    name,
                    cells: kernel_cells(span, kernel),
                }
            }));
        }

        notes.extend(legend(&Vec::from_iter(shown.iter().map(|((_, span), _)| *span)), threshold));
        notes.extend(diff.notes.iter().cloned());
        Self { heading: heading(diff), problems: diff.problems.clone(), rows, notes }
    }

    fn markdown(&self) -> String {
        let rows = self.rows.iter().map(|row| {
            let cells = row.cells.iter().map(|cell| match markdown::cell(cell) {
                cell if row.is_regressed && !cell.is_empty() => format!("**{cell}**"),
                cell => cell,
            });
            [markdown::name(row.is_kernel.into(), &row.name)].into_iter().chain(cells).collect()
        });
        let headings = [&[TITLE][..], &HEADINGS].concat();
        markdown::document([
            markdown::heading(&self.heading),
            markdown::list(&self.problems),
            if self.rows.is_empty() { String::new() } else { markdown::table(&headings, rows) },
            markdown::list(&self.notes),
        ])
    }
}

fn heading(diff: &Diff) -> String {
    let percent = diff.threshold_percent.unwrap_or(0.);
    match diff.verdict {
        Some(Verdict::Passed) => {
            format!("Passed: no GPU time grew by more than both {percent}% and its noise")
        }
        Some(Verdict::Regressed) => {
            format!("Regressed: GPU time grew by more than both {percent}% and its noise")
        }
        Some(Verdict::Inconclusive) => {
            format!("Inconclusive: the reports cannot show that GPU time stayed within {percent}%")
        }
        None => {
            let counts = OUTCOMES.iter().filter_map(|&(outcome, words)| {
                let spans = diff.spans.iter().filter(|span| span.outcome == outcome).count();
                (spans > 0).then(|| format!("{spans} {words}"))
            });
            match &Vec::from_iter(counts)[..] {
                [] => "Spans: none".into(),
                counts => format!("Spans: {}", counts.join(", ")),
            }
        }
    }
}

const OUTCOMES: [(Outcome, &str); 7] = [
    (Outcome::Slower, "slower"),
    (Outcome::Faster, "faster"),
    (Outcome::Added, "added"),
    (Outcome::Removed, "removed"),
    (Outcome::Incomplete, "incomplete"),
    (Outcome::TooFew, "too few"),
    (Outcome::WithinNoise, "in noise"),
];

fn span_cells(span: &SpanChange) -> [String; 6] {
    let known = |number: Option<u64>| number.map_or("-".into(), count);
    let counts = match (span.old_count, span.new_count) {
        (None, None) => String::new(),
        (old, new) => old_and_new(known(old), known(new)),
    };
    let marks = mark(span.incomplete, span.estimated.into());
    let time = |ns: Option<u64>| ns.map_or("-".into(), |ns| format!("{marks}{}", duration(ns)));
    let about = if span.estimated { "~" } else { "" };
    let change = span.percent().filter(|_| !span.incomplete).map(|it| match it {
        ..999.95 => format!("{about}{it:+.1}%").replace("-0.0%", "+0.0%"),
        _ => format!("{about}×{}", count((it / 100. + 1.).round() as u64)),
    });
    let noise = span.noise_ns.zip(span.old_ns).map(|(noise_ns, old_ns)| {
        match noise_ns as f64 * 100. / old_ns.max(1) as f64 {
            percent @ ..100. => format!("±{percent:.1}%"),
            percent => format!("±{}%", count(percent as u64)),
        }
    });
    let words = OUTCOMES.iter().find(|it| it.0 == span.outcome).map_or("", |it| it.1);
    [
        counts,
        time(span.old_ns),
        time(span.new_ns),
        change.unwrap_or_default(),
        noise.unwrap_or_default(),
        if span.regressed { "REGRESSED" } else { words }.into(),
    ]
}

fn kernel_cells(span: &SpanChange, kernel: &KernelChange) -> [String; 6] {
    let number = |count: f64| match count {
        ..9.995 => format!("{count:.2}").trim_end_matches('0').trim_end_matches('.').into(),
        _ => self::count(count.round() as u64),
    };
    let marks = mark(span.incomplete, span.estimated.into());
    let time = |ns: u64| if ns == 0 { "-".into() } else { format!("{marks}{}", duration(ns)) };
    let sign = if kernel.new_ns < kernel.old_ns { "-" } else { "+" };
    [
        old_and_new(number(kernel.old_count), number(kernel.new_count)),
        time(kernel.old_ns),
        time(kernel.new_ns),
        format!("{sign}{}", duration(kernel.new_ns.abs_diff(kernel.old_ns))),
        String::new(),
        String::new(),
    ]
}

fn old_and_new(old: String, new: String) -> String {
    if old == new { new } else { format!("{old}→{new}") }
}

/// Explains what the rows show, as far as they show it.
fn legend(spans: &[&SpanChange], threshold: Option<f64>) -> Vec<String> {
    let any = |is_so: &dyn Fn(&SpanChange) -> bool| spans.iter().any(|span| is_so(span));
    let is_hidden = |span: &SpanChange| {
        matches!(span.outcome, Outcome::WithinNoise | Outcome::TooFew)
            && threshold.is_some_and(|percent| span.is_above(percent))
    };
    let trimmed = spans.iter().filter(|span| span.basis == Basis::TrimmedMean);
    let trimmed = Vec::from_iter(trimmed.map(|span| span.path.join("/")));
    let lines = [
        (
            any(&|span| span.basis == Basis::Parts && span.old_ns.and(span.new_ns).is_some()),
            "For the whole run and spans that occur once, the old time is scaled to the new \
             run's length."
                .into(),
        ),
        (any(&|span| span.incomplete), "≥ marks a time from which work may be missing.".into()),
        (any(&|span| span.estimated), "~ marks an estimate.".into()),
        (
            any(&is_hidden),
            "A change is above the threshold but within its noise: longer runs would tell.".into(),
        ),
        (
            !trimmed.is_empty(),
            format!(
                "Without the slowest and quickest tenth, as a few slow occurrences hide the \
                 change: {}.",
                trimmed.join(", ")
            ),
        ),
    ];
    lines.into_iter().filter(|(is_shown, _)| *is_shown).map(|(_, line)| line).collect()
}
