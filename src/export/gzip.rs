//! Compression, for the endings that ask for it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

/// One gzip member. Members that follow each other in a file read as one text.
#[cfg(feature = "json")]
pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to memory cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

/// Without the feature, no known ending is a compressed one.
#[cfg(not(feature = "json"))]
pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    bytes.into()
}

/// Keeps a compressed file complete while it grows: each piece replaces the ending, and brings a
/// new one in the same write.
pub(super) struct GrowingFile {
    ending: fn() -> Vec<u8>,
    /// Where the ending starts.
    content_bytes: u64,
}

impl GrowingFile {
    pub(super) fn new(ending: fn() -> Vec<u8>) -> Self {
        Self { ending, content_bytes: 0 }
    }

    /// The last text must have an ending of its own.
    pub(super) fn append(&mut self, file: &mut File, text: &[u8], is_last: bool) -> io::Result<()> {
        let (content, ending) = (compress(text), compress(&(self.ending)()));
        let piece = [&content[..], if is_last { &[] } else { &ending }].concat();
        if let Err(error) = self.replace_ending(file, &piece) {
            // On a full disk, what was written before stays readable.
            let _ = self.replace_ending(file, &ending);
            return Err(error);
        }
        self.content_bytes += content.len() as u64;
        Ok(())
    }

    fn replace_ending(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        file.seek(SeekFrom::Start(self.content_bytes))?;
        file.write_all(bytes)?;
        file.set_len(self.content_bytes + bytes.len() as u64)
    }
}
