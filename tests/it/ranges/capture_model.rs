//! Random spans, regions, exclusions and windows on several threads, against a plain model.

use tracing::{Dispatch, Span, info, info_span};
use tracing_roctx::capture::{self, Window};
use tracing_roctx::roctx::Call;
use tracing_subscriber::prelude::*;

use crate::ranges::harness::*;
use crate::support::Child;
use crate::support::turns::{THREADS, Threads};

struct Entry {
    span: Span,
    label: String,
    thread: usize,
    is_chosen: bool,
    /// Whether the model has it on the profiler's stack.
    is_shown: bool,
}

/// Replays a thread's calls, and returns what was open at each mark and at the end.
fn stacks_at_marks(calls: &[Call]) -> (Vec<(String, Vec<String>)>, usize) {
    let (mut stack, mut seen) = (Vec::new(), Vec::new());
    for call in calls {
        match call {
            Call::Push(label) => stack.push(label.clone()),
            Call::Pop => drop(stack.pop().expect("a pop with no push")),
            Call::Mark(label) => seen.push((label.clone(), stack.clone())),
            _ => {}
        }
    }
    (seen, stack.len())
}

fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (skip, every) = (random.u64(..3), random.u64(1..3));
    let (layer, recorder) = recorded();
    let layer = layer.with_fields(true).with_capture(Window::new("step").skip(skip).every(every));
    let threads = Threads::new(&Dispatch::new(tracing_subscriber::registry().with(layer)));
    let dropped_before = tracing_roctx::status().dropped_ranges();

    let (mut entries, mut regions, mut exclusions) = (Vec::<Entry>::new(), Vec::new(), Vec::new());
    let (mut steps, mut marks) = (0, Vec::new());
    let exit = |entry: Entry, thread| {
        threads.run(thread, move || entry.span.with_subscriber(|(id, dispatch)| dispatch.exit(id)));
    };
    for n in 0..80 {
        let thread = random.usize(..THREADS);
        let is_open = |entries: &[Entry], regions: usize| {
            regions > 0 || entries.iter().any(|it| it.is_chosen)
        };
        match random.u32(..12) {
            choice @ 0..4 => {
                let is_step = choice == 0;
                let is_chosen = is_step && steps >= skip && (steps - skip) % every == 0;
                steps += u64::from(is_step);
                let span = threads.run(thread, move || {
                    let span = if is_step {
                        info_span!(parent: None, "step", n)
                    } else {
                        info_span!(parent: None, "s", n)
                    };
                    span.with_subscriber(|(id, dispatch)| dispatch.enter(id));
                    span
                });
                let is_shown =
                    exclusions.is_empty() && (is_chosen || is_open(&entries, regions.len()));
                let label = format!("{}{{n={n}}}", span.metadata().unwrap().name());
                entries.push(Entry { span, label, thread, is_chosen, is_shown });
            }
            4..7 if !entries.is_empty() => {
                let at = random.usize(..entries.len());
                let entry = entries.remove(at);
                let owner = entry.thread;
                if entry.is_shown && !exclusions.is_empty() {
                    // Ranges above it had to end, and cannot begin again during a pause.
                    entries[at..]
                        .iter_mut()
                        .filter(|it| it.thread == owner)
                        .for_each(|it| it.is_shown = false);
                }
                exit(entry, if random.u32(..4) == 0 { thread } else { owner });
                threads.run(owner, || info_span!(parent: None, "catch up").in_scope(|| ()));
            }
            7 if regions.is_empty() || random.u32(..3) == 0 => {
                regions.push(threads.run(thread, capture::region))
            }
            7 => {
                let region = regions.swap_remove(random.usize(..regions.len()));
                threads.run(thread, move || drop(region));
            }
            8 => match exclusions.pop() {
                Some(exclusion) => threads.run(thread, move || drop(exclusion)),
                None if random.bool() => exclusions.push(threads.run(thread, capture::exclude)),
                None => {}
            },
            _ => {
                threads.run(thread, move || info!("{n}"));
                if exclusions.is_empty() && is_open(&entries, regions.len()) {
                    let shown = entries.iter().filter(|it| it.thread == thread && it.is_shown);
                    marks.push((
                        n.to_string(),
                        shown.map(|it| it.label.clone()).collect::<Vec<_>>(),
                    ));
                }
            }
        }
        if !is_open(&entries, regions.len()) {
            entries.iter_mut().for_each(|entry| entry.is_shown = false);
        }
    }
    for entry in entries {
        let thread = entry.thread;
        exit(entry, thread);
    }
    drop((regions, exclusions));

    let (mut seen, mut left_open) = (Vec::new(), 0);
    for (marks, open) in recorder.calls_by_thread().iter().map(|calls| stacks_at_marks(calls)) {
        seen.extend(marks);
        left_open += open as u64;
    }
    // Ranges that were given up stay beneath all later ones, and are never popped.
    assert_eq!(left_open, tracing_roctx::status().dropped_ranges() - dropped_before, "seed {seed}");
    seen.sort_by_key(|(label, _)| label.parse::<u32>().unwrap());
    assert_eq!(seen.len(), marks.len(), "seed {seed}");
    for ((label, stack), (expected_label, expected)) in seen.iter().zip(&marks) {
        let is_right = label == expected_label
            && stack.ends_with(expected)
            && (stack.len() - expected.len()) as u64 <= left_open;
        assert!(
            is_right,
            "seed {seed}: mark {label} under {stack:?}, not {expected_label} under {expected:?}"
        );
    }
    let mut is_paused = false;
    for call in recorder.calls() {
        match call {
            Call::Pause | Call::Resume => {
                assert_eq!(is_paused, call == Call::Resume, "seed {seed}: {call:?} twice");
                is_paused = !is_paused;
            }
            Call::Pop => {}
            _ => assert!(!is_paused, "seed {seed}: {call:?} during a pause"),
        }
    }
}

#[test]
fn any_interleaving_gives_the_models_ranges() {
    // Regions are process-wide, so other tests must not share the process.
    Child::new().run(|| (0..150).for_each(check));
}
