//! Reads input files, within a limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::Error;
use crate::sys::decoder::Padded;

/// The size of the largest file that is read: 4 GiB, twice rocprofv3's largest buffer.
pub const MOST_BYTES: u64 = 4 << 30;

pub(super) fn check_size(bytes: u64) -> Result<(), Error> {
    if bytes > MOST_BYTES {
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
    // With room for a trace's padding, so that it need not be moved.
    let room = usize::try_from(metadata.len() + Padded::SPARE as u64).unwrap_or(usize::MAX);
    bytes.try_reserve_exact(room).map_err(|error| Error::failed(error.to_string()))?;
    File::open(path)
        .map_err(failed)?
        .take(metadata.len())
        .read_to_end(&mut bytes)
        .map_err(failed)?;
    Ok(bytes)
}
