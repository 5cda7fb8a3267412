//! Reads what a shared library's file says about itself, without loading it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

const LOADABLE: u32 = 1;
const DYNAMIC: u32 = 2;
const DT_STRTAB: u64 = 5;
const DT_STRSZ: u64 = 10;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
/// Enough for the headers, for the dynamic section, and for a run path.
const PAGE: u64 = 4096;
const MAX_STRING_BYTES: u64 = 64 << 20;

struct Segment {
    kind: u32,
    offset: u64,
    address: u64,
    bytes: u64,
}

/// The loader maps a truncated file without complaint, and dies of SIGBUS on touching the rest.
pub(super) fn is_truncated(path: &Path) -> bool {
    let check = || Some(mapped_length(&read(path, 0, PAGE)?)? > path.metadata().ok()?.len());
    check().unwrap_or(false)
}

/// The loader reports a file for another architecture as missing.
pub(super) fn is_for_another_architecture(path: &Path) -> bool {
    let machine = |path: &Path| {
        read(path, 0, 20).filter(|start| start.starts_with(b"\x7fELF"))?.last_chunk::<2>().copied()
    };
    machine(path).zip(machine(Path::new("/proc/self/exe"))).is_some_and(|(its, ours)| its != ours)
}

/// How far into a file that begins with `start` its loadable segments reach.
pub(crate) fn mapped_length(start: &[u8]) -> Option<u64> {
    let loadable = segments(start)?.into_iter().filter(|segment| segment.kind == LOADABLE);
    loadable.map(|segment| segment.offset.saturating_add(segment.bytes)).max()
}

/// The names of a library's symbols, symbol versions and dependencies, and its own soname.
pub(crate) fn dynamic_strings(path: &Path) -> Vec<String> {
    let table = || {
        let (offset, bytes) = dynamic_entry(path, &[DT_STRSZ])?;
        read(path, offset, bytes.min(MAX_STRING_BYTES))
    };
    String::from_utf8_lossy(&table().unwrap_or_default()).split('\0').map(String::from).collect()
}

/// The folders in which the file has the loader look for libraries: its RPATH or RUNPATH.
pub(crate) fn run_path(path: &Path) -> Vec<PathBuf> {
    let folders = || {
        let (table, at) = dynamic_entry(path, &[DT_RUNPATH, DT_RPATH])?;
        let bytes = read(path, table.checked_add(at)?, PAGE)?;
        let list = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned();
        let origin = path.parent()?.to_str()?;
        let list = list.replace("${ORIGIN}", origin).replace("$ORIGIN", origin);
        Some(list.split(':').map(PathBuf::from).collect())
    };
    folders().unwrap_or_default()
}

/// Where the dynamic string table is in the file, and the value of the first of `tags` that is there.
fn dynamic_entry(path: &Path, tags: &[u64]) -> Option<(u64, u64)> {
    let segments = segments(&read(path, 0, PAGE)?)?;
    let dynamic = segments.iter().find(|segment| segment.kind == DYNAMIC)?;
    let entries = read(path, dynamic.offset, dynamic.bytes.min(PAGE))?;
    let value = |&tag| word(entries.chunks(16).find(|entry| word(entry, 0) == Some(tag))?, 8);
    let address = value(&DT_STRTAB)?;
    let table = segments.iter().filter(|segment| segment.kind == LOADABLE).find_map(|segment| {
        let at = address.checked_sub(segment.address).filter(|&at| at < segment.bytes)?;
        segment.offset.checked_add(at)
    })?;
    Some((table, tags.iter().find_map(value)?))
}

/// The program headers of a little-endian ELF64 file.
fn segments(start: &[u8]) -> Option<Vec<Segment>> {
    let start = Some(start).filter(|start| start.starts_with(b"\x7fELF\x02\x01"))?;
    let table = start.get(usize::try_from(word(start, 32)?).ok()?..)?;
    let count = word(start, 56)? as u16;
    let segment = |header| {
        let [kind, offset, address, bytes] = [0, 8, 16, 32].map(|at| word(header, at));
        Some(Segment { kind: kind? as u32, offset: offset?, address: address?, bytes: bytes? })
    };
    table.chunks_exact(56).take(count.into()).map(segment).collect()
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn read(path: &Path, offset: u64, limit: u64) -> Option<Vec<u8>> {
    // Opening anything else, such as a FIFO, could block.
    let mut file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset)).ok()?;
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
