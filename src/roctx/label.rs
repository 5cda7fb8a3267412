//! Text that survives every output of rocprofv3.
//!
//! Its CSV does not escape `"`, and one `'` or `;` aborts the writing of its database.

use std::cell::Cell;
use std::fmt;

use crate::sys::roctx::Terminated;
use crate::text;

const MOST_BYTES: usize = 1024;

/// Bytes that may need replacing. 0xc2 leads the control characters beyond ASCII.
const SUSPECT: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = matches!(byte as u8, ..0x20 | 0x7f | b'"' | b'\'' | b';' | 0xc2);
        byte += 1;
    }
    table
};

/// A label under construction. What does not fit is left out.
#[derive(Default)]
pub(crate) struct Label {
    text: String,
    is_full: bool,
}

impl Label {
    pub(crate) const fn new() -> Self {
        Self { text: String::new(), is_full: false }
    }

    pub(crate) fn of(parts: &[&str]) -> Self {
        let mut label = Self::new();
        parts.iter().for_each(|part| label.push(part));
        label
    }

    /// Lends this thread's empty buffer. A call from inside `body` gets a fresh one.
    #[inline]
    pub(crate) fn with_scratch<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SCRATCH: Cell<Option<Box<Label>>> = const { Cell::new(None) });
        let mut label = SCRATCH.try_with(Cell::take).ok().flatten().unwrap_or_default();
        label.clear();
        let result = body(&mut label);
        let _ = SCRATCH.try_with(|scratch| scratch.set(Some(label)));
        result
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.is_full = false;
    }

    #[inline]
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    #[inline]
    pub(crate) fn push(&mut self, text: &str) {
        if text.len() <= MOST_BYTES && !text.bytes().any(|byte| SUSPECT[usize::from(byte)]) {
            self.push_clean(text);
        } else {
            self.push_replacing(text);
        }
    }

    /// For text that needs no replacing: a number, or part of another label.
    #[inline]
    pub(crate) fn push_clean(&mut self, text: &str) {
        if !self.is_full && self.text.len() + text.len() <= MOST_BYTES {
            self.text.push_str(text);
        } else {
            self.fill_up(text);
        }
    }

    #[inline]
    pub(crate) fn push_separator(&mut self, separator: u8) {
        if !self.is_full && self.text.len() < MOST_BYTES {
            self.text.push(char::from(separator & 0x7f));
        }
    }

    #[cold]
    fn fill_up(&mut self, text: &str) {
        if !self.is_full {
            self.text.push_str(text::cut(text, MOST_BYTES - self.text.len()));
            self.is_full = true;
        }
    }

    fn push_replacing(&mut self, text: &str) {
        for c in text.chars() {
            if self.is_full {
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
        self.is_full = true;
        self.text.push('\0');
        Terminated::new(&self.text)
    }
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
