//! The sources of GPU records.
