//! Markdown as GitHub reads it, in which users' names stay text.
//!
//! Names go in code spans. A backslash would stop markup, but not links, mentions or emoji.

use crate::base::text::printable;
use crate::report::Report;

pub(super) fn of_report(report: &Report, is_whole: bool) -> String {
    let table = if is_whole { format!("{report:#}") } else { report.to_string() };
    let fence = backticks_around(&table) + "``";
    format!("{fence}text\n{table}\n{fence}\n")
}

/// A name, for a table's cell.
pub(super) fn name(name: &str) -> String {
    // Readers differ on whether a pipe after two backslashes ends the cell.
    code(&name.replace("\\|", "\\ |")).replace('|', "\\|")
}

/// A sentence that may quote names. Each word that could be taken for markup becomes code.
pub(super) fn sentence(text: &str) -> String {
    let text = printable(text);
    let words = text.split_whitespace().enumerate().map(|(place, word)| {
        let bare = word.trim_end_matches(['.', ',', ':', ';']);
        let is_plain = |c: char| !c.is_ascii_punctuation() || "\"%'()+,-./;=?".contains(c);
        // At the start of a line, these begin a list or a rule.
        let is_marker = place == 0
            && (word.starts_with(['-', '+', '='])
                || word
                    .trim_start_matches(|c: char| c.is_ascii_digit())
                    .trim_matches(['.', ')'])
                    .is_empty()
                    && word.ends_with(['.', ')']));
        match bare {
            _ if is_marker => code(word),
            _ if bare.chars().all(is_plain) && !bare.to_ascii_lowercase().contains("www.") => {
                word.into()
            }
            _ => code(bare) + &word[bare.len()..],
        }
    });
    Vec::from_iter(words).join(" ")
}

/// A figure or a word of ours, with its marks.
pub(super) fn figure(text: &str) -> String {
    text.replace('~', "\\~")
}

/// The cells are Markdown already. All columns but the first are aligned to the right.
pub(super) fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = "--:|".repeat(headings.len().saturating_sub(1));
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|:--|{rule}\n{rows}", headings.join(" | "))
}

fn code(text: &str) -> String {
    let text = printable(text);
    let ticks = backticks_around(&text);
    let is_padded = text.is_empty() || text.starts_with(['`', ' ']) || text.ends_with(['`', ' ']);
    let space = if is_padded { " " } else { "" };
    format!("{ticks}{space}{text}{space}{ticks}")
}

/// More backticks than the text has in a row.
fn backticks_around(text: &str) -> String {
    "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1)
}
