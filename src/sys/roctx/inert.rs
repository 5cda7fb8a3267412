//! The functions of `x86_64/` for other builds, which leave threads and `main` alone.

pub(crate) enum Interrupter {}

impl Interrupter {
    pub(crate) fn install(_: fn()) -> Option<&'static Self> {
        None
    }

    pub(crate) fn interrupt(&self, _: u64) {}
}

pub(crate) fn keep_exit_code_on_abort() {}

pub(crate) fn when_main_returns(_: fn()) {}

pub(crate) fn has_main_returned() -> bool {
    false
}
