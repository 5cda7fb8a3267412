//! Entry points for cargo-fuzz to the parsers of settings and library files.

use crate::capture::Capture;
use crate::roctx::label::Label;

/// Reads a capture setting.
pub fn fuzz_capture(data: &[u8]) {
    if let Err(error) = String::from_utf8_lossy(data).parse::<Capture>() {
        assert!(error.is_invalid() && !error.to_string().contains(char::is_control));
    }
}

/// Reads a `TRACING_ROCTX_FILTER`.
pub fn fuzz_filter(data: &[u8]) {
    if let Ok(filter) = crate::roctx_layer::parse_filter(&String::from_utf8_lossy(data)) {
        std::hint::black_box(filter.would_enable("app", &tracing::Level::INFO));
    }
}

/// Cleans a label, given in pieces.
pub fn fuzz_label(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let mut label = Label::of(&text.split('|').collect::<Vec<_>>());
    let label = label.finish().as_str();
    assert!(label.len() <= 1024 && !label.contains(|c: char| c.is_control() || "'\";".contains(c)));
}

/// Reads the start of a library file.
pub fn fuzz_library_header(data: &[u8]) {
    std::hint::black_box(crate::sys::elf::mapped_length(data));
}

/// Demangles a kernel's symbol.
pub fn fuzz_symbol(data: &[u8]) {
    let symbol = format!("_Z{}", String::from_utf8_lossy(data));
    std::hint::black_box(crate::base::text::kernel_name(&symbol));
}
