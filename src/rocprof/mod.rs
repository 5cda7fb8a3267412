//! Reads the files of rocprofv3 into reports and timelines, on any OS.
//!
//! `files` reads each format into one `Trace` for a process, `run` ties its GPU work to its ranges
//! and gives the records, and `reader` does so for many inputs. It uses `export`, `report`, `record`
//! and `base`.

mod files;
mod inputs;
mod interner;
mod labels;
mod passes;
mod pending;
mod progress;
mod reader;
mod repeats;
mod run;
mod summary;
mod trace;

pub use reader::Reader;
