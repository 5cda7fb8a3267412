//! A measured figure beside its goal, as a row of the table that `benches/run` ends with.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub const HEADER: &str = "| Figure | Measured | Target | Required | |\n|---|---|---|---|---|";

/// Prints the row of a figure that should be low. Returns whether it meets the requirement.
pub fn at_most(what: &str, measured: f64, target: f64, required: f64) -> bool {
    print_row(what, measured, [target, required], |goal| measured <= goal)
}

/// The same for one that should be high.
pub fn at_least(what: &str, measured: f64, target: f64, required: f64) -> bool {
    print_row(what, measured, [target, required], |goal| measured >= goal)
}

fn print_row(
    what: &str,
    measured: f64,
    [target, required]: [f64; 2],
    meets: impl Fn(f64) -> bool,
) -> bool {
    let verdict = match (meets(target), meets(required)) {
        (true, _) => "on target",
        (false, true) => "as required",
        (false, false) => "FAILED",
    };
    println!("| {what} | {measured:.3} | {target} | {required} | {verdict} |");
    meets(required)
}
