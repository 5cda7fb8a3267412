//! Ranges, marks and capture: on the recorder, on stand-ins and on AMD's libraries.

#[macro_use]
mod harness;

mod capture;
mod capture_model;
mod capture_settings;
mod composing;
mod direct;
mod exit;
mod kernels;
mod labels;
mod loading;
mod ordering;
mod process;
mod started;
