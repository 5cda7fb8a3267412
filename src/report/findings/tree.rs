//! A report's `spans` and `host_spans` as one tree.

use std::collections::HashMap;
use std::ops::Range;

use crate::report::model::{Report, Span, add};

/// Each span is followed by those inside it: first those with GPU work, heaviest first.
pub(crate) struct SpanTree<'a> {
    pub(crate) spans: Vec<&'a Span>,
    parents: Vec<Option<usize>>,
    /// For each span, the place after the last span inside it.
    ends: Vec<usize>,
}

impl<'a> SpanTree<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let all = Vec::from_iter(report.spans.iter().chain(&report.host_spans));
        let places: HashMap<_, _> = all.iter().map(|span| &span.path[..]).zip(0..).collect();
        // Both lists are taken from their ends, so the last spans go in first.
        let (mut children, mut to_visit) = (vec![Vec::new(); all.len()], Vec::new());
        for (place, span) in all.iter().enumerate().rev() {
            match span.path.split_last().and_then(|(_, parent)| places.get(parent)) {
                Some::<&usize>(&parent) => children[parent].push(place),
                None => to_visit.push((place, None)),
            }
        }
        let (mut spans, mut parents) = (Vec::new(), Vec::new());
        while let Some((place, parent)) = to_visit.pop() {
            to_visit.extend(children[place].iter().map(|&child| (child, Some(spans.len()))));
            spans.push(all[place]);
            parents.push(parent);
        }
        let mut ends = Vec::from_iter(1..=spans.len());
        for (place, parent) in parents.iter().enumerate().rev() {
            if let &Some(parent) = parent {
                ends[parent] = ends[parent].max(ends[place]);
            }
        }
        Self { spans, parents, ends }
    }

    pub(crate) fn places(&self) -> Range<usize> {
        0..self.spans.len()
    }

    /// The span and those around it, innermost first.
    pub(crate) fn outwards(&self, place: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(place), |&inner| self.parents[inner])
    }

    /// The span and all those inside it.
    pub(crate) fn within(&self, place: usize) -> Range<usize> {
        place..self.ends[place]
    }

    pub(crate) fn children(&self, place: usize) -> impl Iterator<Item = usize> {
        let next = |&child: &usize| self.ends.get(child).copied();
        let end = self.ends[place];
        std::iter::successors(Some(place + 1), next).take_while(move |&child| child < end)
    }

    /// For each span, the sum of `own` over it and those inside it.
    pub(crate) fn sums(&self, own: impl Fn(usize) -> u64) -> Vec<u64> {
        let mut sums = Vec::from_iter(self.places().map(own));
        for (place, parent) in self.parents.iter().enumerate().rev() {
            if let &Some(parent) = parent {
                let inner = sums[place];
                add(&mut sums[parent], inner);
            }
        }
        sums
    }

    /// The part of a figure that is not of the spans inside.
    pub(crate) fn own(&self, place: usize, figure: impl Fn(usize) -> u64) -> u64 {
        self.children(place).map(&figure).fold(figure(place), u64::saturating_sub)
    }
}
