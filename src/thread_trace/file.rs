//! Reads a whole input file, up to a size limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::Error;
use crate::sys::decoder::layout::PaddedTrace;

/// The size of the largest file that is read: 4 GiB, twice rocprofv3's largest buffer.
pub const MAX_BYTES: u64 = 4 << 30;

/// Another name for [`MAX_BYTES`].
pub const MOST_BYTES: u64 = MAX_BYTES;

pub(super) fn check_size(bytes: u64) -> Result<(), Error> {
    if bytes > MAX_BYTES {
        return Err(Error::invalid(format!("{bytes} bytes is over the limit of 4 GiB")));
    }
    Ok(())
}

/// Passes the file's content to `parse`. Every error names the file.
pub(super) fn read<T>(
    path: &Path,
    parse: impl FnOnce(Vec<u8>) -> Result<T, Error>,
) -> Result<T, Error> {
    content(path).and_then(parse).map_err(|error| error.about(path.display()))
}

fn content(path: &Path) -> Result<Vec<u8>, Error> {
    let failed = |error: std::io::Error| Error::failed(error.to_string());
    let metadata = path.metadata().map_err(failed)?;
    // Opening a pipe would wait for a writer.
    if !metadata.is_file() {
        return Err(Error::invalid("not a regular file"));
    }
    check_size(metadata.len())?;
    let mut bytes = Vec::new();
    // Room for a trace's padding is reserved now, so that adding it does not copy the trace.
    let room = usize::try_from(metadata.len() + PaddedTrace::PADDING as u64).unwrap_or(usize::MAX);
    bytes.try_reserve_exact(room).map_err(|error| Error::failed(error.to_string()))?;
    let mut file = File::open(path).map_err(failed)?.take(metadata.len());
    file.read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}
