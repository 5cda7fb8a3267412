//! Publishes a run's totals through the `metrics` facade, as what each report adds to the last.
//!
//! `series` says what is published, `publisher` works out the increments, and `thread` is the one
//! thread that calls the program's recorder. It uses `report`, `sys` and `base`.

mod publisher;
mod series;
#[cfg(test)]
mod tests;
mod thread;

pub(crate) use publisher::Publisher;
pub(crate) use thread::MetricsThread;
