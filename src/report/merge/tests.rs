//! Merges of reports that were made from literal records.

use crate::record::{Consumer, Coverage, RawOp, Record};
use crate::report::builder::tests::{Feed, free, kernel, malloc, path, sync};
use crate::report::model::ProcessTime;
use crate::report::{Report, Span, Totals};

/// Adds some of every kind of record, from `start_ns` on. Ranks differ in which spans launch.
fn run(feed: &mut Feed, seed: u64, start_ns: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for index in 0..40 {
        let (ns, length) = (start_ns + 1000 * index, random.u64(1..900));
        let span = ["step", "step/a", "step/b", "load"][index as usize % 4];
        feed.position(span, ns);
        feed.call(span, ns, &malloc(ns, length, ns..ns + 1));
        feed.call(span, ns, &[free(ns, ns + 2..ns + 3), sync(ns + 2..ns + 9)][random.usize(..2)]);
        if span != "load" && (span != "step/b" || seed.is_multiple_of(2)) {
            let name = random.choice(["gemm", "ncclKernel"]).unwrap();
            let captured = path(random.choice(["", "x", "x/y"]).unwrap());
            feed.launch(
                span,
                ns + 10,
                &RawOp { captured, ..kernel(name, ns + 20, ns + 20 + length) },
            );
            feed.occurrence(span, index, Some(length), length / 2);
            feed.group("tenant", random.choice(["a", "b"]).unwrap(), length);
            feed.quantity(span, "tokens", length as f64);
        } else if span == "load" {
            feed.occurrence(span, index, None, length);
        }
    }
}

fn rank(rank: u32) -> Report {
    let mut feed = Feed::covered();
    run(&mut feed, rank.into(), 1000);
    feed.report(rank)
}

fn merged(reports: &[&Report]) -> Report {
    Report::merge_all(reports.iter().copied().cloned()).unwrap()
}

#[test]
fn a_merge_has_what_one_process_with_all_the_records_would() {
    let mut whole = Feed::covered();
    (0..3).for_each(|seed| run(&mut whole, seed, 1000 + 100_000 * seed));
    let (whole, parts) = (whole.report(0), [0, 1, 2].map(rank));
    let all = merged(&parts.each_ref());
    assert_eq!(all.groups, whole.groups);
    assert_eq!(all.all_spans().count(), whole.all_spans().count());
    assert!(parts[1].host_span("step/b").is_some() && all.host_span("step/b").is_none());

    // The one process also has gaps between the runs.
    let figures = |span: &Span| {
        let busy = |total| Totals { idle_ns: 0, ..total };
        let captured =
            span.captured.iter().map(|it| (it.path.clone(), busy(it.total), it.operations.clone()));
        let calls = span.calls.iter().map(|it| (it.name.clone(), it.count, it.host_ns, it.bytes));
        let occurrences = span.occurrences.clone().map(|mut it| {
            it.slowest.iter_mut().for_each(|it| it.process = 0);
            it
        });
        let held = span.holding.map(|it| (it.bytes, it.occurrences, it.allocating_occurrences));
        let lists = (captured.collect::<Vec<_>>(), calls.collect::<Vec<_>>());
        (span.path.clone(), busy(span.total), lists, occurrences, held, span.quantities.clone())
    };
    for (found, expected) in all.all_spans().zip(whole.all_spans()) {
        assert_eq!(figures(found), figures(expected));
        let in_part = |part: &Report| part.all_spans().find(|it| it.path == found.path).cloned();
        let in_parts = parts.each_ref().map(|part| in_part(part).unwrap());
        assert_eq!(found.stalled_ns, in_parts.iter().map(|it| it.stalled_ns).sum());
        let times = found.gpu_ns_by_process.iter().map(|it| it.gpu_ns);
        assert!(times.eq(in_parts.iter().map(|it| it.total.gpu_ns)));
        for slow in found.occurrences.iter().flat_map(|it| &it.slowest) {
            let theirs = &in_parts[slow.process].occurrences.as_ref().unwrap().slowest;
            assert!(theirs.iter().any(|it| (it.index, it.cpu_ns) == (slow.index, slow.cpu_ns)));
        }
    }
    assert_eq!(all.devices[0].peak_bytes, parts.iter().map(|it| it.devices[0].peak_bytes).sum());
    assert_eq!((all.unknown_stalled_ns, all.notes.len()), (0, 0));

    let [a, b, c] = &parts;
    assert_eq!(merged(&[a, &merged(&[b, c])]), all);
    assert_eq!(merged(&[&Report::default(), a]), *a);
}

#[test]
fn a_figure_that_only_some_have_is_left_out_in_any_order() {
    let mut feed = Feed::new();
    feed.launch("step", 1, &kernel("k", 10, 20));
    feed.launch("step", 2, &kernel("k", 25, 30));
    let (mut bare, full, more) = (feed.report(9), rank(0), rank(2));
    bare.total.communication_ns = None;
    let stepwise = merged(&[&merged(&[&full, &bare]), &more]);
    for all in [merged(&[&bare, &full]), merged(&[&full, &bare]), stepwise] {
        for span in all.all_spans() {
            let Span { total, stalled_ns, occurrences, holding, calls, .. } = span;
            assert_eq!((total.without_host_figures(), total.communication_ns), (*total, None));
            assert!(
                stalled_ns.is_none()
                    && occurrences.is_none()
                    && holding.is_none()
                    && calls.is_empty()
            );
        }
        assert_eq!((all.host_spans.len(), all.devices[0].peak_bytes), (0, None));
        assert_eq!(all.unknown_stalled_ns, all.devices[0].idle_ns);
        assert!(all.groups.iter().all(|group| group.total.incomplete));
        let has_tokens = |path| all.span(path).unwrap().quantities.contains_key("tokens");
        assert_eq!((has_tokens("step"), has_tokens("step/a")), (false, true));
        let [note] = &all.notes[..] else { panic!("{:?}", all.notes) };
        assert!(note.contains("blocking calls") && note.contains("\"tokens\""), "{note}");
    }
}

#[test]
fn a_process_that_was_not_measured_marks_the_others_figures_and_keeps_them() {
    let mut feed = Feed::new();
    feed.consumer.add(&Record::Coverage(Coverage::default()));
    let unmeasured = Report { not_measured: Some("no GPU".into()), ..feed.report(1) };
    let (measured, all) = (rank(0), merged(&[&unmeasured, &rank(0)]));
    assert_eq!(all.total, Totals { incomplete: true, ..measured.total });
    assert_eq!(all.not_measured.as_deref(), Some("rank 1 on node7: no GPU"));
    assert!(all.host_spans[0].total.incomplete && all.groups[0].total.incomplete);
}

#[test]
fn a_value_that_another_process_may_have_under_other_is_incomplete() {
    let [first, second] = [(0, ["a", "b"]), (1, ["a", "(other)"])].map(|(rank, values)| {
        let mut feed = Feed::new();
        feed.launch("a", 1, &kernel("k", 10, 20));
        values.iter().for_each(|value| feed.group("user", value, 5));
        feed.report(rank)
    });
    let all = merged(&[&first, &second]);
    let marks = ["a", "b", "(other)"].map(|it| all.group("user", it).unwrap().total.incomplete);
    assert_eq!(marks, [false, true, false]);
}

#[test]
fn of_many_ranks_the_slow_one_is_kept_and_notes_are_bounded() {
    let all = Report::merge_all((0..200).map(|rank| {
        let mut feed = Feed::new();
        feed.launch("step", 1, &kernel("k", 10, if rank == 150 { 90 } else { 20 }));
        feed.launch(&format!("only {rank}"), 1, &kernel("k", 10, 11));
        Report { notes: vec!["same".into(), rank.to_string()], ..feed.report(rank) }
    }));
    let all = all.unwrap();
    let times = &all.spans[0].gpu_ns_by_process;
    assert_eq!((times.len(), times.last().unwrap().process), (ProcessTime::MAX, 150));
    assert_eq!((all.spans.len(), all.notes.len(), &*all.notes[2]), (201, 65, "1"));
}

#[cfg(feature = "json")]
#[test]
fn every_figure_is_saved_and_a_damaged_one_is_refused() {
    let all = merged(&[&rank(0), &rank(1)]);
    assert_eq!(Report::from_json(all.to_json()).unwrap(), all);
    crate::export::load::fuzz_saved_report(all.to_json().as_bytes());

    let json: serde_json::Value = serde_json::from_str(&all.to_json()).unwrap();
    assert_eq!(json["version"], 1);
    let first = |list: &str| json.pointer(&format!("{list}/0")).unwrap().clone();
    for (pointer, value, cause) in [
        ("/spans/0/stalled_ns", 1.into(), "stalls do not add up"),
        ("/spans/0/occurrences/count", 1.into(), "does not match its occurrences"),
        ("/spans/0/occurrences/slowest/0/process", 2.into(), "process that is not there"),
        ("/spans/0/captured/0/total/gpu_ns", 1.into(), "captured work in which the span \"x\""),
        ("/spans/0/calls/1", first("/spans/0/calls"), "a call twice"),
        ("/groups/1", first("/groups"), "a group twice"),
        ("/host_spans/0/path/0", "step".into(), "\"step\" is there twice"),
        ("/host_spans/0/total/kernels", 1.into(), "host span with GPU work"),
        ("/host_spans/0/path", vec!["a"; 129].into(), "nested 129 deep"),
        ("/spans/0/captured/0/path", vec!["a"; 129].into(), "nested 129 deep"),
    ] {
        let mut json = json.clone();
        *json.pointer_mut(pointer).unwrap() = value;
        let error = Report::from_json(json.to_string()).unwrap_err().to_string();
        assert!(error.contains(cause), "{pointer}: {error}");
    }
}
