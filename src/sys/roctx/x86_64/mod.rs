//! Ways to run code where the program has no hook: as `main` returns, on a blocked thread and in an abort.
//!
//! They read registers and stacks, so they are for x86-64 with glibc only, as ROCm is.

mod exit_code;
mod frames;
mod interrupt;
mod main_return;

pub(crate) use exit_code::keep_exit_code_on_abort;
pub(crate) use interrupt::Interrupter;
pub(crate) use main_return::{has_main_returned, when_main_returns};
