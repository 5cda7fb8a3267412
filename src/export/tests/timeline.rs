//! The timeline's tracks and names, and its writer when the disk stalls.

use std::collections::BTreeMap;

use serde_json::Value;

use super::*;
use crate::export::{Output, Timeline};
use crate::record::{CallKind, Consumer, Direction, Gap, RawCall, Record, SpanEntry};

fn alone() -> crate::report::Process {
    crate::report::Process { rank: None, ..process(0) }
}

fn nanoseconds(value: &Value) -> u64 {
    (value.as_f64().unwrap() * 1000.).round() as u64
}

#[test]
fn slices_of_one_track_never_overlap() {
    let folder = tempfile::tempdir().unwrap();
    let outputs = [Output::new(&folder.path().join("run.trace.json"), &alone())];
    let mut feed = Feed::to(outputs[0].timeline(&alone()).unwrap());
    let mut random = fastrand::Rng::with_seed(8);
    let name = "k\"\\\n<行>";
    let mut sum_ns = 0;
    for queue in [0, 1] {
        // Queue 0 runs one at a time, and queue 1 up to three.
        let mut starts: Vec<u64> = (1..=2000).map(|index| index * 1001).collect();
        starts.chunks_mut(50).for_each(|batch| random.shuffle(batch));
        for start_ns in starts {
            let ns = random.u64(1..=1001 + 2000 * queue);
            sum_ns += ns;
            feed.launch("a", 1, &RawOp { queue, ..kernel(name, start_ns, start_ns + ns) });
        }
    }
    outputs[0].write(&Report::default(), true);

    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["cat"] == "kernel") {
        assert_eq!(event["name"], name);
        let slice = (nanoseconds(&event["ts"]), nanoseconds(&event["dur"]));
        tracks.entry(event["tid"].as_u64()).or_default().push(slice);
    }
    assert_eq!(tracks.values().flatten().map(|slice| slice.1).sum::<u64>(), sum_ns);
    assert_eq!(tracks.values().next().unwrap().len(), 2000, "queue 0 needs one track");
    assert!((4..=6).contains(&tracks.len()), "{}", tracks.len());
    for slices in tracks.values_mut() {
        slices.sort_unstable();
        assert!(slices.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
    }
}

#[test]
fn a_stalled_disk_costs_events_and_never_blocks() {
    const COUNT: u64 = 20_000;
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe.trace.json");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let outputs = [Output::new(&pipe, &alone())];
    let mut feed = Feed::to(outputs[0].timeline(&alone()).unwrap());
    let record = kernel(&"k".repeat(1000), 10, 10);
    let mut totals = Feed::new();
    (0..COUNT).for_each(|_| _ = (feed.op(&record), totals.op(&record)));

    let reader = std::thread::spawn(|| std::fs::read(pipe).unwrap());
    let report = totals.report(0);
    outputs[0].write(&report, true);
    let events: Vec<Value> = serde_json::from_slice(&reader.join().unwrap()).unwrap();
    let dropped = COUNT - events.iter().filter(|event| event["cat"] == "kernel").count() as u64;
    assert!(dropped > 0);
    assert_eq!(report.total.kernels, COUNT);
    let count = format!(" {dropped} spans and operations");
    assert!(events.last().unwrap()["name"].as_str().unwrap().contains(&count));
    assert!(
        crate::base::status::snapshot().problems().iter().any(|problem| problem.contains(&count))
    );
}

/// The timeline of what `body` feeds, ended with `report`.
fn timeline_of(
    report: &Report,
    body: impl FnOnce(&mut Feed<Timeline>),
) -> (tempfile::TempPath, Vec<Value>) {
    let path = tempfile::NamedTempFile::with_suffix(".trace.json").unwrap().into_temp_path();
    let output = Output::new(&path, &alone());
    body(&mut Feed::to(output.timeline(&alone()).unwrap()));
    output.write(report, true);
    let events = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    (path, events)
}

fn texts<'a>(events: &'a [Value], key: &str, value: &str, pointer: &str) -> Vec<&'a str> {
    let chosen = events.iter().filter(|event| event[key] == value);
    chosen.map(|event| event.pointer(pointer).and_then(Value::as_str).unwrap_or("")).collect()
}

#[test]
fn streams_that_share_a_queue_get_a_track_each() {
    let (_, events) = timeline_of(&Report::default(), |feed| {
        for (at, queue, stream) in
            [(10, 1, Some(0)), (20, 1, Some(5)), (30, 2, Some(5)), (40, 1, None)]
        {
            feed.op(&RawOp { queue, stream, ..kernel("k", at, at + 5) });
        }
    });
    let names = texts(&events, "name", "thread_name", "/args/name");
    assert_eq!(names, ["queue 1 (stream 0)", "queue 1 (stream 5)", "queue 1"]);
    assert_eq!(events.iter().filter(|event| event["args"]["queue"] == 2).count(), 1);
}

#[test]
fn different_kernels_have_different_names() {
    let long = "k".repeat(2000);
    let (_, events) = timeline_of(&Report::default(), |feed| {
        [1, u64::MAX, 1].iter().for_each(|&id| feed.op(&kernel_of_code("k", id)));
        for name in ["k", &format!("{long}1"), &format!("{long}2")] {
            feed.op(&kernel(name, 1, 2));
        }
    });
    let names = texts(&events, "cat", "kernel", "/name");
    assert_eq!(names[..4], ["k", "k [ffffffffffffffff]", "k", "k [unknown code]"]);
    assert!(names[4] != names[5] && names[4].len() < 1100);
    let ids = texts(&events, "cat", "kernel", "/args/code_id");
    assert_eq!(ids[..4], ["0000000000000001", "ffffffffffffffff", "0000000000000001", ""]);
}

#[test]
fn estimates_gaps_and_missing_work_are_marked() {
    let mut totals = Feed::new();
    totals.consumer.add(&Record::Missing(path("a/b").as_ref(), 1));
    let report = Report { not_measured: Some("no tracer".into()), ..totals.report(0) };
    let (_, events) = timeline_of(&report, |feed| {
        feed.op(&RawOp { is_estimate: true, ..kernel("guessed", 10, 20) });
        feed.op(&kernel("exact", 20, 30));
        for time in [30..50, 50..90, 95..99] {
            feed.consumer.add(&Record::Gap(Gap::Launched(time)));
        }
    });
    let estimates = events.iter().filter(|event| event["args"]["estimate"] == true);
    assert_eq!(Vec::from_iter(estimates.map(|event| &event["name"])), ["guessed"]);
    let gaps = events.iter().filter(|event| event["name"] == "not collected");
    assert_eq!(Vec::from_iter(gaps.map(|gap| nanoseconds(&gap["dur"]))), [60, 4]);
    let marks = ["incomplete: a", "incomplete: a/b", "not measured: no tracer", "end"];
    assert_eq!(texts(&events, "cat", "mark", "/name"), marks);
}

/// Feeds slices that overlap, touch, coincide or are empty. Returns their number and their time.
fn feed_crowded(feed: &mut Feed<Timeline>, base_ns: u64) -> (u64, u64) {
    let mut random = fastrand::Rng::with_seed(9);
    let staggered = (0..300).map(|index| (index, index + 1000));
    let back_to_back = (0..1000).map(|index| (2000 + index * 1001, 2000 + (index + 1) * 1001));
    let crowded = (0..2000).map(|_| {
        let start = 2_000_000 + random.u64(..500);
        (start, start + random.u64(..4))
    });
    let (mut count, mut sum_ns) = (0, 0);
    for (start, end) in staggered.chain(back_to_back).chain(crowded) {
        feed.launch("a", base_ns + start / 7 * 7, &kernel("k", base_ns + start, base_ns + end));
        (count, sum_ns) = (count + 1, sum_ns + end - start);
    }
    (count, sum_ns)
}

#[test]
fn any_number_of_operations_may_run_at_once() {
    let (_, events) = timeline_of(&Report::default(), |feed| _ = feed_crowded(feed, 10));
    let kernels = events.iter().filter(|event| event["cat"] == "kernel");
    let slice = |it: &Value| (it["tid"].as_u64(), nanoseconds(&it["ts"]), nanoseconds(&it["dur"]));
    let mut slices = Vec::from_iter(kernels.map(slice));
    slices.sort_unstable();
    assert_eq!(slices.len(), 3300);
    assert!(slices.windows(2).all(|two| two[0].0 != two[1].0 || two[0].1 + two[0].2 <= two[1].1));
}

#[test]
#[ignore = "needs node, and TEST_PERFETTO_DIR with Perfetto's engine_bundle.js"]
fn perfetto_keeps_every_slice_and_arrow() {
    const DAY_NS: u64 = 86_400_000_000_000;
    for uptime_ns in [DAY_NS / 24, 50 * DAY_NS, 700 * DAY_NS] {
        let mut fed = (0, 0);
        let (path, _) = timeline_of(&Report::default(), |feed| {
            fed = feed_crowded(feed, uptime_ns);
            for (start, end) in
                [(0, 0), (0, 7), (0, 7), (7, 7), (7, 14), (0, 14), (14, 14), (14, 21)]
            {
                feed.entry("a", DAY_NS + start, DAY_NS + end, true);
            }
        });
        let output = std::process::Command::new("node")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/report/query_trace.cjs"))
            .arg(std::env::var_os("TEST_PERFETTO_DIR").expect("TEST_PERFETTO_DIR"))
            .arg(&path)
            .arg("select '= ' || count() || ' ' || sum(dur) from slice where name = 'k'")
            .arg("select '= ' || count() || ' ' || sum(dur) from slice where name = 'a'")
            .arg("select '= ' || count() from flow")
            .arg("select '= ' || name from stats where severity != 'info' and value > 0")
            .output()
            .expect("node");
        let stdout = String::from_utf8(output.stdout).unwrap();
        let rows = Vec::from_iter(stdout.lines().filter_map(|row| row.strip_prefix("= ")));
        let expected = [format!("{} {}", fed.0, fed.1), "8 42".into(), fed.0.to_string()];
        assert_eq!(rows, expected, "{uptime_ns}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

/// A span with fields, a replayed kernel, a copy and a wait.
fn feed_step(feed: &mut Feed<impl Consumer>) {
    let fields = &[("stream".into(), "a\"b".into())];
    let (name, thread, time) = ("step", &feed.thread, 10..90);
    let entry =
        SpanEntry { name, launched_from: None, thread, time, fields, is_out_of_order: false };
    feed.consumer.add(&Record::Entry(entry));
    feed.launch(
        "step",
        20,
        &RawOp { captured: path("attention"), stream: Some(0), ..kernel("k", 30, 40) },
    );
    let (kind, direction) = (OperationKind::Copy, Some(Direction::HostToDevice));
    let copy = RawOp { kind, direction, stream: Some(0), bytes: Some(5), ..kernel("up", 40, 50) };
    feed.launch("step", 25, &RawOp { device: DEVICES[1], ..copy });
    feed.call(
        "step",
        0,
        &RawCall { name: "hipDeviceSynchronize", kind: CallKind::Wait, time: 26..60 },
    );
}

fn slices(events: &[Value]) -> Vec<(&str, &str)> {
    let [categories, names] = ["/cat", "/name"].map(|key| texts(events, "ph", "X", key));
    categories.into_iter().zip(names).collect()
}

fn document(path: &std::path::Path) -> Value {
    let file = std::fs::File::open(path).unwrap();
    serde_json::from_reader(std::io::BufReader::new(flate2::read::MultiGzDecoder::new(file)))
        .unwrap()
}

#[test]
fn the_list_gains_arguments_and_no_slices() {
    let report = Report { notes: vec!["a note".into()], ..Report::default() };
    let (_, events) = timeline_of(&report, feed_step);
    let launch = ("launch", "launch");
    assert_eq!(
        slices(&events),
        [("span", "step"), launch, ("kernel", "k"), launch, ("copy", "up")]
    );
    assert_eq!(texts(&events, "cat", "span", "/args/fields/stream"), ["a\"b"]);
    assert_eq!(texts(&events, "cat", "kernel", "/args/captured_path"), ["attention"]);
    assert_eq!(texts(&events, "cat", "mark", "/name"), ["note: a note", "end"]);
}

#[test]
fn the_compressed_timeline_has_kinetos_names() {
    let folder = tempfile::tempdir().unwrap();
    let output = Output::new(&folder.path().join("run.trace.json.gz"), &process(3));
    feed_step(&mut Feed::to(output.timeline(&process(3)).unwrap()));
    output.write(&Report::default(), true);
    let document = document(&folder.path().join("run.rank3.trace.json.gz"));
    assert_eq!(document["distributedInfo"]["rank"], 3);
    let events = document["traceEvents"].as_array().unwrap();
    let expected = [
        ("cpu_op", "step"),
        ("cuda_runtime", "hipLaunchKernel"),
        ("kernel", "k"),
        ("cuda_runtime", "hipMemcpyAsync"),
        ("gpu_memcpy", "Memcpy HtoD (up)"),
        ("cuda_runtime", "hipDeviceSynchronize"),
    ];
    assert_eq!(slices(events), expected);
    assert_eq!(texts(events, "cat", "cpu_op", "/args/fields/stream"), ["a\"b"]);
    assert_eq!(texts(events, "cat", "ac2g", "/ph"), ["s", "f", "s", "f"]);
    let streams = events.iter().filter_map(|event| event["args"]["stream"].as_u64());
    assert_eq!(Vec::from_iter(streams), [1, 2], "one number for each stream of each GPU");
}

#[test]
fn a_conversion_loses_nothing_and_keeps_processes_apart() {
    use crate::export::timeline::ConvertedTimeline;

    // More than the live timeline's buffer holds.
    const COUNT: u64 = 9000;
    let mut text = Vec::new();
    let mut feed = Feed::to(ConvertedTimeline::to_writer(&mut text));
    let op = kernel(&"k".repeat(1000), 10, 10);
    for host in ["a", "b"] {
        feed.consumer.begin(&crate::report::Process { host: host.into(), ..alone() }).unwrap();
        (0..COUNT).for_each(|_| feed.launch("a", 0, &op));
        feed.consumer.mark_on(&feed.thread, "checkpoint", 70);
        feed.consumer.end(&Report::default()).unwrap();
    }
    { feed }.consumer.finish().unwrap();
    let document: Value = serde_json::from_slice(&text).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    assert_eq!(texts(events, "cat", "kernel", "/name").len() as u64, 2 * COUNT);
    // The time of their launches is not known.
    assert_eq!(texts(events, "cat", "cuda_runtime", "/name"), ["not traced"; 2 * COUNT as usize]);
    assert!(events.iter().all(|event| event["args"]["correlation"].is_null()));
    let ends = Vec::from_iter(events.iter().filter(|event| event["name"] == "end"));
    assert!(ends[0]["pid"] != ends[1]["pid"] && nanoseconds(&ends[1]["ts"]) == 70);
}

#[test]
fn a_conversion_gives_each_rank_a_file_and_names_one_that_fails() {
    use crate::export::timeline::ConvertedTimeline;

    let folder = tempfile::tempdir().unwrap();
    let mut feed =
        Feed::to(ConvertedTimeline::to_path(&folder.path().join("new/{rank}.trace.json.gz")));
    for rank in [0, 1] {
        feed.consumer.begin(&process(rank)).unwrap();
        feed_step(&mut feed);
        feed.consumer.end(&Report::default()).unwrap();
    }
    let error = feed.consumer.begin(&process(0)).unwrap_err().to_string();
    assert!(error.contains("0.trace.json.gz: two processes get this name"), "{error}");
    for rank in [0, 1] {
        let document = document(&folder.path().join(format!("new/{rank}.trace.json.gz")));
        assert_eq!(document["distributedInfo"]["rank"], rank);
        assert_eq!(slices(document["traceEvents"].as_array().unwrap()).len(), 6);
    }

    let mut full = ConvertedTimeline::to_path("/dev/full".as_ref());
    full.begin(&alone()).and_then(|()| full.end(&Report::default())).unwrap();
    assert!(full.finish().unwrap_err().to_string().contains("/dev/full: No space left"));
}
