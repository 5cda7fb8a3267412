//! Adds a global symbol to the running process.
//!
//! A Rust executable exports none of its symbols, and a library crate cannot change how it is
//! linked. So the symbol comes from a shared library without code, which is made in memory.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::PathBuf;

/// Makes a library in which `name` has the value `address`, and returns the path to load it by.
pub(super) fn library_with(name: &CStr, address: u64) -> io::Result<PathBuf> {
    // The process id is spelled out, as a debugger would take `self` for its own.
    let folder = std::fs::canonicalize("/proc/self/fd")?;
    // SAFETY: `name` is terminated. The call's wrapper is missing from old glibc.
    let fd = unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nobody else's.
    let mut file = unsafe { File::from_raw_fd(fd as _) };
    file.write_all(&image(name, address))?;
    // It stays open: the loader would take the next file with this path for this library.
    Ok(folder.join(file.into_raw_fd().to_string()))
}

/// A little-endian ELF64 shared object with one absolute symbol.
fn image(name: &CStr, address: u64) -> Vec<u8> {
    const DYNAMIC: u64 = 232;
    const SYMBOLS: u64 = 328;
    const HASH: u64 = 376;
    const STRINGS: u64 = 400;
    const READ_WRITE: u64 = 6 << 32;
    let machine = match std::env::consts::ARCH {
        "aarch64" => libc::EM_AARCH64,
        "powerpc64" => libc::EM_PPC64,
        _ => libc::EM_X86_64,
    };
    let string_bytes = name.count_bytes() as u64 + 2;
    let total = STRINGS + string_bytes;
    #[rustfmt::skip]
    let words: [u64; STRINGS as usize / 8] = [
        // The file's header: a shared object with three program headers at 64, and no sections.
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, 3 | u64::from(machine) << 16 | 1 << 32,
        0, 64, 0, 64 << 32 | 56 << 48, 3,
        // PT_LOAD and PT_DYNAMIC. Without PT_GNU_STACK, the loader makes stacks executable.
        1 | READ_WRITE, 0, 0, 0, total, total, 1 << 16,
        2 | READ_WRITE, DYNAMIC, DYNAMIC, DYNAMIC, SYMBOLS - DYNAMIC, SYMBOLS - DYNAMIC, 8,
        0x6474_e551 | READ_WRITE, 0, 0, 0, 0, 0, 0,
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
        4, HASH, 5, STRINGS, 6, SYMBOLS, 10, string_bytes, 11, 24, 0, 0,
        // The null symbol, and a global function whose name is at 1, in SHN_ABS.
        0, 0, 0, 1 | 0x12 << 32 | 0xfff1 << 48, address, 0,
        // A hash table of one bucket and two chains. The bucket holds symbol 1.
        1 | 2 << 32, 1, 0,
    ];
    [words.map(u64::to_le_bytes).as_flattened(), b"\0", name.to_bytes_with_nul()].concat()
}
