//! `thread_trace`, on a stand-in decoder, on the real comgr and on AMD's decoder.

mod amd_build;
mod code_objects;
mod contract;
mod directory;
pub mod fixtures;
mod loading;
mod records;
mod summaries;
mod tables;
