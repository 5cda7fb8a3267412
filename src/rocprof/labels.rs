//! Reads the labels that `RoctxLayer` gives to ranges and marks.

/// `RoctxLayer` cuts a label here, and longer labels of other programs are cut here too.
pub(super) const MAX_LABEL_BYTES: usize = 1024;

/// The first mark of a thread that launches work for others, inside copies of their ranges.
/// `tracing-roctx-burn` makes it.
pub(super) const REPEATS_RANGES: &str = "repeats the ranges of other threads";

/// The label without its fields: `step` for `step{n=1 loss=0.5}`.
pub(super) fn span_name(label: &str) -> &str {
    // A cut ends on a character boundary, up to three bytes early.
    if !label.ends_with('}') && label.len() < MAX_LABEL_BYTES - 3 {
        return label;
    }
    let starts_with_field = |text: &str| {
        let is_in_name = |c: char| c.is_alphanumeric() || "_.#-".contains(c);
        let rest = text.trim_start_matches(is_in_name);
        rest.len() < text.len() && rest.starts_with('=')
    };
    let mut braces = label.match_indices('{').map(|(at, _)| at);
    braces
        .find(|&at| at > 0 && starts_with_field(&label[at + 1..]))
        .map_or(label, |at| &label[..at])
}

/// The name in the mark `thread: NAME`.
pub(super) fn thread_name(label: &str) -> Option<&str> {
    label.strip_prefix("thread: ")
}

/// One of the marks `start #7: LABEL` and `end #7: LABEL`.
pub(super) struct PairedMark<'a> {
    pub(super) is_start: bool,
    pub(super) number: u64,
    pub(super) label: &'a str,
}

impl<'a> PairedMark<'a> {
    pub(super) fn parse(label: &'a str) -> Option<Self> {
        let start = label.strip_prefix("start #");
        let (number, label) = start.or_else(|| label.strip_prefix("end #"))?.split_once(':')?;
        Some(Self { is_start: start.is_some(), number: number.parse().ok()?, label: label.trim() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_are_taken_off_a_name() {
        let cut = format!("step{{text={}", "é".repeat(506));
        for label in ["step", "step{n=1}", "step{a.b=Point { x=1 } c=2}", "step{r#in=}", &cut] {
            assert_eq!(span_name(label), "step", "{label}");
        }
        assert_eq!(span_name("f::{{closure}}{n=1}"), "f::{{closure}}");
        for label in ["GET /{id}", "{n=1}", "run(rows=4)", "f{n=1} again", "f::{lambda(int)#1}"] {
            assert_eq!(span_name(label), label);
        }
    }
}
