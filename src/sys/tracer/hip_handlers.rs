//! Waits for the thread on which HIP writes its records. HIP does that in handlers that HSA runs
//! some time after the work has finished, so a wait for the GPU can return before they have run.

use std::ffi::{CStr, c_int, c_void};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::install::Hip;

pub(super) type Signal = u64;
/// Returns whether HSA is to call it again.
pub(super) type Handler = unsafe extern "C" fn(i64, *mut c_void) -> bool;
pub(super) type AddHandler =
    unsafe extern "C" fn(Signal, c_int, i64, Handler, *mut c_void) -> c_int;
pub(super) const ADD_HANDLER_NAME: &CStr = c"hsa_amd_signal_async_handler";

#[derive(Clone)]
pub(crate) struct Handlers {
    create_signal: unsafe extern "C" fn(i64, u32, usize, &mut Signal) -> c_int,
    destroy_signal: unsafe extern "C" fn(Signal) -> c_int,
    add_handler: AddHandler,
    /// Always 0, so a handler that waits for that is ready at once.
    signal: Option<Signal>,
}

impl Handlers {
    /// HSA runs the handlers that are ready in any order, but all before one that is added by then.
    /// So HIP's have run once this many of ours have, one after the other.
    pub(crate) const ROUNDS: usize = 2;

    /// `None` for a HIP that does not link HSA.
    pub(crate) fn bind(Hip { library, .. }: &Hip) -> Option<Self> {
        // SAFETY: the fields have the types of HSA's headers, where a signal is a struct of one
        // 64-bit integer. A library's handle also finds what it links.
        unsafe {
            Some(Self {
                create_signal: library.symbol(c"hsa_signal_create")?,
                destroy_signal: library.symbol(c"hsa_signal_destroy")?,
                add_handler: library.symbol(ADD_HANDLER_NAME)?,
                signal: None,
            })
        }
    }

    /// Queues a handler behind HIP's. The result gets a message when it runs. HIP must be running.
    pub(crate) fn queue(&mut self) -> Option<Receiver<()>> {
        const EQUALS: c_int = 0;
        self.release();
        let (mut signal, (sender, receiver)) = (0, channel());
        // SAFETY: no consumers are listed, and the handler matches its argument.
        unsafe {
            self.signal = ((self.create_signal)(0, 0, 0, &mut signal) == 0).then_some(signal);
            let sender = Box::into_raw(Box::new(sender));
            if self.signal.is_none()
                || (self.add_handler)(signal, EQUALS, 0, notify, sender.cast()) != 0
            {
                drop(Box::from_raw(sender));
                return None;
            }
        }
        Some(receiver)
    }

    /// Frees the signal of the last handler.
    pub(crate) fn release(&mut self) {
        if let Some(signal) = self.signal.take() {
            // SAFETY: the signal is ours, and HSA keeps it for as long as a handler needs it.
            unsafe { (self.destroy_signal)(signal) };
        }
    }
}

unsafe extern "C" fn notify(_value: i64, sender: *mut c_void) -> bool {
    // SAFETY: this is the box from `queue`, and returning false keeps HSA from calling again.
    let _ = unsafe { Box::from_raw(sender.cast::<Sender<()>>()) }.send(());
    false
}
