//! Kernels and copies as `tracing` events on the spans that launched them.
//!
//! A span measures how long the CPU took to launch work. [`ActivityLayer`] adds what the GPU did,
//! with no external tool and without making the program wait for the GPU.
//!
//! ```
//! use tracing_roctx::ActivityLayer;
//! use tracing_subscriber::{fmt, prelude::*};
//! # fn run() {}
//!
//! let (gpu, guard) = ActivityLayer::new();
//! tracing_subscriber::registry().with(gpu).with(fmt::layer()).init();
//! run();
//! println!("{}", guard.report());
//! ```
//!
//! A launch belongs to the spans that are entered on its thread, led by the parents of the
//! outermost. They stay open until its record has come. For launches from other threads, see
//! [`Context`] and [`adopt`].
//!
//! # Events
//!
//! Times are nanoseconds of `CLOCK_BOOTTIME`, as in rocprofv3. What is unknown is absent, never 0.
//! A filter must name the targets, as `tracing_roctx::gpu=debug` does.
//!
//! **`tracing_roctx::gpu::op`**: one per operation, at DEBUG, with the innermost span as parent.
//!
//! | Field | Value |
//! |---|---|
//! | `gpu.span_path` | Span names joined by `/`; empty for unattributed work |
//! | `gpu.kind` | `kernel`, `copy` or `fill` |
//! | `gpu.name` | A kernel's name is demangled |
//! | `gpu.device` | HIP's ordinal |
//! | `gpu.queue`, `gpu.correlation_id` | The tracer's ids |
//! | `gpu.start_ns`, `gpu.duration_ns` | On the GPU |
//! | `gpu.bytes` | Of a copy or fill |
//! | `gpu.direction` | `host_to_device`, `device_to_host`, `device_to_device` or `host_to_host` |
//! | `gpu.grid`, `gpu.workgroup` | In work-items, as `256x1x1`; not from roctracer |
//! | `gpu.lds_bytes`, `gpu.scratch_bytes` | Per workgroup and per work-item; not from roctracer |
//! | `gpu.stream` | A number that stands for one HIP stream |
//! | `gpu.code_id` | Tells apart different kernels of one name |
//! | `gpu.estimate` | `true` if the times are not exact; otherwise absent |
//! | `gpu.captured_path` | For a graph's node, the spans that were entered inside the capture, joined by `/` |
//!
//! **`tracing_roctx::gpu::total`**: once, as a span that had GPU work, or a share of a batch's, closes, at that span's level
//! and with it as parent. It includes the spans inside.
//!
//! | Field | Value |
//! |---|---|
//! | `gpu.span_path` | As above |
//! | `gpu.kernels`, `gpu.copies`, `gpu.fills` | Counts |
//! | `gpu.bytes`, `gpu.unsized_copies` | Bytes copied, and the copies whose size is unknown |
//! | `gpu.unanswered` | Launches whose work is missing from this total |
//! | `gpu.time_ns` | The sum of the durations |
//! | `gpu.busy_ns` | With overlap counted once per device |
//! | `gpu.estimates` | Operations whose times are not exact |
//! | `gpu.incomplete` | Work is, or may be, missing: a launch is unanswered, an operation had impossible times, or collection was off during a part of the span |
//! | `gpu.shared_ns` | Its shares of the GPU time of [batches](Builder::with_batches) that follow from it; otherwise absent |
//!
//! **`tracing_roctx::host_call`**: one per call that waited for the GPU, or allocated or freed its
//! memory, at DEBUG, with the innermost span as parent.
//!
//! | Field | Value |
//! |---|---|
//! | `gpu.span_path` | As above |
//! | `gpu.kind` | `wait`, `copy`, `allocation` or `free` |
//! | `gpu.name` | HIP's function, such as `hipStreamSynchronize` |
//! | `gpu.start_ns`, `gpu.duration_ns` | On the calling thread |
//! | `gpu.blocking` | Whether it waits for the GPU |
//! | `gpu.bytes` | Of a copy or an allocation |
//! | `gpu.pageable` | Whether a copy's host memory is pageable, that is, not pinned |
//!
//! **`tracing_roctx::finding`**: one per [finding](Report::findings) as the guard drops, at WARN.
//!
//! | Field | Value |
//! |---|---|
//! | `message` | The evidence and the remedy |
//! | `gpu.kind` | Such as `host_bound` |
//! | `gpu.span_path`, `gpu.cost_ns` | The span to fix, and what the fault costs |

// The files here are the public API. The folders below them: `source` reads AMD's tracers,
// `attribution` finds a launch's spans, `pipeline` joins the two, and `events` calls the subscriber.
mod adoption;
mod attribution;
mod builder;
mod context;
mod events;
mod handle;
mod hooks;
mod layer;
mod pipeline;
mod process;
pub mod report;
mod source;
#[cfg(any(test, tracing_roctx_synthetic))]
#[doc(hidden)]
pub mod synthetic;
#[cfg(all(test, target_os = "linux", feature = "enable", not(feature = "disable")))]
mod tests;
mod watch;

pub use adoption::{Adoption, adopt};
pub use builder::Builder;
pub use context::{Context, EnteredContext};
pub use handle::{Guard, Handle};
pub use hooks::{before_flush, is_active};
pub use layer::ActivityLayer;
#[cfg(fuzzing)]
pub use source::fuzz_sdk_records;
pub use watch::{Watch, watch_copy, watch_dispatch};

pub use crate::report::{Report, Stats};
