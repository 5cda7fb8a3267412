//! Finds a kernel's slow instructions in the thread traces that `rocprofv3 --att` records.
//!
//! A *thread trace* is the GPU's log of the instructions that its waves executed. A *wave* is a
//! group of 32 or 64 GPU threads that run in lockstep.
//!
//! ```text
//! rocprofv3 --att --kernel-trace --marker-trace --kernel-rename --output-format csv -d out -- ./app
//! ```
//!
//! ```no_run
//! use tracing_roctx::thread_trace::Decoder;
//!
//! let summary = Decoder::load()?.summarize_path("out")?;
//! println!("{summary}");
//! for kernel in &summary.kernels {
//!     if let Some(hottest) = kernel.hotspots.first() {
//!         println!("{:?}: {:?} took {} cycles", kernel.span, hottest.text, hottest.cost.latency);
//!     }
//! }
//! # Ok::<(), tracing_roctx::Error>(())
//! ```
//!
//! It needs AMD's decoder library at run time, but no GPU.
//!
//! | To get | Use |
//! |---|---|
//! | The [`Summary`] of a directory or file | [`Decoder::summarize_path`] |
//! | That of a [`Trace`], with your choice of [`InstructionText`] | [`Decoder::summarize`] |
//! | Each [`Record`] | [`Decoder::visit`], [`Decoder::collect`] |
//!
//! # Events
//!
//! [`Summary::emit`] uses targets under `tracing_roctx::thread_trace::`. All but `note` and
//! `problem` have the fields `kernel` and `complete`, and where known `span`, `process` and
//! `dispatch`. Times are in shader cycles.
//!
//! | Target | Level | Further fields |
//! |---|---|---|
//! | `kernel` | INFO | `waves`, `traced_waves`, `sampled_waves`, `wave_cycles`, `instructions`, `addressed_instructions`, `latency`, `stall`, `idle` |
//! | `occupancy` | INFO | `shader_engine`, `cycles`, `peak`, `mean` |
//! | `state` | INFO | `state`, `cycles` |
//! | `category` | INFO | `category`, `hits`, `latency`, `stall` |
//! | `hotspot` | INFO | `rank`, `code_object`, `address`, `instruction`, `source`, `hits`, `latency`, `stall` |
//! | `note` | INFO | `message` |
//! | `problem` | WARN | `message` |

// May use `base` and `sys`. `decoder` turns a `trace` into `record`s with the help of `text`,
// `summary` adds those up, and `directory` does so for all of rocprofv3's files.
mod decoder;
mod directory;
mod file;
#[cfg(fuzzing)]
mod fuzz;
mod locate;
mod record;
mod summary;
mod text;
mod trace;

pub use decoder::{Decoder, Outcome};
pub use directory::Progress;
pub use file::{MAX_BYTES, MOST_BYTES};
#[cfg(fuzzing)]
pub use fuzz::*;
pub use record::{
    Address, Category, Info, InfoKind, Instruction, OccupancyEvent, OtherSimd, PerfEvent, Place,
    RealTime, Record, ShaderData, State, Wave,
};
pub use summary::{Cost, Hotspot, Kernel, Occupancy, Summary};
pub use text::{CodeObject, CodeTable, InstructionText, Line, NoText, Placement};
pub use trace::{Header, Trace};
