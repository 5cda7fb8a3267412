//! Gives each of a set of names a short label of its own.
//!
//! Library kernels have names of hundreds of characters that differ in a word or two. So a label
//! keeps the start of its name, and the words at which that name parts from the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::names::{bare, shorten};
use crate::base::columns::{cut_middle, start_of, width};
use crate::base::text::{cut, printable};
use crate::record::OperationKind;
use crate::report::Operation;

/// How many of the places at which a name parts from others are tried for its label.
const MAX_DIFFERENCES: usize = 12;

/// The longest word of a label. A mangled name is one long word.
const MAX_WORD_CHARS: usize = 22;

/// How much is shown before a difference inside a longer word, or after one between words.
const CONTEXT_CHARS: usize = 6;

/// What one label stands for: a span, a device or an operation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Subject<'a> {
    name: &'a str,
    kind: Option<OperationKind>,
    code_id: Option<u64>,
}

impl<'a> Subject<'a> {
    pub(super) fn named(name: &'a str) -> Self {
        Self { name, kind: None, code_id: None }
    }

    pub(super) fn operation(operation: &'a Operation) -> Self {
        Self { name: &operation.name, kind: Some(operation.kind), code_id: operation.code_id }
    }

    pub(super) fn name(self) -> &'a str {
        self.name
    }

    /// What tells it from the other subjects of the same name.
    fn tag(self, has_namesakes: bool) -> String {
        match (self.kind, self.code_id) {
            _ if !has_namesakes => String::new(),
            (_, Some(code_id)) => format!(" [{:06x}]", code_id >> 40),
            (Some(kind), None) => format!(" [{}]", kind.as_str()),
            (None, None) => String::new(),
        }
    }
}

/// A label of at most `columns` for each subject, no two alike once `escape` has been applied.
pub(super) fn labels<'a>(
    subjects: impl IntoIterator<Item = Subject<'a>>,
    columns: usize,
    escape: fn(&str) -> String,
) -> HashMap<Subject<'a>, String> {
    let subjects = Vec::from_iter(BTreeSet::from_iter(subjects));
    let by_name = subjects.chunk_by(|a, b| a.name == b.name);
    let mut names: Vec<_> = by_name.map(|group| (Text::new(group[0].name), group)).collect();
    names.sort_by(|a, b| a.0.both.cmp(&b.0.both));
    let differences = differences(&Vec::from_iter(names.iter().map(|(text, _)| &*text.both)));

    let (mut labels, mut taken, mut number) = (HashMap::new(), HashSet::new(), 1);
    for ((text, group), differences) in names.iter().zip(differences) {
        for subject in *group {
            let tag = subject.tag(group.len() > 1);
            let wanted = text.label(&differences, columns.saturating_sub(tag.len()).max(1)) + &tag;
            let mut label = escape(&wanted);
            // Spaces around a label cannot be seen.
            while !taken.insert(label.trim().to_owned()) {
                number += 1;
                let tag = format!(" #{number}");
                let start = cut_middle(wanted.trim_end(), columns.saturating_sub(tag.len()));
                label = escape(&(start + &tag));
            }
            labels.insert(*subject, label);
        }
    }
    labels
}

/// For each of the sorted texts, the offsets at which it parts from others, the last one first.
fn differences(texts: &[&str]) -> Vec<Vec<usize>> {
    let shared = |a: &str, b: &str| a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let lengths: Vec<_> = texts.windows(2).map(|pair| shared(pair[0], pair[1])).collect();
    let mut found = vec![Vec::new(); texts.len()];
    // Two sorted texts share as much as the least alike neighbours between them. So a text parts
    // from all those on one side at the running minima of `lengths`, which a stack holds.
    let mut sweep = |steps: &mut dyn Iterator<Item = (usize, &usize)>| {
        let mut minima = Vec::new();
        for (text, &length) in steps {
            minima.truncate(minima.partition_point(|&earlier| earlier < length));
            minima.push(length);
            found[text].extend(minima.iter().rev().take(MAX_DIFFERENCES));
        }
    };
    sweep(&mut (1..).zip(&lengths));
    sweep(&mut lengths.iter().enumerate().rev());
    found.iter_mut().for_each(|offsets: &mut Vec<usize>| offsets.sort_by(|a, b| b.cmp(a)));
    found
}

/// A name in the form in which it is compared.
struct Text {
    /// The bare name, a line break and the whole name. Namespaces and parameters thus count only
    /// where nothing else differs.
    both: String,
    bare_len: usize,
}

impl Text {
    fn new(name: &str) -> Self {
        let name = printable(name);
        let bare = bare(&name);
        Self { bare_len: bare.len(), both: format!("{bare}\n{name}") }
    }

    fn label(&self, differences: &[usize], columns: usize) -> String {
        let (bare, whole) = (&self.both[..self.bare_len], &self.both[self.bare_len + 1..]);
        let last = differences.first().copied().unwrap_or(0);
        // `shorten` keeps the bare name if that fits, and otherwise at least its start.
        let kept = if width(bare) <= columns { bare } else { start_of(bare, columns / 3) };
        if width(whole) <= columns || last <= kept.len() {
            return shorten(whole, columns);
        }

        // The last difference parts it from its closest neighbours, so it has the first claim.
        let mut spare = columns - columns / 3 - 1;
        let mut words: Vec<Range<usize>> = Vec::new();
        for word in differences.iter().map(|&offset| self.word_at(offset)) {
            if words.last().is_some_and(|next| next.start <= word.start) {
                continue;
            }
            // A word that nearly touches the next is joined to it, and needs no ellipsis.
            let is_joined = |next: &&Range<usize>| {
                next.start <= word.end + 2 && !self.both[word.start..next.end].contains('\n')
            };
            let next = words.last().filter(is_joined).cloned();
            let added = next.as_ref().map_or(word.clone(), |next| word.start..next.start);
            let cost = width(&self.both[added]) + usize::from(next.is_none());
            if cost <= spare {
                spare -= cost;
                words.truncate(words.len() - usize::from(next.is_some()));
                words.push(word.start..next.map_or(word.end, |next| next.end));
            }
        }

        // The start takes the remaining room, and with it the words that it reaches.
        let mut start_columns = columns / 3 + spare;
        while let Some(word) = words.last().filter(|word| word.end <= self.bare_len) {
            let joined = start_columns + width(&self.both[word.clone()]) + 1;
            if start_of(bare, joined).len() < word.end {
                break;
            }
            start_columns = joined;
            words.pop();
        }
        let mut label = start_of(bare, start_columns).to_owned();
        let is_cut = words.first().map_or(label.len(), |word| word.end) != self.bare_len;
        words.iter().rev().for_each(|word| label.extend(["…", &self.both[word.clone()]]));
        label + if is_cut { "…" } else { "" }
    }

    /// The word around the character at `offset`.
    fn word_at(&self, offset: usize) -> Range<usize> {
        // In a C++ name `_` is part of a word. In a generated one, it separates parameters.
        let is_cpp = self.both[..self.bare_len].contains('<');
        let in_word = |c: &char| c.is_alphanumeric() || *c == '#' || *c == '_' && is_cpp;
        let (before, after) = self.both.split_at(cut(&self.both, offset).len());
        let back = match before.chars().rev().take(MAX_WORD_CHARS).take_while(in_word).count() {
            long if long > MAX_WORD_CHARS - CONTEXT_CHARS => CONTEXT_CHARS,
            short => short,
        };
        let on = match after.chars().take(MAX_WORD_CHARS - back).take_while(in_word).count() {
            0 if back == 0 => after.chars().take(CONTEXT_CHARS).take_while(|c| *c != '\n').count(),
            on => on,
        };
        let back: usize = before.chars().rev().take(back).map(char::len_utf8).sum();
        let on: usize = after.chars().take(on).map(char::len_utf8).sum();
        before.len() - back..before.len() + on
    }
}

/// Any names must get different labels that fit. The first byte is the width, and names are lines.
#[cfg(any(fuzzing, test))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "public under cargo-fuzz"))]
#[doc(hidden)]
pub fn fuzz_kernel_name(data: &[u8]) {
    let Some((&columns, names)) = data.split_first() else { return };
    let (columns, names) = (usize::from(columns).max(1), String::from_utf8_lossy(names));
    assert!(width(&shorten(&names, columns)) <= columns, "{names}");
    // A label needs room for its number.
    let columns = columns.max(12);
    let labels = labels(names.lines().map(Subject::named), columns, str::to_owned);
    assert!(labels.values().all(|label| width(label) <= columns), "{:?}", labels.values());
    assert_eq!(HashSet::<&String>::from_iter(labels.values()).len(), labels.len());
}
