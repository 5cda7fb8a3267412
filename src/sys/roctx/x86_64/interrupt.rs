//! Runs a handler on another thread, by a signal, where that thread can safely call AMD's tool.
//!
//! The tool's calls allocate and take its locks, so they are not async-signal-safe. They are safe
//! on a thread that is in the middle of neither, which its registers and its stack show.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use super::frames;
use crate::sys::{contain, find::is_named};

/// A thread with a frame in one of these may hold a lock that the tool needs, or be in a traced call.
const BUSY_LIBRARIES: [&str; 5] = [
    "librocprofiler-sdk.so",
    "libroctracer64.so",
    "libamdhip64.so",
    "libhsa-runtime64.so",
    "ld-linux-x86-64.so",
];

static INSTALLED: OnceLock<Interrupter> = OnceLock::new();

pub(crate) struct Interrupter {
    signal: c_int,
    handler: fn(),
    /// Code that may be interrupted at any instruction: the program's own, unless it holds `malloc`.
    interruptible: Range<usize>,
    /// Code that must have no frame on the stack.
    busy: Vec<Range<usize>>,
}

impl Interrupter {
    /// Takes a signal for the rest of the process's life. `None` if the program handles them all.
    pub(crate) fn install(handler: fn()) -> Option<&'static Self> {
        // SIGURG comes first because it is ignored by default and by debuggers, and is not queued.
        let mut signals =
            [libc::SIGURG].into_iter().chain((libc::SIGRTMIN()..libc::SIGRTMAX()).rev());
        let signal = signals.find(|&signal| is_unclaimed(signal))?;
        let (own, allocator) = (frames::own_file(), frames::file_defining(c"malloc"));
        let mut busy = frames::files(|file| BUSY_LIBRARIES.iter().any(|it| is_named(file, it)));
        let interruptible = if allocator == own { 0..0 } else { own.clone() };
        busy.extend(Some(allocator).filter(|it| *it != own && *it != frames::libc_file()));
        INSTALLED.set(Self { signal, handler, interruptible, busy }).ok()?;
        // SAFETY: zeroes are a valid `sigaction`, and `on_signal` has the type that SA_SIGINFO asks for.
        let status = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = (on_signal as *const ()).expose_provenance();
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigfillset(&raw mut action.sa_mask);
            libc::sigaction(signal, &raw const action, std::ptr::null_mut())
        };
        INSTALLED.get().filter(|_| status == 0)
    }

    /// The handler does not run if the thread blocks the signal, or is not at a safe point.
    pub(crate) fn interrupt(&self, thread_id: u64) {
        // SAFETY: the call takes no pointer, and reaches only threads of this process.
        unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread_id, self.signal) };
    }

    fn is_safe_point(&self, registers: &[libc::greg_t]) -> bool {
        let address = registers[libc::REG_RIP as usize] as usize;
        if !self.interruptible.contains(&address) && !is_waiting(registers) {
            return false;
        }
        let (mut signals, mut is_busy) = (0, false);
        frames::for_each_frame(&mut |frame| {
            signals += u32::from(frame.was_interrupted);
            is_busy |= self.busy.iter().any(|code| code.contains(&frame.address));
        });
        // With none, the stack could not be read. A second signal may have come inside `malloc`.
        signals == 1 && !is_busy
    }
}

fn is_unclaimed(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
    }
}

/// Whether the thread was asleep in a system call that `malloc` and `fork` do not make.
fn is_waiting(registers: &[libc::greg_t]) -> bool {
    let [next, after_call, number_or_result, operation, value] =
        [libc::REG_RIP, libc::REG_RCX, libc::REG_RAX, libc::REG_RSI, libc::REG_RDX]
            .map(|register| registers[register as usize]);
    // `syscall` leaves its own end in RCX. To restart a call, the kernel steps back over its two
    // bytes and puts the call's number back. A call that cannot be restarted fails with EINTR.
    if after_call == next {
        return number_or_result == -i64::from(libc::EINTR);
    }
    after_call == next.wrapping_add(2)
        && match number_or_result {
            // This is how glibc waits for a mutex, those of `malloc` included.
            libc::SYS_futex => {
                operation as c_int & !libc::FUTEX_PRIVATE_FLAG != libc::FUTEX_WAIT
                    || value as u32 != 2
            }
            libc::SYS_clone | libc::SYS_clone3 | libc::SYS_fork | libc::SYS_vfork => false,
            libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mremap | libc::SYS_brk => false,
            libc::SYS_mprotect | libc::SYS_madvise => false,
            _ => true,
        }
}

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a `ucontext_t`. `errno` is this thread's own.
    unsafe {
        let registers = (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        let errno = *libc::__errno_location();
        contain(|| {
            INSTALLED.get().filter(|it| it.is_safe_point(&registers)).map(|it| (it.handler)())
        });
        *libc::__errno_location() = errno;
    }
}
