//! Charges the launches of a thread that the user does not control to the user's spans.

use std::fmt;

use super::attribution::adopted::Claim;
use super::attribution::entered;

/// Puts the current spans in front of every launch by the thread `thread_name`, while the guard
/// lives.
///
/// It is for a library that queues work for a thread of its own, where none of your spans is entered.
/// For burn and cubecl, use the crate `tracing-roctx-burn` instead. `flush` must return once
/// that thread has *launched* all that is queued; it need not wait for the GPU. It is called now and
/// when the guard is dropped, so that no work is charged to the wrong step, but not while nothing is
/// being collected or during a panic.
///
/// Guards nest: one made on the same thread, inside the spans of the last, takes over until it is
/// dropped. Any other second guard for the same thread makes its launches unattributed, since
/// nothing tells whose they are.
///
/// ```
/// # struct Client; impl Client { fn flush(&self) {} fn launch(&self) {} }
/// # let client = Client;
/// let _step = tracing::info_span!("step").entered();
/// let _device = tracing_roctx::activity::adopt("device-0", || client.flush());
/// client.launch();
/// ```
pub fn adopt<F: FnMut()>(thread_name: &str, mut flush: F) -> Adoption<F> {
    let caller = entered::caller_to_carry();
    if caller.iter().filter_map(|it| it.owner.layer()).any(|it| it.selection.may_collect()) {
        flush();
    }
    let claim = caller.and_then(|it| Claim::new(thread_name, &it.owner, it.for_thread));
    Adoption { flush, claim }
}

/// The guard of [`adopt`].
#[must_use = "the thread is let go when this is dropped"]
pub struct Adoption<F: FnMut()> {
    flush: F,
    /// A field of its own, so that it is dropped even if `flush` panics.
    claim: Option<Claim>,
}

impl<F: FnMut()> Drop for Adoption<F> {
    fn drop(&mut self) {
        // A second panic, from a framework that the first one broke, would abort.
        if self.claim.as_ref().is_some_and(Claim::may_collect) && !std::thread::panicking() {
            (self.flush)();
        }
    }
}

impl<F: FnMut()> fmt::Debug for Adoption<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adoption").finish_non_exhaustive()
    }
}
