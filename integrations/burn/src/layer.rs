//! The layer that hears of each span's entry and exit.

use std::any::TypeId;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};

use cubecl_runtime::logging::LaunchObservation;
use tracing::level_filters::LevelFilter;
use tracing::span::Id;
use tracing::{Dispatch, Metadata, Subscriber};
use tracing_roctx::activity;
use tracing_subscriber::filter::{FilterExt, Filtered, combinator};
use tracing_subscriber::layer::{Context, Layered};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use crate::gpu::Gpus;
use crate::program_thread::{self, Launches};
use crate::warning::warn;

/// Puts the work that burn and cubecl do on these GPUs under the spans that asked for it.
///
/// `gpus` are the numbers that the program gives to `Device::rocm`. Call it before the first use of
/// burn, and add it after `ActivityLayer` and `RoctxLayer`. If both of those are idle, so is this:
/// it starts no thread and enables no span.
pub fn layer(gpus: impl IntoIterator<Item = usize>) -> BurnLayer {
    let has_profiler = tracing_roctx::status().is_active();
    let is_active = has_profiler || activity::is_active();
    if is_active {
        follow(gpus.into_iter().collect(), has_profiler);
    }
    let marker = Filtered::new(Marker, FilterExt::<Registry>::not(LevelFilter::TRACE));
    BurnLayer { is_active, is_unwrapped: AtomicBool::new(false), marker }
}

fn follow(mut numbers: Vec<usize>, has_profiler: bool) {
    static OBSERVE: Once = Once::new();
    numbers.sort_unstable();
    numbers.dedup();
    let is_first = Gpus::get().is_none();
    let gpus = Gpus::open(&numbers, has_profiler);
    OBSERVE.call_once(|| std::mem::forget(LaunchObservation::new(Arc::new(Launches))));
    if !is_first && !numbers.iter().all(|&it| gpus.all.iter().any(|gpu| gpu.number == it)) {
        warn("only the GPUs in the first call of tracing_roctx_burn::layer are followed");
    }
}

/// The result of [`layer()`].
///
/// It hears the spans that other layers enable, and enables none itself.
#[must_use]
pub struct BurnLayer {
    is_active: bool,
    /// Only then may it hint `OFF`, which a wrapper would apply to other layers too.
    is_unwrapped: AtomicBool,
    /// A plain layer enables every callsite. This makes the subscriber take it for a filtered one.
    marker: Filtered<Marker, combinator::Not<LevelFilter, Registry>, Registry>,
}

struct Marker;

impl Layer<Registry> for Marker {}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for BurnLayer {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.is_unwrapped.store(dispatch.is::<Layered<Self, S>>(), Relaxed);
        // The other layers may have been built after this one, which then took them for idle.
        if !self.is_active && (activity::is_active() || tracing_roctx::status().is_active()) {
            warn("call tracing_roctx_burn::layer after ActivityLayer and RoctxLayer are built");
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.is_unwrapped.load(Relaxed).then_some(LevelFilter::OFF)
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if self.is_active {
            program_thread::entered(id, context.metadata(id).map(Metadata::callsite));
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if self.is_active {
            program_thread::exited(id);
        }
    }

    #[doc(hidden)]
    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        match id == TypeId::of::<Self>() {
            true => Some(std::ptr::from_ref(self).cast()),
            // SAFETY: the result points into `self`, at a value of the type that was asked for.
            false => unsafe { self.marker.downcast_raw(id) },
        }
    }
}

impl fmt::Debug for BurnLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BurnLayer").field("is_idle", &!self.is_active).finish_non_exhaustive()
    }
}
