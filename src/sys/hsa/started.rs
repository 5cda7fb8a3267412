//! Starting the runtime, and shutting it down where that is safe.

use std::cell::Cell;

use super::{Api, load};
use crate::{Error, sync};

thread_local! {
    static MAY_SHUT_DOWN: Cell<bool> = const { Cell::new(true) };
}

/// One count of the runtime's own reference count.
pub(crate) struct Reference {
    pub(crate) api: &'static Api,
    fork_generation: u32,
}

impl Reference {
    pub(crate) fn take() -> Result<Self, Error> {
        // Looked at before a library is loaded that leaves traces of its own.
        crate::sys::tool::signs();
        let api = load()?;
        // SAFETY: the call has no preconditions.
        api.checked(api.hsa_init, |init| unsafe { init() }).map_err(|error| {
            Error::unavailable(format!("{error} (is there an AMD GPU, and access to /dev/kfd?)"))
        })?;
        Ok(Self { api, fork_generation: sync::fork_generation() })
    }

    /// A forked child has the runtime's memory, but none of its threads and queues.
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork_generation != sync::fork_generation()
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        if MAY_SHUT_DOWN.get() && !self.is_inherited() {
            // SAFETY: this gives back the count that `take` took.
            unsafe { (self.api.hsa_shut_down.call)() };
        }
    }
}

/// Runs `body`, in which dropping a [`Reference`] leaves the runtime started.
///
/// On the runtime's handler thread a shut-down would wait for itself, and on any other background
/// thread it could race with `exit`.
pub(crate) fn without_shutting_down(body: impl FnOnce()) {
    let before = MAY_SHUT_DOWN.replace(false);
    crate::sys::contain(body);
    MAY_SHUT_DOWN.set(before);
}
