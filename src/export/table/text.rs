//! The report as text.

use std::fmt;

use super::page::{MESSAGE_INDENT, Page};
use super::rows::Table;
use crate::base::columns::{Columns, WIDTH, cut_middle, wrap};
use crate::base::text::printable;
use crate::report::Report;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = Page::new(self, f.alternate());
        let fitted = |line: &str| cut_middle(&printable(line), WIDTH);
        f.write_str(&fitted(&page.heading))?;
        if !page.findings.is_empty() {
            writeln!(f)?;
        }
        for (number, (title, message)) in (1..).zip(&page.findings) {
            write!(f, "\n{}", fitted(&format!("{number}. {title}")))?;
            for line in wrap(message, WIDTH - MESSAGE_INDENT) {
                write!(f, "\n{:MESSAGE_INDENT$}{line}", "")?;
            }
        }
        page.remarks.iter().try_for_each(|line| write!(f, "\n{}", fitted(line)))?;
        page.tables.iter().try_for_each(|table| write!(f, "\n{}", columns(table)))?;
        if !page.notes.is_empty() {
            writeln!(f)?;
        }
        let mut notes = page.notes.iter().flat_map(|note| wrap(note, WIDTH));
        notes.try_for_each(|line| write!(f, "\n{line}"))
    }
}

/// The room for a label is known only once all cells are there.
fn columns(table: &Table<'_>) -> Columns {
    let with_labels = |labels: &[String]| {
        let mut columns = Columns::new(table.title, table.headings.iter().copied());
        for (row, label) in table.rows.iter().zip(labels) {
            match row.cells[..] {
                [] => columns.line(label),
                _ => columns.row(row.depth, label, row.cells.clone()),
            }
        }
        columns
    };
    let unnamed = with_labels(&vec![String::new(); table.rows.len()]);
    let mut columns = with_labels(&table.labels(|depth| unnamed.room(depth)));
    table.footnotes.iter().flat_map(|note| wrap(note, WIDTH)).for_each(|line| columns.line(&line));
    columns
}
