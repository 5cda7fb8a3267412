//! What the loader tells of a library that is in the process.

use std::ops::Range;
use std::path::PathBuf;

pub(crate) struct Loaded<'a> {
    pub(crate) file: PathBuf,
    /// What the loader has added to the addresses in the file.
    pub(super) base: usize,
    pub(super) headers: &'a [libc::Elf64_Phdr],
    /// The calling thread's copy of its thread-local variables, or null.
    pub(super) thread_locals: *mut u8,
}

impl Loaded<'_> {
    /// The addresses of its segments of one kind, such as `PT_LOAD`.
    pub(crate) fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |it| it.p_type == kind).map(|it| {
            let start = self.base.wrapping_add(it.p_vaddr as usize);
            start..start + it.p_memsz as usize
        })
    }
}
