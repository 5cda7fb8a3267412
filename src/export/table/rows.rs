//! A table as cells, before any form is drawn from it.

use std::collections::{BTreeMap, HashMap};

use crate::base::columns::count;
use crate::export::labels::{Subject, labels};
use crate::report::{Operation, Span};

/// Its texts are as the user's program gave them: each form must escape them.
pub(in crate::export) struct Table<'a> {
    /// The heading of the names.
    pub(in crate::export) title: &'static str,
    pub(in crate::export) headings: Vec<&'static str>,
    pub(in crate::export) rows: Vec<Row<'a>>,
    /// Sentences that belong right below the rows.
    pub(in crate::export) footnotes: Vec<String>,
}

pub(in crate::export) struct Row<'a> {
    /// How far it is indented.
    pub(in crate::export) depth: usize,
    name: Name<'a>,
    /// One for each heading, or none in a row that only heads those below it.
    pub(in crate::export) cells: Vec<String>,
}

pub(super) enum Name<'a> {
    Text(String),
    Operation(&'a Operation),
}

impl<'a> Row<'a> {
    pub(super) fn new(
        depth: usize,
        name: impl Into<Name<'a>>,
        cells: impl Into<Vec<String>>,
    ) -> Self {
        Self { depth, name: name.into(), cells: cells.into() }
    }

    fn subject(&self) -> Subject<'_> {
        match &self.name {
            Name::Text(text) => Subject::named(text),
            Name::Operation(operation) => Subject::operation(operation),
        }
    }
}

impl<'a> Table<'a> {
    pub(super) fn new(title: &'static str, headings: &[&'static str]) -> Self {
        Self { title, headings: headings.into(), rows: Vec::new(), footnotes: Vec::new() }
    }

    /// Cells that are not given are empty.
    pub(super) fn row(
        &mut self,
        depth: usize,
        name: impl Into<Name<'a>>,
        cells: impl Into<Vec<String>>,
    ) {
        let mut row = Row::new(depth, name, cells);
        row.cells.resize(self.headings.len(), String::new());
        self.rows.push(row);
    }

    /// Adds the first `limit` rows, and says how many more there are.
    pub(super) fn first(&mut self, limit: usize, mut rows: impl Iterator<Item = Row<'a>>) {
        self.rows.extend(rows.by_ref().take(limit));
        self.more(rows.count(), []);
    }

    /// Adds the first `limit` items, each below its span's path. Returns the others.
    pub(super) fn by_span<'i, 's, T>(
        &mut self,
        limit: usize,
        items: &'i [(&'s Span, T)],
        mut add: impl FnMut(&mut Self, &'s Span, &T),
    ) -> &'i [(&'s Span, T)] {
        let (top, rest) = items.split_at(limit.min(items.len()));
        // Each span once, in the order of its first item.
        let mut first_places = HashMap::new();
        for (place, &(span, _)) in top.iter().enumerate() {
            first_places.entry(std::ptr::from_ref(span)).or_insert(place);
        }
        let mut top = Vec::from_iter(top);
        top.sort_by_key(|(span, _)| first_places[&std::ptr::from_ref(*span)]);
        for of_span in top.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
            self.rows.push(Row::new(0, of_span[0].0.full_name(), []));
            of_span.iter().for_each(|(span, item)| add(self, span, item));
        }
        rest
    }

    /// Stands for the rows that were left out, if any were.
    pub(super) fn more(&mut self, left_out: usize, cells: impl Into<Vec<String>>) {
        if left_out > 0 {
            self.row(0, format!("({} more)", count(left_out as u64)), cells);
        }
    }

    pub(super) fn remove_column(&mut self, heading: &str) {
        if let Some(place) = self.headings.iter().position(|it| *it == heading) {
            self.headings.remove(place);
            for row in self.rows.iter_mut().filter(|row| place < row.cells.len()) {
                row.cells.remove(place);
            }
        }
    }

    /// Removes those of these columns that have no figure in any row.
    pub(super) fn remove_if_empty(&mut self, headings: &[&str]) {
        for heading in headings {
            let place = self.headings.iter().position(|it| it == heading);
            let mut cells = self.rows.iter().filter_map(|row| row.cells.get(place?));
            if cells.all(|cell| matches!(&**cell, "" | "-")) {
                self.remove_column(heading);
            }
        }
    }

    /// Each row's name, in the columns that `room` gives its depth. Different names stay different.
    /// The name of a row without cells is whole.
    pub(in crate::export) fn labels(&self, room: impl Fn(usize) -> usize) -> Vec<String> {
        let mut by_depth = BTreeMap::<_, Vec<_>>::new();
        for row in self.rows.iter().filter(|row| !row.cells.is_empty()) {
            by_depth.entry(row.depth).or_default().push(row.subject());
        }
        let trim = |label: &str| label.trim().to_owned();
        let labels: BTreeMap<_, _> = (by_depth.into_iter())
            .map(|(depth, subjects)| (depth, labels(subjects, room(depth), trim)))
            .collect();
        let label = |row: &Row<'_>| match row.cells[..] {
            [] => row.subject().name().to_owned(),
            _ => labels[&row.depth][&row.subject()].clone(),
        };
        self.rows.iter().map(label).collect()
    }
}

impl From<String> for Name<'_> {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Name<'_> {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a Operation> for Name<'a> {
    fn from(operation: &'a Operation) -> Self {
        Self::Operation(operation)
    }
}
