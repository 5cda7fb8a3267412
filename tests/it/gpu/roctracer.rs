//! What is particular to roctracer.
