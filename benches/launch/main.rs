//! What one kernel launch costs its thread under `ActivityLayer`, beside clients that do less.
//!
//! ```sh
//! TRACING_ROCTX_BACKEND=roctracer ROCM_PATH=/opt/rocm cargo bench --bench launch
//! ```
//!
//! A tracer has one client per process, so each subject is a process. They stay alive and take
//! turns at short batches, so that a busy machine slows all alike.

#[cfg(target_os = "linux")]
mod compare;
#[cfg(target_os = "linux")]
mod counter;
#[cfg(target_os = "linux")]
#[path = "../../examples/hip/mod.rs"]
mod hip;

fn main() {
    #[cfg(target_os = "linux")]
    match std::env::var(compare::SUBJECT) {
        Ok(subject) => compare::run_subject(&subject),
        Err(_) => compare::compare_all(),
    }
}
