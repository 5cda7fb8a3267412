//! How a tracer is chosen and started, and what is said when none can work.

mod fallback;
mod hip_installs;
mod host;
mod rig;
mod sdk_checks;
