//! The HSA runtime as a profiler sees it: agents, memory, queues, signals and the clock.
//!
//! HSA is the layer below HIP. Use this module to name and describe devices, and to time work that
//! a program writes to its own queues (see [`activity::watch_dispatch`]). Allocating memory and
//! building packets are left to the program; `raw` methods give it the handles.
//!
//! ```
//! use tracing_roctx::hsa::{AgentKind, Runtime};
//!
//! match Runtime::start() {
//!     Ok(runtime) => {
//!         for agent in runtime.agents()? {
//!             if agent.kind() == AgentKind::Gpu {
//!                 println!("{}: {} compute units", agent.name()?, agent.compute_units()?);
//!             }
//!         }
//!     }
//!     Err(error) => assert!(error.is_unavailable()),
//! }
//! # Ok::<(), tracing_roctx::Error>(())
//! ```
//!
//! [`activity::watch_dispatch`]: crate::activity::watch_dispatch

// This folder may use `base` and `sys`.
mod agent;
mod ordinal;
mod queue;
mod runtime;
mod signal;

pub use agent::{Agent, AgentKind, Cache};
#[cfg(fuzzing)]
pub use ordinal::fuzz_visible_devices;
pub(crate) use ordinal::hip_ordinal;
pub use queue::Queue;
pub use runtime::Runtime;
pub use signal::Signal;

pub use crate::sys::hsa::{Kernel, Memory, Segment};
