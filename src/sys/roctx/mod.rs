//! The roctx libraries. It uses `base` and the loader in `sys`.

mod api;

pub(crate) use api::{Api, LEGACY, SDK, Terminated};
