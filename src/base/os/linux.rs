//! Calls to the C library: the clock, threads, the environment, exit and `fork`.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::thread::Thread;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ, sigset_t};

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

/// Starts fetching the cache lines of a value that is about to be written. It need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(value: *const T) {
    const LINE_BYTES: usize = 64;
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>()).step_by(LINE_BYTES) {
        let address = value.addr().wrapping_add(offset);
        // SAFETY: a prefetch changes nothing, and faults at no address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        }
    }
    let _ = (value, LINE_BYTES);
}

/// The kernel's id for the calling thread.
pub(crate) fn thread_id() -> u64 {
    // SAFETY: the call takes no arguments and cannot fail. Its wrapper is missing from old glibc.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

/// Runs `body` with the host's signals blocked, so that the threads it starts never take them.
///
/// A SIGPIPE or SIGXFSZ from a write in `body` is discarded: the write's error says the same.
pub(crate) fn with_signals_blocked<R>(body: impl FnOnce() -> R) -> R {
    /// These report a fault of the thread itself. Blocked, they would bypass the host's handler.
    const FAULTS: [c_int; 7] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT];
    struct Restore {
        mask: sigset_t,
        pending: sigset_t,
    }
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: each pointer is null or a reference, and zeroes are valid for both structs.
            unsafe {
                let (mut raised, no_wait): (sigset_t, libc::timespec) = std::mem::zeroed();
                for signal in [SIGPIPE, SIGXFSZ] {
                    if libc::sigismember(&self.pending, signal) == 0 {
                        libc::sigaddset(&mut raised, signal);
                    }
                }
                libc::sigtimedwait(&raised, std::ptr::null_mut(), &no_wait);
                libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
            }
        }
    }
    // SAFETY: each pointer is a reference, and zeroes are an empty set.
    let _restore = unsafe {
        let [mut blocked, mut mask, mut pending]: [sigset_t; 3] = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for signal in FAULTS {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut mask);
        libc::sigpending(&mut pending);
        Restore { mask, pending }
    };
    body()
}

/// Starts a thread that takes none of the host's signals.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
    /// As much as a main thread has, since some of these threads run the host's subscriber.
    const STACK_BYTES: usize = 8 << 20;
    let builder = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    Ok(with_signals_blocked(|| builder.spawn(body))?.thread().clone())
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

/// Writes to stderr without its lock, which the host may hold, and drops what a full pipe or a
/// stopped terminal does not take within a second.
pub(crate) fn write_stderr(text: &str) {
    /// A write of this size never blocks on a pipe that has room.
    const PIPE_BUF: usize = 4096;
    /// Once a wait has been in vain, later text does not wait.
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let mut rest = text.as_bytes();
    with_signals_blocked(|| {
        while !rest.is_empty() {
            let wait_ms = if IS_STUCK.load(Ordering::Relaxed) { 0 } else { 1000 };
            let mut stderr =
                libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
            // SAFETY: the pointers are to one `pollfd`, and to at least as many bytes as are written.
            let written = unsafe {
                let has_room = libc::poll(&mut stderr, 1, wait_ms) > 0;
                IS_STUCK.store(!has_room, Ordering::Relaxed);
                has_room
                    .then(|| libc::write(stderr.fd, rest.as_ptr().cast(), rest.len().min(PIPE_BUF)))
            };
            let Some(count @ 1..) = written else { return };
            rest = rest.get(count as usize..).unwrap_or_default();
        }
    });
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
