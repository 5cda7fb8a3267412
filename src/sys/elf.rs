//! Spots a library file that the loader would crash on or misreport.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The loader maps a cut file without complaint and dies of SIGBUS on touching what is missing.
pub(super) fn is_cut_short(path: &Path) -> bool {
    let check = || Some(mapped_length(&start_of(path)?)? > path.metadata().ok()?.len());
    check().unwrap_or(false)
}

/// The loader reports such a file as missing.
pub(super) fn is_foreign(path: &Path) -> bool {
    let machine = |path: &Path| {
        Some(
            *start_of(path)
                .filter(|it| it.starts_with(b"\x7fELF"))?
                .get(18..)?
                .first_chunk::<2>()?,
        )
    };
    machine(path).zip(machine(Path::new("/proc/self/exe"))).is_some_and(|(its, ours)| its != ours)
}

fn start_of(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(4096)
        .read_to_end(&mut start)
        .ok()?;
    Some(start)
}

/// How far into a little-endian ELF64 file its loadable segments reach.
pub(crate) fn mapped_length(start: &[u8]) -> Option<u64> {
    const SEGMENT_BYTES: usize = 56;
    const LOADABLE: [u8; 4] = 1u32.to_le_bytes();
    let word = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    if !start.starts_with(b"\x7fELF\x02\x01") {
        return None;
    }
    let table = start.get(usize::try_from(word(start, 32)?).ok()?..)?;
    let count = u16::from_le_bytes(*start.get(56..)?.first_chunk()?);
    table
        .chunks_exact(SEGMENT_BYTES)
        .take(count.into())
        .filter(|segment| segment.starts_with(&LOADABLE))
        .filter_map(|segment| Some(word(segment, 8)?.saturating_add(word(segment, 32)?)))
        .max()
}
