//! A measured figure beside its goal, as a row of the table that `benches/run` ends with.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub const HEADER: &str = "| Figure | Measured | Target | Required | |\n|---|---|---|---|---|";

/// Prints the row of a figure that should be low. Returns whether it meets the requirement.
pub fn at_most(what: &str, measured: f64, target: f64, required: f64) -> bool {
    print_row(what, measured, [target, required], |goal| measured <= goal)
}

/// A figure of ours, and of the least that any client of the same tracer can do.
pub struct BesideLeast {
    pub ours: f64,
    pub least: f64,
    /// Ours, with what the least client adds taken off.
    pub own_part: f64,
}

/// As [`at_most`]. Where even the least client misses the requirement, our own part must meet it.
pub fn at_most_if_in_reach(what: &str, figure: BesideLeast, target: f64, required: f64) -> bool {
    let BesideLeast { ours, least, own_part } = figure;
    if ours <= required || least <= required {
        return at_most(what, ours, target, required);
    }
    println!("| {what} | {ours:.3} | {target} | {required} | out of reach |");
    println!("| - the least client | {least:.3} | {target} | {required} | out of reach |");
    at_most("- without what the least client adds", own_part, target, required)
}

/// The same as [`at_most`] for a figure that should be high.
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
