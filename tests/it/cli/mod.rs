//! The `tracing-roctx` program, run as a user would.

mod doctor;
mod hotspots;
mod program;
