//! One raw trace and its header.

use std::fmt;
use std::path::{Path, PathBuf};

use super::file;
use crate::base::Error;
use crate::sys::decoder::layout::PaddedTrace;

const HEADER_BYTES: usize = 8;
/// The GPU writes a trace in whole blocks of this size.
const BLOCK_BYTES: usize = 32;

/// The raw trace of one shader engine: the content of one `.att` file.
///
/// ```
/// use tracing_roctx::thread_trace::Trace;
///
/// let error = Trace::new(b"{\"not\": \"a trace\"}".to_vec()).unwrap_err();
/// assert!(error.is_invalid());
/// ```
#[derive(Clone, Debug)]
pub struct Trace {
    pub(super) bytes: PaddedTrace,
    header: Header,
    path: Option<PathBuf>,
}

/// What a trace's first bytes say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// 9 for gfx9 (Instinct), 10 to 12 for gfx10 to gfx12. `None` for a newer format.
    pub generation: Option<u32>,
    /// The shader engine. Read on gfx9 only.
    pub shader_engine: Option<u32>,
    /// The compute unit whose instructions were traced. Read on gfx9 only.
    pub compute_unit: Option<u8>,
    /// A bit for each of its SIMDs that was traced. Read on gfx9 only.
    pub simd_mask: Option<u8>,
}

impl Trace {
    /// Takes the bytes of one whole trace.
    ///
    /// # Errors
    /// If they do not start as a trace does, or are more than [`MAX_BYTES`](super::MAX_BYTES).
    pub fn new(bytes: Vec<u8>) -> Result<Self, Error> {
        file::check_size(bytes.len() as u64)?;
        Ok(Self { header: Header::parse(&bytes)?, bytes: PaddedTrace::new(bytes), path: None })
    }

    /// Reads an `.att` file. Errors and problems with this trace then name the file.
    ///
    /// # Errors
    /// As for [`new`](Self::new), or if the file cannot be read.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Ok(Self { path: Some(path.to_owned()), ..file::read(path, Self::new)? })
    }

    /// What the trace's first bytes say.
    pub fn header(&self) -> Header {
        self.header
    }

    /// Whether the trace ends inside a block, which an intact one never does.
    pub(super) fn is_cut(&self) -> bool {
        // On gfx9 the profiler writes the header, in front of the GPU's blocks.
        let rest = if self.header.generation == Some(9) { HEADER_BYTES } else { 0 };
        self.bytes.len() % BLOCK_BYTES != rest
    }

    /// What messages call this trace.
    pub(super) fn name(&self) -> impl fmt::Display {
        self.path.as_deref().unwrap_or(Path::new("trace")).display()
    }
}

impl Header {
    fn parse(bytes: &[u8]) -> Result<Self, Error> {
        const MAGIC: u8 = 0x11;
        let word = match bytes.split_first_chunk::<HEADER_BYTES>() {
            Some((header, [_, ..])) => u64::from_le_bytes(*header),
            _ if bytes.is_empty() => return Err(Error::invalid("empty, so not a thread trace")),
            _ => return Err(Error::invalid("too short to be a thread trace")),
        };
        let bits = |first: u32, count: u32| (word >> first & ((1 << count) - 1)) as u8;
        let of_generation = |generation| Ok(Self { generation, ..Self::default() });
        match (bits(0, 7), bits(7, 6)) {
            (0 | MAGIC, 0) if (4..=6).contains(&bits(13, 3)) => Ok(Self {
                generation: Some(9),
                shader_engine: Some(bits(26, 6).into()),
                compute_unit: Some(bits(20, 5)),
                simd_mask: Some(bits(16, 4)),
            }),
            (MAGIC, 1 | 2) => of_generation(Some(10)),
            (MAGIC, 3) => of_generation(Some(11)),
            (MAGIC, 4 | 5) => of_generation(Some(12)),
            // A format that is newer than this crate is left to the decoder to judge.
            (MAGIC, 6..) => of_generation(None),
            _ => Err(Error::invalid(format!(
                "not a thread trace: it starts with \"{}\", which is no GPU's header",
                word.to_le_bytes().escape_ascii()
            ))),
        }
    }
}
