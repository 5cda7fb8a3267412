//! Reads the files of rocprofv3 into reports and timelines, on any OS.
//!
//! `files` reads each format into one `Trace` for a process, `run` ties its GPU work to its ranges
//! and gives the records, and `reader` does so for many inputs. It uses `export`, `report`, `record`,
//! `sys` and `base`.

mod files;
#[cfg(any(fuzzing, test))]
mod fuzz;
mod inputs;
mod interner;
mod labels;
mod passes;
mod progress;
mod reader;
mod repeats;
mod run;
mod summary;
mod trace;

#[cfg(fuzzing)]
pub use fuzz::{fuzz_rocprof_csv, fuzz_rocprof_json};
pub use reader::Reader;
