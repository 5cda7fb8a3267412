//! Markdown as GitHub reads it, in which users' names stay text.
//!
//! Names go in code spans. A backslash would stop markup, but not links, mentions or emoji.

use super::table::{Page, Table};
use crate::base::text::printable;
use crate::report::Report;

/// The room for a name in a table.
const NAME_COLUMNS: usize = 80;

pub(super) fn of_report(report: &Report, is_whole: bool) -> String {
    let page = Page::new(report, is_whole);
    let findings = (1..).zip(&page.findings).map(|(number, (title, message))| {
        format!("{number}. **{}**. {}\n", sentence(title), sentence(message))
    });
    let remarks = page.remarks.iter().map(|line| sentence(line) + "\n");
    let mut parts = vec![heading(&page.heading), findings.collect(), remarks.collect()];
    parts.extend(page.tables.iter().flat_map(|it| [of_table(it), list(&it.footnotes)]));
    parts.push(list(&page.notes));
    document(parts)
}

fn of_table(of: &Table<'_>) -> String {
    let rows = of.rows.iter().zip(of.labels(|_| NAME_COLUMNS)).map(|(row, label)| {
        let name = name(row.depth, &label);
        let name = if row.cells.is_empty() { format!("**{name}**") } else { name };
        let cells = (0..of.headings.len()).map(|at| row.cells.get(at).map_or("", |cell| cell));
        [name].into_iter().chain(cells.map(cell)).collect()
    });
    table(&[&[of.title][..], &of.headings].concat(), rows)
}

/// Joins blocks that are Markdown already.
pub(super) fn document(blocks: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(blocks.into_iter().filter(|block| !block.is_empty())).join("\n")
}

pub(super) fn heading(text: &str) -> String {
    format!("### {}\n", sentence(text))
}

pub(super) fn list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {}\n", sentence(item))).collect()
}

/// The cells are Markdown already. All columns but the first are aligned to the right.
pub(super) fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = "--:|".repeat(headings.len().saturating_sub(1));
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|:--|{rule}\n{rows}", headings.join(" | "))
}

/// A table's cell with a name, indented by `depth`.
pub(super) fn name(depth: usize, name: &str) -> String {
    "&emsp;".repeat(depth) + &without_pipes(&code(name))
}

pub(super) fn cell(text: &str) -> String {
    without_pipes(&words(text))
}

/// A pipe would end the cell. Readers differ on whether one after two backslashes does.
fn without_pipes(markdown: &str) -> String {
    markdown.replace("\\|", "\\ |").replace('|', "\\|")
}

/// [`words`] for the start of a line, where a few more would begin a list or a rule.
fn sentence(text: &str) -> String {
    let text = printable(text);
    let (first, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    let after_digits = first.trim_start_matches(|c: char| c.is_ascii_digit());
    match first.starts_with(['-', '+', '=']) || matches!(after_digits, "." | ")") {
        true => format!("{} {}", code(first), words(rest)).trim_end().into(),
        false => words(&text),
    }
}

/// Text that may quote names. Each word that could be taken for markup becomes code.
fn words(text: &str) -> String {
    let is_plain = |c: char| !c.is_ascii_punctuation() || "\"%'()+,-./;=?~".contains(c);
    let text = printable(text);
    let words =
        text.split_whitespace().map(|word| match word.trim_end_matches(['.', ',', ':', ';']) {
            bare if bare.chars().all(is_plain) && !bare.to_ascii_lowercase().contains("www.") => {
                word.replace('~', "\\~")
            }
            bare => code(bare) + &word[bare.len()..],
        });
    Vec::from_iter(words).join(" ")
}

fn code(text: &str) -> String {
    let text = printable(text);
    let ticks = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let is_padded = text.is_empty() || text.starts_with(['`', ' ']) || text.ends_with(['`', ' ']);
    let space = if is_padded { " " } else { "" };
    format!("{ticks}{space}{text}{space}{ticks}")
}
