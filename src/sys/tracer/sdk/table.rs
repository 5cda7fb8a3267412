//! Replaces functions in the tables through which HSA and HIP run their public calls.
//!
//! The SDK hands these tables to its clients for that purpose. AMD only ever appends to them, so a
//! function is known by its position.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The functions that ours stand in front of, by position.
pub(super) struct Originals<const COUNT: usize>([AtomicPtr<c_void>; COUNT]);

impl<const COUNT: usize> Originals<COUNT> {
    pub(super) const fn new() -> Self {
        Self([const { AtomicPtr::new(null_mut()) }; COUNT])
    }

    /// Notes the function at `position`. Returns whether there is one, other than `ours`.
    fn keep(&self, table: Table<'_>, position: usize, ours: *const ()) -> bool {
        let original = table.0.get(position).map(|entry| entry.load(Ordering::Acquire));
        let original = original.filter(|it| !it.is_null() && it.addr() != ours.addr());
        original.inspect(|&it| self.0[position].store(it, Ordering::Release)).is_some()
    }

    /// Notes the function at `position`, to be called but not replaced.
    pub(super) fn note(&self, table: Table<'_>, position: usize) {
        self.keep(table, position, std::ptr::null());
    }

    /// Puts `ours` at `position`, if the table has a function there.
    ///
    /// # Safety
    /// `ours` must take the arguments of that function.
    pub(super) unsafe fn replace(&self, table: Table<'_>, position: usize, ours: *const ()) {
        if self.keep(table, position, ours) {
            table.0[position].store(ours.cast_mut().cast(), Ordering::Release);
        }
    }

    /// # Safety
    /// `F` must be the pointer type of the function at `position`. Unless that was replaced, it
    /// must be an `Option` of that type.
    #[inline]
    pub(super) unsafe fn get<F: Copy>(&self, position: usize) -> F {
        // SAFETY: the caller vouches for `F`.
        unsafe { std::mem::transmute_copy(&self.0[position].load(Ordering::Acquire)) }
    }
}

/// The pointers of one table.
#[derive(Clone, Copy)]
pub(super) struct Table<'a>(&'a [AtomicPtr<c_void>]);

impl Table<'_> {
    /// HIP's table starts with its size in bytes.
    ///
    /// # Safety
    /// `table` must be HIP's dispatch table.
    pub(super) unsafe fn of_hip(table: *mut c_void) -> Self {
        // SAFETY: the caller vouches for the table.
        unsafe { Self::after(table, 1, table.cast::<usize>().read()) }
    }

    /// HSA's tables start with 16 bytes of version, whose minor number is the size in bytes.
    ///
    /// # Safety
    /// `table` must be one of HSA's tables.
    pub(super) unsafe fn of_hsa(table: *mut c_void) -> Self {
        // SAFETY: the caller vouches for the table.
        unsafe { Self::after(table, 2, table.cast::<u32>().add(1).read() as usize) }
    }

    /// # Safety
    /// `table` must have `bytes`, all of which after `header_words` are pointers.
    unsafe fn after(table: *mut c_void, header_words: usize, bytes: usize) -> Self {
        let count = (bytes / size_of::<usize>()).saturating_sub(header_words);
        let first = table.cast::<AtomicPtr<c_void>>().wrapping_add(header_words);
        // SAFETY: the caller vouches for the size.
        Self(unsafe { std::slice::from_raw_parts(first, count) })
    }

    pub(super) fn pointer(self, position: usize) -> Option<*mut c_void> {
        Some(self.0.get(position)?.load(Ordering::Acquire)).filter(|it| !it.is_null())
    }
}
