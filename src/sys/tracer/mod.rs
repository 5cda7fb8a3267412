//! HIP and its two tracers.
