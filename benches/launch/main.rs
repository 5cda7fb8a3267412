//! What one kernel launch costs its thread under `ActivityLayer`, beside clients that do less.
//!
//! ```sh
//! TRACING_ROCTX_BACKEND=roctracer ROCM_PATH=/opt/rocm cargo bench --bench launch
//! ```
//!
//! A tracer has one client per process, so each contender is a process. They stay alive and take
//! turns at short batches, so that a busy machine slows all alike.

#[cfg(target_os = "linux")]
mod counter;
#[cfg(target_os = "linux")]
#[path = "../../examples/hip/mod.rs"]
mod hip;
#[cfg(target_os = "linux")]
mod race;

fn main() {
    #[cfg(target_os = "linux")]
    match std::env::var(race::CONTENDER) {
        Ok(contender) => race::contend(&contender),
        Err(_) => race::judge(),
    }
}
