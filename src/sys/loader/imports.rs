//! Redirects one library's calls to a function of another, by its global offset table.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use libc::Elf64_Sym;

use super::loaded::Loaded;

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

/// Returns whether the library imports `name`, and all its entries for that could be written.
///
/// # Safety
/// `replacement` must be a function that can stand in for `name`.
pub(super) unsafe fn redirect(library: &Loaded<'_>, name: &CStr, replacement: usize) -> bool {
    let slots = slots(library, name).unwrap_or_default();
    // SAFETY: they are from `slots`, and the caller vouches for `replacement`.
    !slots.is_empty() && slots.iter().all(|&slot| unsafe { store(library, slot, replacement) })
}

/// Where the library keeps the address of `name`.
fn slots(library: &Loaded<'_>, name: &CStr) -> Option<Vec<usize>> {
    let base = library.base;
    // SAFETY: these are the tables by which the loader has linked the library.
    unsafe {
        let dynamic = library.segments(libc::PT_DYNAMIC).next()?;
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

/// Returns whether it could.
///
/// # Safety
/// `slot` must be from [`slots`].
unsafe fn store(library: &Loaded<'_>, slot: usize, value: usize) -> bool {
    // SAFETY: a slot is an aligned word of the library's data. Other threads only read it.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page_of = |address: usize| address - address % page_bytes;
        let protect = |access| libc::mprotect(page_of(slot) as *mut _, page_bytes, access) == 0;
        // The loader makes these pages read-only once it has filled them in.
        let is_read_only = library
            .segments(libc::PT_GNU_RELRO)
            .any(|it| (page_of(it.start)..page_of(it.end)).contains(&slot));
        if !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        AtomicUsize::from_ptr(slot as *mut usize).store(value, Release);
        if is_read_only {
            protect(libc::PROT_READ);
        }
        true
    }
}
