//! Aligned columns of text, and numbers that are short enough for them.

use std::fmt;

use unicode_width::UnicodeWidthChar;

/// No line is wider than this.
pub(crate) const WIDTH: usize = 100;

const GAP: usize = 2;

/// A name on the left, and cells aligned to the right.
pub(crate) struct Columns {
    rows: Vec<Row>,
    /// Of each column of cells, with the gap before it.
    widths: Vec<usize>,
}

struct Row {
    indent: usize,
    name: String,
    /// Without cells, the name may take the whole line.
    cells: Option<Vec<String>>,
}

impl Columns {
    pub(crate) fn new<'a>(title: &str, headings: impl IntoIterator<Item = &'a str>) -> Self {
        let headings = Vec::from_iter(headings.into_iter().map(String::from));
        let mut columns = Self { rows: Vec::new(), widths: vec![0; headings.len()] };
        columns.row(0, title, headings);
        columns
    }

    pub(crate) fn row(&mut self, indent: usize, name: &str, cells: impl Into<Vec<String>>) {
        let cells = cells.into();
        for (column, cell) in self.widths.iter_mut().zip(&cells).filter(|it| !it.1.is_empty()) {
            *column = (width(cell) + GAP).max(*column);
        }
        self.rows.push(Row { indent, name: name.into(), cells: Some(cells) });
    }

    pub(crate) fn line(&mut self, text: &str) {
        self.rows.push(Row { indent: 0, name: text.into(), cells: None });
    }

    /// The width that the rows so far leave for a name. A wider one loses its middle.
    pub(crate) fn room(&self, indent: usize) -> usize {
        self.name_room().saturating_sub(self.margin(indent).len())
    }

    fn name_room(&self) -> usize {
        WIDTH.saturating_sub(self.widths.iter().sum())
    }

    fn margin(&self, indent: usize) -> String {
        match self.name_room() / 2 {
            // Indenting any further would leave no name, so the depth is spelt out.
            half if 2 * indent > half => format!("{:>1$} ", format!("[{}]", indent + 1), half + 1),
            _ => "  ".repeat(indent),
        }
    }

    fn fitted_name(&self, row: &Row) -> String {
        let room = if row.cells.is_some() { self.room(row.indent) } else { WIDTH };
        self.margin(row.indent) + &cut_middle(&super::text::printable(&row.name), room)
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.rows.iter().map(|row| self.fitted_name(row)).collect();
        let aligned = names.iter().zip(&self.rows).filter(|(_, row)| row.cells.is_some());
        let name_width = aligned.map(|(name, _)| width(name)).max().unwrap_or(0);

        for (name, row) in names.iter().zip(&self.rows) {
            let mut line = name.clone();
            let mut edge = name_width;
            for (cell, column) in row.cells.iter().flatten().zip(&self.widths) {
                edge += column;
                line += &" ".repeat(edge.saturating_sub(width(&line) + width(cell)));
                line += cell;
            }
            write!(f, "\n{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Counted by character, as most terminals do, so that the parts of a text add up.
pub(crate) fn width(text: &str) -> usize {
    text.chars().filter_map(UnicodeWidthChar::width).sum()
}

/// The longest start of `text` that fits.
pub(crate) fn start_of(text: &str, columns: usize) -> &str {
    &text[..bytes_within(text.chars(), columns)]
}

/// `text`, or its two ends around `…`.
pub(crate) fn cut_middle(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        return text.into();
    }
    let start = start_of(text, columns / 2);
    let end = bytes_within(text.chars().rev(), columns.saturating_sub(width(start) + 1));
    format!("{start}…{}", &text[text.len() - end..])
}

fn bytes_within(chars: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fitting = chars.take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= columns
    });
    fitting.map(char::len_utf8).sum()
}

/// Breaks text into printable lines of at most `columns`.
pub(crate) fn wrap(text: &str, columns: usize) -> Vec<String> {
    let (mut lines, mut used): (Vec<String>, _) = (Vec::new(), 0);
    let text = super::text::printable(text);
    for word in text.split_whitespace().map(|word| cut_middle(word, columns)) {
        used += 1 + width(&word);
        match lines.last_mut() {
            Some(line) if used <= columns => line.extend([" ", &word]),
            _ => {
                used = width(&word);
                lines.push(word);
            }
        }
    }
    lines
}

pub(crate) fn duration(ns: u64) -> String {
    const HOUR_NS: f64 = 3.6e12;
    match ns {
        ..1000 => format!("{ns} ns"),
        1000..9_999_500_000_000 => scaled(ns as f64 / 1e3, 1e3, &[" µs", " ms", " s"]),
        _ => scaled(ns as f64 / HOUR_NS, 1e3, &[" h", "k h", "M h"]),
    }
}

/// A time that may be far below a nanosecond, such as that of one floating-point operation.
pub(crate) fn fine_duration(ns: f64) -> String {
    match ns {
        0. => duration(0),
        ..1e-9 => format!("{ns:.1e} ns"),
        ..1e3 => scaled(ns * 1e9, 1e3, &[" as", " fs", " ps", " ns", " µs"]),
        _ => duration(ns as u64),
    }
}

/// A number of any size and sign. A whole one is exact below ten million.
pub(crate) fn number(value: f64) -> String {
    let (sign, size) = (if value < 0. { "-" } else { "" }, value.abs());
    match size {
        ..1e7 if size.fract() == 0. || size >= 1e3 => {
            format!("{sign}{}", count(size.round() as u64))
        }
        0.01..1. => format!("{value:.3}"),
        1.0..1e21 => sign.to_owned() + &scaled(size, 1e3, &["", "k", "M", "G", "T", "P", "E"]),
        _ => format!("{value:.2e}"),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        _ => scaled(bytes as f64 / 1024., 1024., &[" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]),
    }
}

/// Exact below ten million.
pub(crate) fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..10_000_000 => format!("{},{:03}", self::count(count / 1000), count % 1000),
        _ => scaled(count as f64 / 1e6, 1e3, &["M", "G", "T", "P", "E"]),
    }
}

pub(crate) fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.1}%", share.min(1.) * 100.))
}

/// Three significant digits, in the first unit that needs no more.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value >= 999.5 && !larger.is_empty() => {
            scaled(value / step, step, larger)
        }
        _ => {
            let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
            format!("{value:.decimals$}{}", units.first().unwrap_or(&""))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_into_the_next_unit() {
        let durations = [0, 999, 1000, 9_996, 999_499, 999_500, 7_200_000_000_000, u64::MAX];
        assert_eq!(
            durations.map(duration),
            ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "999 µs", "1.00 ms", "7200 s", "5.12M h"]
        );
        assert_eq!(duration(36_000_000_000_000), "10.0 h");
        let sizes = [999, 1024, 1 << 20, u64::MAX];
        assert_eq!(sizes.map(bytes), ["999 B", "1.00 KiB", "1.00 MiB", "16.0 EiB"]);
        let counts = [999, 1_005, 9_999_999, 10_000_000, u64::MAX];
        assert_eq!(counts.map(count), ["999", "1,005", "9,999,999", "10.0M", "18.4E"]);
        let numbers = [0., 0.25, -2.5, 4096., 12_345.6, 2e12, 3e-5, 1e30];
        assert_eq!(
            numbers.map(number),
            ["0", "0.250", "-2.50", "4,096", "12,346", "2.00T", "3.00e-5", "1.00e30"]
        );
        assert_eq!([2e-6, 12.5, 999.9].map(fine_duration), ["2.00 fs", "12.5 ns", "1.00 µs"]);
    }
}
