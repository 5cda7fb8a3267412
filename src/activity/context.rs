//! Carries the current spans to a thread that the user controls.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::attribution::{Scope, entered};
use super::pipeline::Pipeline;
use crate::spans::LayerKey;

/// The spans that a launch would belong to here, for use on another thread.
///
/// It keeps them open, as a clone of a `Span` does. It steers GPU work only, and enters no span.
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
pub struct Context(Option<Arc<Scope>>);

impl Context {
    /// The spans entered on this thread. With none, or with no collection, it changes nothing.
    #[must_use]
    pub fn current() -> Self {
        Self(entered::current_owner().scope().cloned())
    }

    /// Charges this thread's launches to the carried spans until the guard is dropped. Spans that
    /// are entered meanwhile follow them in the path.
    pub fn enter(&self) -> EnteredContext {
        EnteredContext {
            layer: self.0.as_ref().map(|scope| scope.layer.key),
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
        f.debug_tuple("Context").field(&self.0.as_ref().map(|scope| &scope.path.text)).finish()
    }
}

/// The guard of [`Context::enter`].
#[derive(Debug)]
#[must_use = "the context is left when this is dropped"]
pub struct EnteredContext {
    key: Option<u64>,
    layer: Option<LayerKey>,
    _thread_bound: PhantomData<*const ()>,
}

impl Drop for EnteredContext {
    fn drop(&mut self) {
        let ended = self.key.and_then(entered::exit_context);
        Pipeline::mark_partial(self.layer.zip(ended.and_then(|ended| ended.partial)));
    }
}
