//! The threads whose launches `activity::adopt` charges to another thread's spans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::layer_state::LayerState;
use super::scope::{Owner, Scope};
use crate::base::status;
use crate::base::sync::{ForkSafeMutex, thread_number};

/// Oldest first.
static CLAIMS: ForkSafeMutex<Vec<Arc<Terms>>> = ForkSafeMutex::new(Vec::new());
/// The list's length, so that a launch takes no lock while it is empty.
static CLAIM_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Charges a thread's launches to some spans until it is dropped.
pub(crate) struct Claim(Arc<Terms>);

struct Terms {
    thread_name: String,
    made_on: u64,
    /// The operating system's id for the thread whose work it is.
    for_thread: u64,
    layer: Arc<LayerState>,
    scope: Option<Arc<Scope>>,
}

pub(super) enum Adopter {
    /// With the id of the thread whose work it is.
    One(Owner, u64),
    /// Several claim the thread, and nothing tells whose its launches are.
    Disputed(Arc<LayerState>),
}

impl Claim {
    /// `None` if no layer would collect the owner's launches.
    pub(crate) fn new(thread_name: &str, owner: &Owner, for_thread: u64) -> Option<Self> {
        owner.layer()?.note_adopted(thread_name);
        let terms = Arc::new(Terms {
            thread_name: thread_name.into(),
            made_on: thread_number(),
            for_thread,
            layer: Arc::clone(owner.layer()?),
            scope: owner.scope().cloned(),
        });
        change_claims(|claims| claims.push(Arc::clone(&terms)));
        Some(Self(terms))
    }

    pub(crate) fn may_collect(&self) -> bool {
        self.0.layer.selection.may_collect()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        change_claims(|claims| claims.retain(|other| !Arc::ptr_eq(other, &self.0)));
    }
}

fn change_claims(change: impl FnOnce(&mut Vec<Arc<Terms>>)) {
    let mut claims = CLAIMS.lock();
    change(&mut claims);
    CLAIM_COUNT.store(claims.len(), Ordering::Release);
}

#[inline]
pub(super) fn adopter_of(thread_name: &str) -> Option<Adopter> {
    if is_any_adopted() { look_up(thread_name) } else { None }
}

#[inline(always)]
pub(super) fn is_any_adopted() -> bool {
    CLAIM_COUNT.load(Ordering::Acquire) != 0
}

fn look_up(thread_name: &str) -> Option<Adopter> {
    let claims = CLAIMS.lock();
    let mut ours = claims.iter().filter(|claim| claim.names(thread_name));
    let mut innermost = ours.next()?;
    for claim in ours {
        if !claim.nests_in(innermost) {
            status::note(format!(
                "two owners adopted the thread {thread_name} at once, so its launches were \
                 unattributed meanwhile: let one task at a time hold activity::adopt for it"
            ));
            return Some(Adopter::Disputed(Arc::clone(&innermost.layer)));
        }
        innermost = claim;
    }
    let outside = || Owner::NoSpan(Arc::clone(&innermost.layer));
    Some(Adopter::One(
        innermost.scope.clone().map_or_else(outside, Owner::Span),
        innermost.for_thread,
    ))
}

impl Terms {
    fn names(&self, thread_name: &str) -> bool {
        /// All that the kernel keeps of the name of a thread that C code made.
        const KEPT_BYTES: usize = 15;
        self.thread_name == thread_name
            || thread_name.len() == KEPT_BYTES && self.thread_name.starts_with(thread_name)
    }

    fn nests_in(&self, outer: &Self) -> bool {
        let is_inside = |outer: &Arc<Scope>| {
            self.scope
                .iter()
                .flat_map(|scope| scope.totals())
                .any(|it| Arc::ptr_eq(it, &outer.total))
        };
        self.made_on == outer.made_on && outer.scope.as_ref().is_none_or(is_inside)
    }
}
