//! Opens shared libraries through the dynamic loader.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix;

use super::Visibility;

/// A loaded library. It is never unloaded, so its symbols stay valid for the life of the process.
#[derive(Debug)]
pub(crate) struct Library {
    handle: ManuallyDrop<unix::Library>,
    path: PathBuf,
}

impl Library {
    /// Loads a file, or a bare name through the loader's own search. The error is the loader's.
    pub(crate) fn open(path: &Path, visibility: Visibility) -> Result<Self, String> {
        let scope = match visibility {
            Visibility::Local => libc::RTLD_LOCAL,
            Visibility::Global => libc::RTLD_GLOBAL,
        };
        // Binding now turns a missing dependency into an error here, not a crash at a later call.
        // SAFETY: only AMD's libraries, or one that the user named, are opened; running their
        // initialisers is the purpose.
        let handle = unsafe { unix::Library::open(Some(path), libc::RTLD_NOW | scope) }.map_err(
            |error| match std::error::Error::source(&error) {
                Some(cause) => cause.to_string(),
                None => error.to_string(),
            },
        )?;
        let raw = handle.into_raw();
        Ok(Self {
            path: file_of(raw).unwrap_or_else(|| path.to_owned()),
            // SAFETY: `raw` has just come from `into_raw`.
            handle: ManuallyDrop::new(unsafe { unix::Library::from_raw(raw) }),
        })
    }

    /// The file that the loader mapped.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// # Safety
    /// `T` must be the symbol's pointer type.
    pub(crate) unsafe fn symbol<T: Copy>(&self, name: &CStr) -> Option<T> {
        // SAFETY: the caller vouches for `T`; a null address reads as `None`.
        let symbol = unsafe { self.handle.get::<Option<T>>(name) }.ok()?;
        *symbol
    }
}

fn file_of(handle: *mut c_void) -> Option<PathBuf> {
    /// The public start of the loader's `link_map`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: `handle` is open, and this request stores one pointer to a `link_map` that lives as
    // long as the library, with a name that is null or terminated.
    unsafe {
        let found = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        (found && !map.is_null() && !(*map).name.is_null()).then(|| path_from((*map).name))
    }
}

/// # Safety
/// `name` must be a terminated string.
unsafe fn path_from(name: *const c_char) -> PathBuf {
    // SAFETY: the caller vouches for `name`.
    OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into()
}

/// The files of all shared libraries in the process, in load order.
pub(crate) fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `list` is the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                (*list.cast::<Vec<PathBuf>>()).push(path_from((*info).dlpi_name));
            }
        }
        0
    }
    let mut files: Vec<PathBuf> = Vec::new();
    // SAFETY: `add` uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

pub(crate) fn has_global_symbol(name: &CStr) -> bool {
    // SAFETY: `name` is terminated, and the address is not used.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null()
}
