//! The text of ranges and marks, cleaned so that every output of rocprofv3 can hold it.
//!
//! rocprofv3's CSV does not escape `"`, and one `'` or `;` aborts the writing of its database.

use std::cell::Cell;
use std::fmt;
use std::thread::LocalKey;

use crate::base::text;
use crate::sys::roctx::Terminated;

const MAX_BYTES: usize = 1024;

/// A thin pointer, which keeps the per-thread caches small.
pub(crate) type StaticLabel = &'static Terminated<'static>;
pub(crate) const NO_LABEL: StaticLabel = &Terminated::EMPTY;

/// By byte. In UTF-8, 0xc2 leads the control characters beyond ASCII.
const MAY_NEED_REPLACING: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = matches!(byte as u8, ..0x20 | 0x7f | b'"' | b'\'' | b';' | 0xc2);
        byte += 1;
    }
    table
};

/// A label under construction. What does not fit is left out.
pub(crate) struct Label {
    text: String,
    /// 0 once anything has been left out, so that no later piece follows the gap.
    limit: usize,
}

impl Default for Label {
    fn default() -> Self {
        Self { text: String::new(), limit: MAX_BYTES }
    }
}

impl Label {
    pub(crate) fn of(parts: &[&str]) -> Self {
        let mut label = Self::default();
        parts.iter().for_each(|part| label.push(part));
        label
    }

    /// Lends this thread's buffer, empty.
    #[inline(always)]
    pub(crate) fn with_scratch<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SCRATCH: Scratch<Label> = const { Scratch::new(None) });
        lend(&SCRATCH, |label| {
            label.clear();
            body(label)
        })
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.limit = MAX_BYTES;
    }

    #[inline]
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    #[inline]
    pub(crate) fn push(&mut self, text: &str) {
        if text.len() <= MAX_BYTES
            && !text.bytes().fold(false, |any, byte| any | MAY_NEED_REPLACING[usize::from(byte)])
        {
            self.push_clean(text);
        } else {
            self.push_replacing(text);
        }
    }

    /// For text that needs no replacing: a number, or part of another label.
    #[inline]
    pub(crate) fn push_clean(&mut self, text: &str) {
        if self.text.len() + text.len() <= self.limit {
            self.text.push_str(text);
        } else {
            self.push_cut(text);
        }
    }

    #[cold]
    fn push_cut(&mut self, text: &str) {
        let room = std::mem::take(&mut self.limit).saturating_sub(self.text.len());
        self.text.push_str(text::cut(text, room));
    }

    #[cold]
    fn push_replacing(&mut self, text: &str) {
        for c in text.chars() {
            if self.text.len() >= self.limit {
                break;
            }
            let c = match c {
                '"' | '\'' => '`',
                ';' => ',',
                c if c.is_control() => ' ',
                c => c,
            };
            self.push_clean(c.encode_utf8(&mut [0; 4]));
        }
    }

    /// Ends the label. Nothing can be added until it is cleared.
    #[inline]
    pub(crate) fn finish(&mut self) -> Terminated<'_> {
        self.limit = 0;
        Terminated::end(&mut self.text)
    }
}

pub(crate) type Scratch<T> = Cell<Option<Box<T>>>;

/// Lends a thread's buffer. A call from inside `body`, as by a field's `Debug`, gets a fresh one.
#[inline(always)]
pub(crate) fn lend<T: Default, R>(
    scratch: &'static LocalKey<Scratch<T>>,
    body: impl FnOnce(&mut T) -> R,
) -> R {
    let mut buffer = scratch.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let result = body(&mut buffer);
    let _ = scratch.try_with(|scratch| scratch.set(Some(buffer)));
    result
}

/// Never fails, even when full: some `Debug` implementations unwrap.
impl fmt::Write for Label {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_pieces_give_the_plainly_computed_label() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "ab \0\n\t\"';,\\\u{7f}\u{85}é£漢🦀".chars().collect();
        for _ in 0..500 {
            let pieces: Vec<String> = (0..random.usize(..6))
                .map(|_| {
                    let letters = &alphabet[..random.usize(1..=alphabet.len())];
                    (0..random.usize(..400)).map(|_| *random.choice(letters).unwrap()).collect()
                })
                .collect();
            let mut expected = pieces.concat().replace(['"', '\''], "`").replace(';', ",");
            expected = expected.replace(char::is_control, " ");
            while expected.len() > 1024 {
                expected.pop();
            }
            let pieces: Vec<&str> = pieces.iter().map(String::as_str).collect();
            assert_eq!(Label::of(&pieces).finish().as_str(), expected);
        }
    }
}
