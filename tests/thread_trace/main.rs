//! `thread_trace`, on a stand-in decoder, on the real comgr and on AMD's decoder.
#![cfg(all(target_os = "linux", feature = "thread-trace", not(feature = "disable")))]

mod amd_build;
mod code_objects;
mod contract;
mod directory;
mod example;
mod fixtures;
mod loading;
mod memory;
mod records;
mod summaries;
#[path = "../support/mod.rs"]
mod support;
mod tables;
