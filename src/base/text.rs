//! Text that comes from outside the crate: decoding, demangling and making it safe to print.

use std::borrow::Cow;

/// A file's bytes as text: UTF-8, or the encoding that its byte order mark names.
///
/// The mark is removed, and bytes that are not valid become U+FFFD.
#[cfg(any(feature = "json", feature = "thread-trace"))]
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// [`decode`] for a file that is read piece by piece.
#[cfg(feature = "rocprof")]
pub(crate) fn decoding(bytes: impl std::io::Read) -> impl std::io::Read {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true).build(bytes)
}

/// Replaces whatever could move the cursor, start an escape sequence or reorder a line.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(is_display_control) {
        Cow::Owned(text.replace(is_display_control, " "))
    } else {
        Cow::Borrowed(text)
    }
}

fn is_display_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The longest start of `text` that fits `max_bytes` and ends on a character boundary.
pub(crate) fn cut(text: &str, max_bytes: usize) -> &str {
    let mut starts = (0..=max_bytes.min(text.len())).rev();
    starts.find_map(|end| text.get(..end)).unwrap_or_default()
}

/// A kernel's name from its symbol: demangled, and without the `.kd` that marks its descriptor.
pub(crate) fn kernel_name(symbol: &str) -> String {
    let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
    // Without the check for `_Z`, a kernel named `f` or `i` would become `float` or `int`.
    #[cfg(any(feature = "enable", feature = "rocprof"))]
    if symbol.starts_with("_Z")
        && let Ok(Ok(name)) = cpp_demangle::Symbol::new(symbol).map(|parsed| parsed.demangle())
    {
        return name;
    }
    symbol.into()
}
