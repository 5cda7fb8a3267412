//! Tells the user of a mistake in the set-up.

use std::io::Write;

/// Unlike `eprintln!`, it does not panic if stderr is closed.
pub(crate) fn warn(problem: &str) {
    let _ = std::io::stderr().write_all(format!("tracing-roctx: {problem}\n").as_bytes());
}
