//! Prints the summary of a thread trace.

fn main() {}
