//! Decodes thread traces.
