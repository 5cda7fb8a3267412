//! Keeps a race in HIP's tracing from deadlocking a stream.
//!
//! While it is traced, HIP's handler for a finished batch first checks each command's signal, and
//! queues itself again on one that is not done. It takes no lock, so a launching thread may have
//! just reused that signal for a later command. If the batch ends with a callback, as a graph's
//! launch does in HIP 6.3, the later command waits for the handler, and the handler for the command.
//!
//! The launching thread takes a signal from its old command before it reuses it. So we run a handler
//! that wants to queue itself again at once, and believe it only if it names the same signal twice.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use super::hip_handlers::{ADD_HANDLER_NAME, AddHandler, Handler, Signal};
use super::install::Hip;
use crate::base::status;
use crate::sys::loader;

/// HSA's own function, by the handle of the first HIP.
static ADD_HANDLER: OnceLock<AddHandler> = OnceLock::new();

thread_local! {
    static RUNNING: Cell<Option<Running>> = const { Cell::new(None) };
}

/// A handler of HIP's that waits for its signal.
struct Queued {
    handler: Handler,
    argument: *mut c_void,
}

#[derive(Clone, Copy)]
struct Running {
    argument: *mut c_void,
    /// The signal on which it last asked to be queued again.
    doubted: Option<Signal>,
    must_run_again: bool,
}

/// Passes the handlers that HIP gives HSA from now on through [`run`].
pub(crate) fn guard_handlers(Hip { library, .. }: &Hip) {
    // SAFETY: the type is that of HSA's header, for the symbol and for its replacement. A library's
    // handle also finds what it links.
    let is_unguarded = unsafe {
        library.symbol(ADD_HANDLER_NAME).is_some_and(|theirs| ADD_HANDLER.set(theirs).is_ok())
            && !loader::redirect_import(
                library.path(),
                ADD_HANDLER_NAME,
                add as AddHandler as usize,
            )
    };
    if is_unguarded {
        status::warn(format!(
            "a stream may deadlock after a graph or a host function: the guard against that race in \
             HIP's tracing could not be put into {}. TRACING_ROCTX_BACKEND=sdk needs no guard",
            library.path().display()
        ));
    }
}

unsafe extern "C" fn add(
    signal: Signal,
    condition: c_int,
    value: i64,
    handler: Handler,
    argument: *mut c_void,
) -> c_int {
    const ERROR: c_int = 0x1000;
    if RUNNING.get().is_some_and(|it| it.argument == argument && it.doubted != Some(signal)) {
        RUNNING.set(Some(Running { argument, doubted: Some(signal), must_run_again: true }));
        return 0;
    }
    let Some(add_handler) = ADD_HANDLER.get() else { return ERROR };
    let queued = Box::into_raw(Box::new(Queued { handler, argument }));
    // SAFETY: the first three arguments are HIP's, and `run` matches the last. If HSA refuses, the
    // box is still ours.
    unsafe {
        let status = add_handler(signal, condition, value, run, queued.cast());
        if status != 0 {
            drop(Box::from_raw(queued));
        }
        status
    }
}

/// Returns whether HSA is to call it again.
unsafe extern "C" fn run(value: i64, queued: *mut c_void) -> bool {
    let queued = queued.cast::<Queued>();
    // SAFETY: this is the box from `add`. It is freed only when HSA will not call again.
    unsafe {
        let (Queued { handler, argument }, mut doubted) = (queued.read(), None);
        loop {
            RUNNING.set(Some(Running { argument, doubted, must_run_again: false }));
            let stays = handler(value, argument);
            match RUNNING.take() {
                Some(ran) if ran.must_run_again => doubted = ran.doubted,
                _ if stays => return true,
                _ => break,
            }
        }
        drop(Box::from_raw(queued));
    }
    false
}
