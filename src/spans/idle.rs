//! Makes an idle layer cost nothing, without silencing its neighbours.
//!
//! A layer with no level hint enables every callsite, and one that hints `OFF` can disable other
//! layers' too. Only for a layer with a per-layer filter does tracing-subscriber combine hints
//! safely, and it recognises one by a private marker type. So an idle layer answers for that marker
//! through a `Filtered` that is never registered, and hints `OFF` once it knows that nothing wraps
//! it. `tests/idle.rs` guards this convention.
#![allow(unsafe_code, reason = "`Layer::downcast_raw` is an unsafe method")]

use std::any::TypeId;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Metadata};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Filter, Layered};
use tracing_subscriber::{Layer, Registry};

pub(crate) struct Idle {
    marker: Filtered<Nothing, Nothing, Registry>,
    is_unwrapped: AtomicBool,
}

/// Private, so that no downcast of a user's can find it.
struct Nothing;

impl Layer<Registry> for Nothing {}

impl Filter<Registry> for Nothing {
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, Registry>) -> bool {
        false
    }
}

impl Idle {
    pub(crate) fn new() -> Self {
        Self { marker: Filtered::new(Nothing, Nothing), is_unwrapped: AtomicBool::new(false) }
    }

    /// For `on_register_dispatch` of the layer `L` on the subscriber `S`.
    pub(crate) fn registered<L: 'static, S: 'static>(&self, dispatch: &Dispatch) {
        self.is_unwrapped.store(dispatch.is::<Layered<L, S>>(), Ordering::Relaxed);
    }

    pub(crate) fn level_hint(&self) -> Option<LevelFilter> {
        self.is_unwrapped.load(Ordering::Relaxed).then_some(LevelFilter::OFF)
    }

    pub(crate) fn downcast(&self, id: TypeId) -> Option<*const ()> {
        // SAFETY: the pointer is into `self`, and is passed on under the contract that it came with.
        unsafe { self.marker.downcast_raw(id) }
    }
}

/// The `Layer` methods of a type with `fn idle(&self) -> Option<&Idle>`.
macro_rules! free_when_idle {
    () => {
        fn max_level_hint(&self) -> Option<tracing::level_filters::LevelFilter> {
            self.idle()?.level_hint()
        }

        #[doc(hidden)]
        #[allow(unsafe_code, reason = "the trait's method is unsafe")]
        #[inline]
        unsafe fn downcast_raw(&self, id: std::any::TypeId) -> Option<*const ()> {
            if id == std::any::TypeId::of::<Self>() {
                return Some(std::ptr::from_ref(self).cast());
            }
            self.idle()?.downcast(id)
        }
    };
}
pub(crate) use free_when_idle;
