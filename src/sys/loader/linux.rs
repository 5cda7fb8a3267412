//! Opens shared libraries through the dynamic loader.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use libloading::os::unix;

use super::loaded::Loaded;
use super::visibility::Visibility;
use super::{export, imports};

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

/// Calls `visit` for each shared library in the process, in load order, under the loader's lock.
pub(crate) fn each_loaded<F: FnMut(Loaded<'_>)>(mut visit: F) {
    unsafe extern "C" fn each<F: FnMut(Loaded<'_>)>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and `visit` is the closure given below.
        unsafe {
            let info = &*info;
            if !info.dlpi_name.is_null() {
                (*visit.cast::<F>())(Loaded {
                    file: path_from(info.dlpi_name),
                    base: info.dlpi_addr as usize,
                    headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                    thread_locals: info.dlpi_tls_data.cast(),
                });
            }
        }
        0
    }
    // SAFETY: `each` uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(each::<F>), (&raw mut visit).cast()) };
}

/// The files of all shared libraries in the process, in load order.
pub(crate) fn loaded_files() -> Vec<PathBuf> {
    let mut files = Vec::new();
    each_loaded(|loaded| files.push(loaded.file));
    files
}

/// Gives the calling thread the thread-local variables of `library` that a new thread would have.
///
/// # Safety
/// Their destructors must have run, and the thread must not be inside the library.
pub(crate) unsafe fn reset_thread_locals(library: &Path) {
    each_loaded(|Loaded { file, base, headers, thread_locals }| {
        let segment = headers.iter().find(|it| it.p_type == libc::PT_TLS);
        if let Some(segment) = segment.filter(|_| file == library && !thread_locals.is_null()) {
            let initial = (base + segment.p_vaddr as usize) as *const u8;
            // SAFETY: that is this thread's copy of the segment, and the caller vouches that nothing
            // uses it.
            unsafe {
                thread_locals.write_bytes(0, segment.p_memsz as usize);
                thread_locals.copy_from(initial, segment.p_filesz as usize);
            }
        }
    });
}

/// Makes `library` call `replacement` wherever it would call the function `name` of another. Returns
/// false if it imports no such function, or its table cannot be written.
///
/// # Safety
/// `replacement` must be the address of a function that can stand in for it.
#[must_use]
pub(crate) unsafe fn redirect_import(library: &Path, name: &CStr, replacement: usize) -> bool {
    let mut is_done = false;
    each_loaded(|loaded| {
        // SAFETY: the entry is the loader's, and the caller vouches for `replacement`.
        is_done |=
            loaded.file == library && unsafe { imports::redirect(&loaded, name, replacement) };
    });
    is_done
}

/// Makes `name` a global function that returns null, unless the process has such a symbol already.
/// Returns whether the symbol is the one made by this call.
pub(crate) fn export_symbol(name: &CStr) -> Result<bool, String> {
    extern "C" fn null() -> usize {
        0
    }
    let file = export::library_with(name, null as *const () as u64).map_err(|e| e.to_string())?;
    let library = Library::open(&file, Visibility::Global)?;
    // SAFETY: the address is only compared.
    Ok(unsafe { library.symbol::<NonNull<c_void>>(name) == global_symbol(name) })
}

/// Whether two paths lead to one file, by symbolic or hard links.
pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    let id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    id(a).is_some_and(|a| Some(a) == id(b))
}

/// Whether the program is set-user-id or has file capabilities.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub(crate) fn has_global_symbol(name: &CStr) -> bool {
    global_symbol(name).is_some()
}

pub(crate) fn global_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is terminated.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirection_tells_whether_it_took_place() {
        extern "C" fn seven() -> c_int {
            7
        }
        let folder = tempfile::tempdir().unwrap();
        let (source, file) = (folder.path().join("caller.c"), folder.path().join("caller.so"));
        std::fs::write(&source, "int getpid(void); int call(void) { return getpid(); }").unwrap();
        let mut cc = std::process::Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wl,-z,relro,-z,now", "-o"]).args([&file, &source]);
        assert!(cc.status().unwrap().success());
        let library = Library::open(&file, Visibility::Local).unwrap();
        let replacement = seven as *const () as usize;
        // SAFETY: all three functions take nothing and return an `int`.
        unsafe {
            let call = library.symbol::<extern "C" fn() -> c_int>(c"call").unwrap();
            assert!(!redirect_import(&file, c"getppid", replacement));
            assert_eq!(call() as u32, std::process::id());
            assert!(redirect_import(&file, c"getpid", replacement));
            assert_eq!(call(), 7);
        }
    }
}
