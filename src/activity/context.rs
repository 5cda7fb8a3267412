//! Carries the current spans to a thread that the user controls.

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

use tracing::span::Id;

use super::attribution::{Carried, entered};
use super::pipeline::Pipeline;

/// The spans that a launch would belong to here, for use on another thread.
///
/// It keeps them open, as a clone of a `Span` does. It steers GPU work only, and enters no span.
/// That work counts in their entries and occurrences even if it is launched after they were left,
/// and the GPU's idle time before it goes by the spans of the thread that took the context.
///
/// ```
/// use tracing_roctx::activity::Context;
/// # fn launch_kernels() {}
///
/// let _step = tracing::info_span!("step").entered();
/// let context = Context::current();
/// std::thread::spawn(move || context.in_scope(launch_kernels)).join().unwrap();
/// ```
#[derive(Clone, Default)]
pub struct Context(Option<Carried>);

impl Context {
    /// The spans entered on this thread. With none, or with no collection, it changes nothing.
    #[must_use]
    pub fn current() -> Self {
        Self(entered::caller_to_carry().and_then(|caller| {
            let (scope, for_thread) = (caller.owner.scope()?.clone(), caller.for_thread);
            Some(Carried { scope, for_thread, is_fused: caller.is_fused })
        }))
    }

    /// The same spans, for kernels that a framework has fused from operations of these and of
    /// others. The report counts such kernels.
    #[must_use]
    pub fn fused(&self) -> Self {
        Self(self.0.clone().map(|carried| Carried { is_fused: true, ..carried }))
    }

    /// The innermost span, if there is one.
    #[must_use]
    pub fn span_id(&self) -> Option<Id> {
        self.0.as_ref().map(|carried| carried.scope.id.clone())
    }

    /// From now on, charges each of this thread's calls into HIP to the context that `choose`
    /// returns during it. An empty context leaves the call to the thread's own spans.
    ///
    /// It is for a framework's thread that serves several others in turn. `choose` is told whether
    /// the call is a copy. It runs inside HIP, so it must be quick, and must not call HIP.
    pub fn choose_with(choose: fn(is_copy: bool) -> Self) {
        entered::set_chooser(Rc::new(move |is_copy| choose(is_copy).0));
    }

    /// Charges this thread's launches to the carried spans until the guard is dropped. Spans that
    /// are entered meanwhile follow them in the path.
    pub fn enter(&self) -> EnteredContext {
        EnteredContext {
            key: self.0.clone().map(entered::enter_context),
            _thread_bound: PhantomData,
        }
    }

    /// Runs `body` with the context [entered](Self::enter).
    pub fn in_scope<R>(&self, body: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        body()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.0.as_ref().map(|it| &it.scope.path.text)).finish()
    }
}

/// The guard of [`Context::enter`].
#[derive(Debug)]
#[must_use = "the context is left when this is dropped"]
pub struct EnteredContext {
    key: Option<u64>,
    _thread_bound: PhantomData<*const ()>,
}

impl Drop for EnteredContext {
    fn drop(&mut self) {
        Pipeline::mark_partial(self.key.and_then(entered::exit_context));
    }
}
