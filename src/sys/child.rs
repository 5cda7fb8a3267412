//! Runs a child process that gets the signals which are sent to this one.

use std::io;
use std::process::{Command, ExitStatus};

#[cfg(not(target_os = "linux"))]
pub(crate) fn run_forwarding_signals(
    command: &mut Command,
    _: impl FnMut() -> bool,
) -> io::Result<ExitStatus> {
    command.status()
}

/// Only signals that reach the calling thread are passed on. At each SIGINT or SIGTERM,
/// `should_kill` can choose SIGKILL instead.
#[cfg(target_os = "linux")]
pub(crate) fn run_forwarding_signals(
    command: &mut Command,
    mut should_kill: impl FnMut() -> bool,
) -> io::Result<ExitStatus> {
    use std::os::unix::process::CommandExt;
    use std::ptr::null_mut;

    use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

    // SAFETY: each pointer is null or a reference, and zeroes are valid for these structs. Between
    // `fork` and `exec` only system calls are made. The child is signalled only before it has been
    // waited for, so its id is still its own.
    unsafe {
        let [mut watched, mut mask]: [libc::sigset_t; 2] = std::mem::zeroed();
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            libc::sigaddset(&mut watched, signal);
        }
        // Blocking, unlike a handler, leaves a signal ignored in the child if it is here, as by nohup.
        libc::pthread_sigmask(libc::SIG_BLOCK, &watched, &mut mask);
        command.pre_exec(move || {
            // SIGKILL cannot be caught and passed on.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
            Ok(())
        });
        let mut timeout: libc::timespec = std::mem::zeroed();
        // Another thread may take the SIGCHLD.
        timeout.tv_sec = 1;
        let status = command.spawn().and_then(|mut child| {
            loop {
                if let Some(status) = child.try_wait()? {
                    return Ok(status);
                }
                let mut info: libc::siginfo_t = std::mem::zeroed();
                match libc::sigtimedwait(&watched, &mut info, &timeout) {
                    -1 | SIGCHLD => {}
                    SIGINT | SIGTERM if should_kill() => _ = child.kill(),
                    // The terminal has sent it to the child too.
                    SIGINT | SIGQUIT if info.si_code == libc::SI_KERNEL => {}
                    signal => _ = libc::kill(child.id() as libc::pid_t, signal),
                }
            }
        });
        // A signal that ended the child may still be pending here too.
        timeout.tv_sec = 0;
        while libc::sigtimedwait(&watched, null_mut(), &timeout) > 0 {}
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
        status
    }
}

/// Ends this process as a child has ended.
pub(crate) fn exit_like(status: ExitStatus) -> ! {
    #[cfg(target_os = "linux")]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        // A shell stops its script only if a child died of the signal. Others would dump a core.
        if [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].contains(&signal) {
            // SAFETY: the call has no preconditions.
            unsafe { libc::raise(signal) };
        }
        std::process::exit(128 + signal);
    }
    std::process::exit(status.code().unwrap_or(1))
}
