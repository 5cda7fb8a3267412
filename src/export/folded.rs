//! Folded stacks: a line for each kernel of each span, with its frames and its nanoseconds.

use super::caveats::caveats;
use super::stacks::{self, WHOLE_NAMES};
use crate::base::text::printable;
use crate::report::Report;

/// Each line repeats its span's path. Once the lines have this many bytes of paths, the remaining
/// kernels of each span share one frame.
const MAX_PATH_BYTES: usize = 64 << 20;

pub(super) fn of_report(report: &Report) -> String {
    // The format has no comments that every reader skips, but a stack with no time does no harm.
    let notes = caveats(report).into_iter().map(|note| format!("(note);{} 0", frame(&note)));
    lines(report, WHOLE_NAMES).into_iter().chain(notes).map(|line| line + "\n").collect()
}

/// The lines with GPU time, in which a name takes at most `columns`.
pub(super) fn lines(report: &Report, columns: usize) -> Vec<String> {
    // inferno's sums are unchecked, and a loaded file can hold any number.
    let (mut spare_ns, mut spare_bytes) = (u64::MAX / 2, MAX_PATH_BYTES);
    let mut lines = Vec::new();
    stacks::for_each(report, columns, frame, |frames, mut leaves| {
        let stack = frames.join(";") + ";";
        let rest = leaves.split_off(leaves.len().min(spare_bytes / stack.len()));
        spare_bytes -= leaves.len() * stack.len();
        let rest_ns = rest.iter().map(|leaf| leaf.gpu_ns).fold(0, u64::saturating_add);
        let shown = leaves.into_iter().map(|leaf| (leaf.name, leaf.gpu_ns));
        for (name, ns) in shown.chain([(format!("({} more)", rest.len()), rest_ns)]) {
            let ns = ns.min(spare_ns);
            spare_ns -= ns;
            if ns > 0 {
                lines.push(format!("{stack}{name} {ns}"));
            }
        }
    });
    lines
}

/// A name that inferno will not read as two frames, a count, a comment or an annotation.
fn frame(name: &str) -> String {
    const NO_BREAK_SPACE: &str = "\u{a0}";
    let mut name = xml_text(name).trim().replace(';', ",");
    if let Some(space) = name.rfind(' ')
        && name[space + 1..].chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        name.replace_range(space..=space, NO_BREAK_SPACE);
    }
    if name.starts_with("# ") {
        name.replace_range(1..2, NO_BREAK_SPACE);
    }
    if ["_[k]", "_[w]", "_[i]", "_[j]"].iter().any(|tag| name.ends_with(tag))
        || matches!(&*name, "" | "-" | "--")
    {
        name = format!("\"{name}\"");
    }
    name
}

/// inferno escapes markup, but not the characters that XML forbids.
pub(super) fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], " ")
}
