//! Runs a handler after `main` returns and before rocprofv3 finalises.
//!
//! rocprofv3 replaces `__libc_start_main`, calls `main` itself and finalises as soon as that
//! returns, ahead of every destructor and `atexit` handler. Asking the SDK whether it is finalising
//! is not enough, because a call that is under way at that moment aborts the process. So `main`'s
//! return address is pointed at a stub, which runs the handler and then returns to rocprofv3.

use std::arch::{asm, naked_asm};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use super::exit_code::EXIT_CODE;
use super::frames::{self, Frame};
use crate::base::os::thread_id;
use crate::sys::contain;

/// The handler, and `main`'s real return address.
static HOOK: OnceLock<(fn(), usize)> = OnceLock::new();

/// It has no effect unless this is the main thread, and the crate is part of the executable.
pub(crate) fn when_main_returns(handler: fn()) {
    let Some((wrapper, callee)) = wrapper_frame() else { return };
    // A library could be unloaded before `main` returns, but the wrapper calls no library's `main`.
    if !frames::own_file().contains(&callee) || has_shadow_stack() {
        return;
    }
    let slot = std::ptr::with_exposed_provenance_mut::<usize>(wrapper.stack_pointer - 8);
    // SAFETY: the slot is in this thread's live stack, and is seen to hold the return address before
    // it is changed. The stub keeps to the calling convention, and goes on to that address.
    unsafe {
        if slot.read_volatile() == wrapper.address && HOOK.set((handler, wrapper.address)).is_ok() {
            slot.write_volatile((return_stub as *const ()).addr() + 1);
        }
    }
}

/// Whether this is the main thread, on its way from rocprofv3's wrapper of `main` to the exit.
pub(crate) fn has_main_returned() -> bool {
    wrapper_frame().is_some_and(|(_, callee)| frames::libc_file().contains(&callee))
}

/// The innermost frame of the library that wraps `main`, and an address in the function it called.
fn wrapper_frame() -> Option<(Frame, usize)> {
    if thread_id() != u64::from(std::process::id()) {
        return None;
    }
    let wrapper = Some(frames::file_defining(c"__libc_start_main"));
    let wrapper = wrapper.filter(|it| *it != frames::libc_file() && *it != frames::own_file())?;
    let (mut found, mut callee) = (None, 0);
    frames::for_each_frame(&mut |frame| {
        let callee = std::mem::replace(&mut callee, frame.address);
        if wrapper.contains(&frame.address) {
            found.get_or_insert((frame, callee));
        }
    });
    found
}

/// With a shadow stack, the processor refuses a return address that was changed.
fn has_shadow_stack() -> bool {
    let mut pointer = 0u64;
    // SAFETY: this reads a register, and does nothing where there is no shadow stack.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer != 0
}

/// `main` returns to just after the `nop`, as unwinders look up the byte before a return address.
#[unsafe(naked)]
extern "C" fn return_stub() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip", // Backtraces end here.
        "nop",
        "push rax", // Room for the real return address.
        "push rax", // The exit code.
        "mov edi, eax",
        "call {run_handler}",
        "mov [rsp + 8], rax",
        "pop rax",
        "ret",
        ".cfi_endproc",
        run_handler = sym run_handler,
    )
}

extern "C" fn run_handler(exit_code: i32) -> usize {
    EXIT_CODE.store(exit_code, Ordering::Relaxed);
    HOOK.get().map_or(0, |&(handler, return_address)| {
        contain(handler);
        return_address
    })
}
