//! The HSA runtime as a profiler sees it.
