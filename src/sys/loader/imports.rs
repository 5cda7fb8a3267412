//! Redirects one library's calls to a function of another, by its global offset table.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use libc::{Elf64_Sym, dl_phdr_info};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: u64,
    /// The symbol's index is the upper half.
    info: u64,
    addend: i64,
}

/// # Safety
/// `info` must be the loader's, and `replacement` a function that can stand in for `name`.
pub(super) unsafe fn redirect(info: &dl_phdr_info, name: &CStr, replacement: usize) {
    // SAFETY: the caller vouches for both.
    unsafe { slots(info, name).into_iter().flatten().for_each(|it| store(info, it, replacement)) };
}

/// The addresses of the library's segments of one kind.
///
/// # Safety
/// `info` must be the loader's.
unsafe fn segments(info: &dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the loader lists the library's program headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    headers.iter().filter(move |it| it.p_type == kind).map(|it| {
        let start = (info.dlpi_addr + it.p_vaddr) as usize;
        start..start + it.p_memsz as usize
    })
}

/// Where the library keeps the address of `name`.
///
/// # Safety
/// `info` must be the loader's.
unsafe fn slots(info: &dl_phdr_info, name: &CStr) -> Option<Vec<usize>> {
    let base = info.dlpi_addr as usize;
    // SAFETY: these are the tables by which the loader has linked the library.
    unsafe {
        let dynamic = segments(info, libc::PT_DYNAMIC).next()?;
        let count = dynamic.len() / size_of::<[usize; 2]>();
        let entries = std::slice::from_raw_parts(dynamic.start as *const [usize; 2], count);
        let value = |tag| entries.iter().find(|it| it[0] == tag).map(|it| it[1]);
        // glibc adds the base to these in place, unless the segment is read-only.
        let address = |tag| value(tag).map(|it| if it < base { base + it } else { it });
        let symbols = address(DT_SYMTAB)? as *const Elf64_Sym;
        let strings = address(DT_STRTAB)? as *const c_char;
        let table = |(start, bytes)| {
            let count = value(bytes)? / size_of::<Relocation>();
            Some(std::slice::from_raw_parts(address(start)? as *const Relocation, count))
        };
        let is_named = |it: &&Relocation| {
            let symbol = &*symbols.add((it.info >> 32) as usize);
            it.addend == 0 && CStr::from_ptr(strings.add(symbol.st_name as usize)) == name
        };
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(table);
        Some(tables.flatten().filter(is_named).map(|it| base + it.offset as usize).collect())
    }
}

/// # Safety
/// `slot` must be from [`slots`].
unsafe fn store(info: &dl_phdr_info, slot: usize, value: usize) {
    // SAFETY: a slot is an aligned word of the library's data. Other threads only read it.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page_of = |address: usize| address - address % page_bytes;
        let protect = |access| libc::mprotect(page_of(slot) as *mut _, page_bytes, access) == 0;
        // The loader makes these pages read-only once it has filled them in.
        let is_read_only = segments(info, libc::PT_GNU_RELRO)
            .any(|it| (page_of(it.start)..page_of(it.end)).contains(&slot));
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            AtomicUsize::from_ptr(slot as *mut usize).store(value, Release);
            if is_read_only {
                protect(libc::PROT_READ);
            }
        }
    }
}
