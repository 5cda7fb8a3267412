//! The backend that talks to the dynamic loader and the C library.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::os::unix;

use super::Visibility;

pub(crate) const ENABLED: bool = true;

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

/// Nanoseconds of `CLOCK_BOOTTIME`, the clock of AMD's tools.
#[inline]
pub(crate) fn now_ns() -> u64 {
    let mut time = std::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is valid for one `timespec`, for which zeroes are valid too.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_BOOTTIME, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The kernel's id for the calling thread.
pub(crate) fn thread_id() -> u64 {
    // SAFETY: the call takes no arguments and cannot fail. Its wrapper is missing from old glibc.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

/// The calling thread's name, also if C code made the thread.
pub(crate) fn thread_name() -> String {
    const KERNEL_LIMIT: usize = 15;
    if thread_id() == u64::from(std::process::id()) {
        return "main".into();
    }
    let mut name = [0u8; KERNEL_LIMIT + 1];
    // SAFETY: this request writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    // `thread::current` panics late in a thread's teardown, so ask it only for a cut name.
    if name.count_bytes() == KERNEL_LIMIT
        && let Some(whole) = std::thread::current().name()
    {
        return whole.into();
    }
    name.to_string_lossy().into()
}

pub(crate) fn host_name() -> Option<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// Adds a `NAME=value` whose name is not set. `setenv` could free the list of variables while
/// another thread reads it, so this puts a longer copy in its place and frees nothing.
pub(crate) fn add_to_environment(entry: &'static CStr) {
    unsafe extern "C" {
        static environ: AtomicPtr<*const c_char>;
    }
    let mut list = vec![entry.as_ptr()];
    // SAFETY: `environ` is null, or a list that ends with null, as the new one does. Code that
    // changes it must rule out other threads' use of it. No C library writes to an entry's text.
    unsafe {
        let mut next = environ.load(Ordering::Acquire);
        while !next.is_null() && !(*next).is_null() {
            list.push(*next);
            next = next.add(1);
        }
        list.push(std::ptr::null());
        environ.store(list.leak().as_mut_ptr(), Ordering::Release);
    }
}

/// Takes the file's lock until it is closed, unless another holds it. A file system without locks
/// counts as free.
pub(crate) fn is_locked_elsewhere(file: &std::fs::File) -> bool {
    // SAFETY: the descriptor is open for as long as `file` is borrowed.
    let failed = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } != 0;
    failed && std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock
}

/// Runs `handler` at exit, before the handlers and C++ destructors that are registered already.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: `handler` is a safe function, and the C library runs it before its code is unloaded.
    unsafe { libc::atexit(handler) };
}

/// Runs `handler` in the child of every later `fork`.
pub(crate) fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: `handler` is a safe function, and the C library forgets it if its code is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// The readable form of a mangled C++ symbol.
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    // Without this check a kernel named `f` or `i` would be read as the type `float` or `int`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}
