//! Text that comes from outside the crate: decoding, demangling and making it safe to print.

use std::borrow::Cow;

/// A file's bytes as text: UTF-8, or the encoding that its byte order mark names.
///
/// The mark is removed, and bytes that are not valid become U+FFFD.
#[cfg(any(feature = "json", feature = "thread-trace"))]
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Replaces whatever could move the cursor, start an escape sequence or reorder a line.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(steers_display) {
        Cow::Owned(text.replace(steers_display, " "))
    } else {
        Cow::Borrowed(text)
    }
}

fn steers_display(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The longest start of `text` that fits `most_bytes` and ends on a character boundary.
pub(crate) fn cut(text: &str, most_bytes: usize) -> &str {
    let mut starts = (0..=most_bytes.min(text.len())).rev();
    starts.find_map(|end| text.get(..end)).unwrap_or_default()
}

/// The readable form of a mangled C++ symbol.
#[cfg(feature = "enable")]
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    // Without this check a kernel named `f` or `i` would be read as the type `float` or `int`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}

/// A build without `enable` reads no symbols.
#[cfg(not(feature = "enable"))]
pub(crate) fn demangle(_: &str) -> Option<String> {
    None
}
