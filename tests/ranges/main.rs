//! Ranges, marks and capture: on the recorder, on stand-ins and on AMD's libraries.
#![cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]

#[path = "../support/gpu.rs"]
mod gpu;
#[macro_use]
mod harness;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/turns.rs"]
mod turns;

mod capture;
mod capture_model;
mod capture_settings;
mod composing;
mod direct;
mod kernels;
mod labels;
mod loading;
mod ordering;
mod process;
