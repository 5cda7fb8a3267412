//! The sums, against a plain model that keeps every record.

use std::collections::BTreeSet;

use super::*;
use crate::report::{Operation, Span, Totals};

const PATHS: [&str; 7] = ["", "a", "a/b", "a/b/c", "a/a", "d", "d/b"];

struct Work {
    path: &'static str,
    launched_ns: Option<u64>,
    record: RawOp,
}

/// Starts are distinct, so that exactly one operation ends each idle time.
fn workload(random: &mut fastrand::Rng, count: usize) -> Vec<Work> {
    let mut start_ns = 1_000_000;
    let mut work = || {
        start_ns += random.u64(1..4000);
        let longest = random.choice([1, 300, 3000, 30_000]).unwrap();
        let name = random.choice(["x", "y", "z"]).unwrap();
        let record = RawOp {
            kind: random
                .choice([
                    OperationKind::Kernel,
                    OperationKind::Kernel,
                    OperationKind::Copy,
                    OperationKind::Fill,
                ])
                .unwrap(),
            device: random.choice(DEVICES).unwrap(),
            bytes: random.bool().then(|| random.u64(..1 << 30)),
            ..kernel(name, start_ns, start_ns + random.u64(..longest))
        };
        let launched_ns = (random.u8(..10) > 0).then(|| start_ns + 100 - random.u64(..50_000));
        let path = if launched_ns.is_some() { random.choice(PATHS).unwrap() } else { "" };
        Work { path, launched_ns, record }
    };
    (0..count).map(|_| work()).collect()
}

fn feed(feed: &mut Feed, work: &Work) {
    match work.launched_ns {
        Some(at_ns) => feed.launch(work.path, at_ns, &work.record),
        None => feed.op(&work.record),
    }
}

fn model(all: &[Work], chosen: impl Fn(&Work) -> bool) -> Totals {
    let (communication_ns, exposed_communication_ns) = (Some(0), Some(0));
    let mut totals = Totals { communication_ns, exposed_communication_ns, ..Totals::default() };
    for device in DEVICES {
        let on_device = || all.iter().filter(|work| work.record.device == device);
        // Each end of each operation, with how it changes (all that run, the chosen that run).
        let mut edges: Vec<_> = on_device()
            .flat_map(|work| {
                let mine = i64::from(chosen(work));
                [(work.record.start_ns, false, 1, mine), (work.record.end_ns, true, -1, -mine)]
            })
            .collect();
        edges.sort_unstable();
        let (mut running, mut mine_running) = (0, 0);
        for (index, &(at_ns, _, change, my_change)) in edges.iter().enumerate() {
            let stretch_ns = at_ns - edges[index.saturating_sub(1)].0;
            totals.busy_ns += if mine_running > 0 { stretch_ns } else { 0 };
            totals.idle_ns += if running == 0 && my_change == 1 { stretch_ns } else { 0 };
            running += change;
            mine_running += my_change;
        }
    }
    for Work { launched_ns, record, .. } in all.iter().filter(|work| chosen(work)) {
        totals.gpu_ns += record.end_ns - record.start_ns;
        match (record.kind, record.bytes) {
            (OperationKind::Kernel, _) => totals.kernels += 1,
            (OperationKind::Fill, _) => totals.fills += 1,
            (OperationKind::Copy, bytes) => {
                totals.copies += 1;
                totals.bytes += bytes.unwrap_or(0);
                totals.unsized_copies += u64::from(bytes.is_none());
            }
        }
        if let Some(wait_ns) = launched_ns.map(|at_ns| record.start_ns.saturating_sub(at_ns)) {
            totals.waits += 1;
            totals.wait_ns += wait_ns;
            totals.max_wait_ns = totals.max_wait_ns.max(wait_ns);
        }
    }
    totals
}

fn check_operations(span: &Span, all: &[Work]) {
    let path = span.path.join("/");
    let own = || all.iter().filter(|work| work.path == path).map(|work| &work.record);
    assert_eq!(span.own_gpu_ns, own().map(RawOp::duration_ns).sum::<u64>());
    assert_eq!(span.operations.iter().map(|each| each.count).sum::<u64>(), own().count() as u64);
    assert!(span.operations.is_sorted_by_key(|each| std::cmp::Reverse(each.gpu_ns)));
    for operation in &span.operations {
        let Operation { kind, name, count, gpu_ns, min_ns, max_ns, .. } = operation;
        let kind = format!("{kind:?}");
        let same = own().filter(|it| it.name.as_str() == name && format!("{:?}", it.kind) == kind);
        let mut times: Vec<_> = same.map(RawOp::duration_ns).collect();
        times.sort_unstable();
        assert_eq!((*count, *gpu_ns), (times.len() as u64, times.iter().sum()));
        assert_eq!((min_ns, max_ns), (&times[0], times.last().unwrap()));
        for (found, quantile) in [(operation.p50_ns, 0.5), (operation.p99_ns, 0.99)] {
            let exact = times[(quantile * times.len() as f64).ceil() as usize - 1];
            assert!(found.abs_diff(exact) <= exact / 100, "{found} for {exact}");
        }
    }
}

fn check(report: &Report, all: &[Work]) {
    assert_eq!((report.late_operations, report.rounded_operations), (0, 0));
    assert_eq!(report.total, model(all, |_| true));
    assert_eq!(report.unattributed.total, model(all, |work| work.path.is_empty()));
    assert_eq!(report.spans.len(), PATHS.len() - 1);
    for path in &PATHS[1..] {
        let inside = |work: &Work| std::path::Path::new(work.path).starts_with(path);
        assert_eq!(report.span(path).unwrap().total, model(all, inside), "{path}");
    }
    report.rows().for_each(|span| check_operations(span, all));
    for (found, device) in report.devices.iter().zip(DEVICES) {
        let expected = model(all, |work| work.record.device == device);
        assert_eq!(
            (found.operations, found.gpu_ns, found.busy_ns, found.idle_ns),
            (expected.operations(), expected.gpu_ns, expected.busy_ns, expected.idle_ns)
        );
    }
}

#[test]
fn records_in_any_order_give_the_models_totals() {
    // The last is several times the backlog at which sweeping begins.
    for (seed, count) in [(1, 200), (2, 200), (3, 3000), (4, 50_000)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut all = workload(&mut random, count);
        all.chunks_mut(count / 3).for_each(|batch| random.shuffle(batch));
        let mut pending: BTreeSet<_> = all.iter().map(|work| work.record.start_ns).collect();
        let mut pipeline = Feed::new();
        for (index, work) in all.iter().enumerate() {
            feed(&mut pipeline, work);
            pending.remove(&work.record.start_ns);
            pipeline.consumer.settle(pending.first().copied().unwrap_or(u64::MAX));
            if index == count / 2 {
                check(&pipeline.report(0), &all[..=index]);
            }
        }
        check(&pipeline.report(0), &all);
    }
}

#[test]
fn a_merged_report_has_the_sums_and_percentiles_of_all_ranks() {
    let mut random = fastrand::Rng::with_seed(5);
    let ranks = [900, 1500, 1000].map(|count| workload(&mut random, count));
    let reports = [0, 1, 2].map(|rank| {
        let mut pipeline = Feed::new();
        ranks[rank].iter().for_each(|work| feed(&mut pipeline, work));
        pipeline.report(rank as u32)
    });
    let merge = |reports: &[&Report]| {
        let mut merged = Report::default();
        reports.iter().for_each(|report| merged.merge(report).unwrap());
        merged
    };
    let [a, b, c] = &reports;
    let mut merged = merge(&[a, b, c]);
    assert_eq!(merge(&[a]), *a);
    assert_eq!(merge(&[a, &merge(&[b, c])]), merged);

    let all: Vec<_> = ranks.into_iter().flatten().collect();
    for span in merged.rows() {
        check_operations(span, &all);
        let theirs = |report: &Report| report.rows().find(|it| it.path == span.path).unwrap().total;
        let totals = reports.each_ref().map(theirs);
        assert_eq!(span.total.busy_ns, totals.iter().map(|it| it.busy_ns).sum::<u64>());
        let slowest = span.slowest.unwrap();
        assert_eq!(slowest.gpu_ns, totals.iter().map(|it| it.gpu_ns).max().unwrap());
        assert_eq!(slowest.gpu_ns, totals[slowest.process].gpu_ns);
    }
    let timeless = |totals| Totals { busy_ns: 0, idle_ns: 0, ..totals };
    assert_eq!(timeless(merged.total), timeless(model(&all, |_| true)));
    assert_eq!(merged.devices.iter().map(|device| device.processes).collect::<Vec<_>>(), [3, 3]);
    assert!(merged.to_string().contains("Only 3 of the job's 4 ranks"));

    let before = merged.clone();
    let error = merged.merge(b).unwrap_err().to_string();
    assert!(error.contains("rank 1 on node7 is in both reports"), "{error}");
    assert_eq!(merged, before);
}

#[test]
fn a_span_that_one_rank_lacks_names_the_other() {
    let [mut first, second] = [(0, "load"), (1, "save")].map(|(rank, path)| {
        let mut feed = Feed::new();
        feed.launch(path, 5, &kernel("k", 10, 20));
        feed.report(rank)
    });
    first.devices[0].host = "node8".into();
    first.merge(&second).unwrap();
    let slowest = |path| first.span(path).unwrap().slowest.unwrap().process;
    assert_eq!((slowest("load"), slowest("save")), (0, 1));
    assert_eq!(first.unattributed.slowest, None);
    assert_eq!(first.devices.len(), 2, "GPU 0 of two hosts");
}

#[test]
fn only_entries_that_launched_count() {
    let mut feed = Feed::new();
    feed.entry("a/b", 10, 30, true);
    feed.entry("a/b", 40, 45, true);
    feed.entry("a/b", 50, 90, false);
    feed.entry("quiet", 50, 90, false);
    let report = feed.report(0);
    let rows: Vec<_> = report.spans.iter().map(|it| (it.name(), it.entries, it.cpu_ns)).collect();
    assert_eq!(rows, [("a", 0, 0), ("b", 2, 25)]);
}

#[test]
fn the_time_before_the_start_is_left_out() {
    let mut feed = Feed::to(ReportBuilder::new(process(0), 1000));
    feed.entry("train/warm_up", 5, 20, true);
    feed.launch("train/step", 1000, &kernel("k", 1500, 1600));
    feed.entry("train", 0, 1700, true);
    let report = feed.consumer.finish(Stats::default(), 1800);
    assert_eq!(report.spans.iter().map(Span::name).collect::<Vec<_>>(), ["train", "step"]);
    assert_eq!((report.total.gpu_ns, report.total.idle_ns), (100, 0));
    assert_eq!((report.spans[0].cpu_ns, report.processes[0].elapsed_ns), (700, 800));
}
