//! The `tracing-roctx` program, run as a user would.

mod diff;
mod doctor;
mod hotspots;
mod program;
mod run;
mod run_rocprof;
mod show;
mod traces;
