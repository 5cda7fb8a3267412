//! Compression, for the endings that ask for it.

/// One gzip member. Members that follow each other in a file read as one text.
#[cfg(feature = "json")]
pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    use std::io::Write;

    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to memory cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

/// Without the feature, no known ending is a compressed one.
#[cfg(not(feature = "json"))]
pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    bytes.into()
}
