//! Charges the launches of a thread that the user does not control to the user's spans.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::collector::Collector;
use super::entered::Owner;
use super::hub;
use super::scope::Scope;
use crate::base::status;
use crate::base::sync::ForkSafeMutex;
use crate::spans::thread_number;

/// Oldest first.
static CLAIMS: ForkSafeMutex<Vec<Claim>> = ForkSafeMutex::new(Vec::new());
static CLAIM_COUNT: AtomicUsize = AtomicUsize::new(0);

struct Claim {
    number: u64,
    thread_name: String,
    made_on: u64,
    collector: Arc<Collector>,
    scope: Option<Arc<Scope>>,
}

pub(super) enum Adopter {
    One(Owner),
    Disputed(Arc<Collector>),
}

/// Puts the current spans in front of every launch by the thread `thread_name`, while the guard
/// lives.
///
/// Frameworks such as cubecl and burn queue work for a device thread of their own (cubecl's are
/// `DSD-0-0`, `DSD-0-1` and so on), where none of your spans is entered. `flush` must return once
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
/// let _device = tracing_roctx::activity::adopt("DSD-0-0", || client.flush());
/// client.launch();
/// ```
pub fn adopt<F: FnMut()>(thread_name: &str, mut flush: F) -> Adoption<F> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let owner = hub::current_owner();
    let claim = owner.collector().map(|collector| {
        if collector.selection.may_collect() {
            flush();
        }
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let mut claims = CLAIMS.lock();
        claims.push(Claim {
            number,
            thread_name: thread_name.into(),
            made_on: thread_number(),
            collector: Arc::clone(collector),
            scope: owner.scope().cloned(),
        });
        CLAIM_COUNT.store(claims.len(), Ordering::Release);
        Registered { number, collector: Arc::clone(collector) }
    });
    Adoption { flush, claim }
}

/// The guard of [`adopt`].
#[must_use = "the thread is let go when this is dropped"]
pub struct Adoption<F: FnMut()> {
    flush: F,
    claim: Option<Registered>,
}

impl<F: FnMut()> Drop for Adoption<F> {
    fn drop(&mut self) {
        // A second panic, from a framework that the first one broke, would abort.
        if self.claim.as_ref().is_some_and(|claim| claim.collector.selection.may_collect())
            && !std::thread::panicking()
        {
            (self.flush)();
        }
    }
}

impl<F: FnMut()> fmt::Debug for Adoption<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adoption").finish_non_exhaustive()
    }
}

/// Apart from [`Adoption`], so that it is dropped even if `flush` panics.
struct Registered {
    number: u64,
    collector: Arc<Collector>,
}

impl Drop for Registered {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock();
        let claim =
            claims.iter().position(|claim| claim.number == self.number).map(|at| claims.remove(at));
        CLAIM_COUNT.store(claims.len(), Ordering::Release);
        drop((claims, claim));
    }
}

#[inline]
pub(super) fn adopter_of(thread_name: &str) -> Option<Adopter> {
    if CLAIM_COUNT.load(Ordering::Acquire) == 0 { None } else { look_up(thread_name) }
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
            return Some(Adopter::Disputed(Arc::clone(&innermost.collector)));
        }
        innermost = claim;
    }
    let outside = || Owner::NoSpan(Arc::clone(&innermost.collector));
    Some(Adopter::One(innermost.scope.clone().map_or_else(outside, Owner::Span)))
}

impl Claim {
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
                .flat_map(|scope| scope.tallies())
                .any(|it| Arc::ptr_eq(it, &outer.tally))
        };
        self.made_on == outer.made_on && outer.scope.as_ref().is_none_or(is_inside)
    }
}
