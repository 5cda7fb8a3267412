//! Markdown, CSV, folded stacks and pprof, a narrowed report, and the forms of a diff.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use super::*;
use crate::base::columns::{WIDTH, width};
use crate::export::Format;
use crate::record::{Consumer, Record, SpanPath};
use crate::report::Diff;
use crate::report::diff::tests::steps;

const NOTE: &str = "Add --hip-trace <now>.";

fn sample() -> Report {
    let mut feed = Feed::new();
    feed.launch("step/forward", 1, &kernel("void gemm<1, 2>(float*)", 100, 400));
    feed.launch("step/forward", 1, &RawOp { is_estimate: true, ..kernel("relu", 400, 450) });
    feed.launch("step/decode", 1, &RawOp { captured: path("attention"), ..kernel("qk", 500, 520) });
    feed.launch("step/decode", 1, &kernel("qk", 520, 527));
    feed.launch("load", 1, &kernel("unpack", 600, 610));
    feed.op(&kernel("start_up", 10, 11));
    feed.consumer.add(&Record::Missing(path("load").as_ref(), 1));
    Report { notes: vec![NOTE.into()], ..feed.report(0) }
}

/// Has `name` as a span's and as a kernel's name.
fn named(name: &str) -> Report {
    let mut feed = Feed::new();
    feed.launch_from(Some(SpanPath::new(None, name)), 1, &kernel(name, 10, 20));
    feed.report(0)
}

fn bytes(report: &Report, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    report.write(format, &mut out).unwrap();
    out
}

fn text(report: &Report, format: Format) -> String {
    String::from_utf8(bytes(report, format)).unwrap()
}

fn csv_rows(report: &Report) -> Vec<BTreeMap<String, String>> {
    let csv = bytes(report, Format::Csv);
    let mut reader = csv::Reader::from_reader(&csv[..]);
    let header = reader.headers().unwrap().clone();
    let row = |cells: csv::StringRecord| {
        header.iter().zip(&cells).map(|(name, cell)| (name.into(), cell.into())).collect()
    };
    reader.records().map(Result::unwrap).map(row).collect()
}

#[test]
fn formats_have_names_and_endings() {
    for (name, file, format) in [
        ("table", "gpu", Format::Table),
        ("MD", "a.b/gpu.Md", Format::Markdown),
        (" csv", "gpu.csv", Format::Csv),
        (".folded", "gpu.folded", Format::Folded),
        ("pprof", "gpu.pb", Format::Pprof),
        ("json", "gpu.kineto.json", Format::Json),
        ("timeline", "gpu.pt.trace.json", Format::Timeline),
    ] {
        assert_eq!((name.parse().ok(), Format::from_path(file).ok()), (Some(format), Some(format)));
        assert_eq!(format.to_string().parse().ok(), Some(format));
    }
    assert!("xml".parse::<Format>().unwrap_err().to_string().contains("table, markdown"));
    assert!(Format::from_path("gpu.json.gz").unwrap_err().is_invalid());
    assert!(sample().write(Format::Timeline, Vec::new()).is_err());
    let full = sample().write(Format::Csv, &mut [0; 9][..]).unwrap_err();
    assert_eq!(full.kind(), ErrorKind::WriteZero);
}

/// Release 0.1.0 wrote a file for any ending, so none of these may need a feature.
#[test]
fn the_new_endings_are_saved_in_every_build() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["gpu.md", "gpu.csv", "gpu.folded", "gpu.pprof"] {
        let file = folder.path().join(name);
        sample().save(&file).unwrap();
        assert_eq!(
            std::fs::read(file).unwrap(),
            bytes(&sample(), Format::from_path(name).unwrap())
        );
    }
}

#[test]
fn every_format_has_the_notes_and_says_when_nothing_was_measured() {
    let unmeasured = Report { not_measured: Some("no tracer".into()), ..Report::default() };
    let svg = cfg!(feature = "flamegraph").then_some(Format::Svg);
    let formats = [Format::Table, Format::Markdown, Format::Csv, Format::Folded, Format::Pprof];
    for format in formats.into_iter().chain(svg) {
        let lossy = |report: &Report| String::from_utf8_lossy(&bytes(report, format)).into_owned();
        assert!(lossy(&sample()).contains("Add --hip-trace"), "{format}");
        assert!(lossy(&unmeasured).contains("no tracer"), "{format}");
    }
    assert_eq!(Vec::from_iter(csv_rows(&unmeasured).iter().map(|row| &row["type"])), ["note"]);
}

const STACKS: [&str; 6] = [
    "step;forward;void gemm<1, 2>(float*) 300",
    "step;forward;relu (estimate) 50",
    "step;decode;qk 7",
    "step;decode;attention;qk 20",
    "load (incomplete);unpack 10",
    "(unattributed);start_up 1",
];

#[test]
fn folded_stacks_add_up_and_carry_the_marks() {
    let folded = text(&sample(), Format::Folded);
    let (notes, stacks): (Vec<_>, Vec<_>) =
        folded.lines().partition(|it| it.starts_with("(note);"));
    assert_eq!(stacks, STACKS);
    assert!(notes.len() == 3 && notes.iter().all(|note| note.ends_with(" 0")), "{notes:?}");
    assert_eq!(text(&named("a;b\n7"), Format::Folded), "a,b\u{a0}7;a,b\u{a0}7 10\n");
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let (number, rest) = bytes.split_at(1 + bytes.iter().position(|byte| *byte < 0x80).unwrap());
    *bytes = rest;
    number.iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f))
}

/// Each value of a protocol buffer's field: its number, or its length and its bytes.
fn values(mut message: &[u8], field: u64) -> Vec<(u64, &[u8])> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (key, number) = (varint(&mut message), varint(&mut message));
        let bytes = message.split_off(..if key & 7 == 2 { number as usize } else { 0 }).unwrap();
        found.extend((key >> 3 == field).then_some((number, bytes)));
    }
    found
}

#[test]
fn pprof_has_the_same_stacks() {
    let profile = bytes(&sample(), Format::Pprof);
    let string = |place: u64| str::from_utf8(values(&profile, 6)[place as usize].1).unwrap();
    let with_id = |field, id| {
        values(&profile, field).into_iter().find(|it| values(it.1, 1)[0].0 == id).unwrap().1
    };
    let stack = |(_, sample)| {
        let (mut ids, mut frames) = (values(sample, 1)[0].1, Vec::new());
        while !ids.is_empty() {
            let line = values(with_id(4, varint(&mut ids)), 4)[0].1;
            frames.insert(0, string(values(with_id(5, values(line, 1)[0].0), 2)[0].0));
        }
        format!("{} {}", frames.join(";"), values(sample, 2)[1].0)
    };
    assert_eq!(Vec::from_iter(values(&profile, 2).into_iter().map(stack)), STACKS);
    assert_eq!((string(0), string(values(&profile, 14)[0].0)), ("", "gpu"));
    assert_eq!(string(values(&profile, 13).last().unwrap().0), NOTE);
}

#[test]
fn csv_has_the_figures_and_leaves_the_unknown_empty() {
    let rows = csv_rows(&sample());
    let cells = |kind: &str, name: &str, columns: [&str; 4]| {
        let row = rows.iter().find(|row| row["type"] == kind && row["name"] == name).unwrap();
        columns.map(|column| row[column].clone())
    };
    let columns = ["span", "gpu_ns", "incomplete", "estimates"];
    assert_eq!(cells("total", "", columns), ["", "388", "true", "1"]);
    assert_eq!(cells("span", "forward", columns), ["step/forward", "350", "false", "1"]);
    assert_eq!(cells("kernel", "unpack", columns), ["load", "10", "true", "0"]);
    assert_eq!(cells("captured", "attention", columns), ["step/decode", "20", "false", "0"]);
    assert_eq!(
        cells("span", "step", ["blocked_ns", "p50_ns", "cpu_ns", "kernels"]),
        ["", "", "", "4"]
    );
    let kernels = rows.iter().filter(|row| row["type"] == "kernel");
    assert_eq!(kernels.map(|row| row["gpu_ns"].parse::<u64>().unwrap()).sum::<u64>(), 388);
}

#[test]
fn names_are_no_formulas_in_csv() {
    for (name, expected) in [
        ("gemm<1, \"a\">", "gemm<1, \"a\">"),
        ("=1+1", "'=1+1"),
        ("\t@SUM(A1)", "' @SUM(A1)"),
        ("-2\n+3", "'-2 +3"),
        ("a;=1", "a;'=1"),
    ] {
        let rows = csv_rows(&named(name));
        assert_eq!([&rows[1]["span"], &rows[1]["name"], &rows[2]["name"]], [expected; 3]);
    }
}

#[test]
fn markdown_has_the_tables_cells() {
    let markdown = text(&sample(), Format::Markdown);
    for part in
        ["### GPU time: ≥\\~388 ns", "| &emsp;`forward` |", "| ≥10 ns |", "--hip-trace `<now>`."]
    {
        assert!(markdown.contains(part), "{part} in\n{markdown}");
    }
}

#[test]
fn names_are_no_markup_in_markdown() {
    for (name, in_cell, in_note) in [
        ("a|b", "`a\\|b`", "`a|b`"),
        ("`x``", "``` `x`` ```", "``` `x`` ```"),
        ("<img src=x>", "`<img src=x>`", "`<img` `src=x>`"),
        ("@all #1 www.a.b", "`@all #1 www.a.b`", "`@all` `#1` `www.a.b`"),
        ("1. *a*\n# b", "`1. *a* # b`", "`1.` `*a*` `#` b"),
    ] {
        let markdown = text(&Report { notes: vec![name.into()], ..named(name) }, Format::Markdown);
        assert!(markdown.contains(&format!("\n| {in_cell} | ")), "{markdown}");
        assert!(markdown.ends_with(&format!("\n- {in_note}\n")), "{markdown}");
    }
}

#[test]
fn a_narrowed_report_has_one_span_and_those_inside() {
    let whole = sample();
    for (path, gpu_ns, spans) in [("step", 377, 3), ("step/forward/", 350, 1)] {
        let part = whole.narrowed_to(path).unwrap();
        assert_eq!(
            (part.total.gpu_ns, part.spans.len(), part.total.incomplete),
            (gpu_ns, spans, false)
        );
        assert_eq!(
            part.span("step/forward").unwrap().total,
            whole.span("step/forward").unwrap().total
        );
        assert!(part.to_string().contains("This is only the span step"), "{part}");
        #[cfg(feature = "json")]
        assert_eq!(Report::from_json(part.to_json()).unwrap(), part);
    }
    assert!(whole.narrowed_to("load").unwrap().total.incomplete);
    let error = whole.narrowed_to("Decode").unwrap_err().to_string();
    assert!(error.contains("It has these: [\"step/decode\""), "{error}");
}

fn a_diff() -> Diff {
    let model = |count, gemm_ms: f64, extra: &str| {
        steps(0, count, |run, _| {
            run.span("forward", |run| run.kernel("gemm<a|b>", gemm_ms));
            run.leaf("backward", 5.);
            run.leaf(extra, 1.);
        })
    };
    Diff::new(&model(10, 4., "clip"), &model(20, 5., "scale")).with_threshold(5.).unwrap()
}

#[test]
fn a_diff_as_a_table_as_markdown_and_as_json() {
    let (diff, expected) = (a_diff(), include_str!("diff.txt"));
    assert!(diff.to_string() == expected.trim_end(), "\n{diff}\n");
    let written = |format| {
        let mut out = Vec::new();
        diff.write(format, &mut out).map(|()| String::from_utf8(out).unwrap())
    };
    let markdown = written(Format::Markdown).unwrap();
    let regressed = "| `step` | **10→20** | **10.0 ms** | **11.0 ms** | **+10.0%** |";
    assert!(markdown.starts_with("### Regressed: ") && markdown.contains(regressed), "{markdown}");
    assert!(markdown.contains("| &emsp;`gemm<a\\|b>` | 1 | 4.00 ms |"), "{markdown}");
    assert_eq!(written(Format::Csv).unwrap_err().kind(), ErrorKind::InvalidInput);
    if cfg!(feature = "json") {
        let json: serde_json::Value =
            serde_json::from_str(&written(Format::Json).unwrap()).unwrap();
        assert_eq!([&json["format"], &json["verdict"]], ["tracing-roctx-diff", "regressed"]);
        assert_eq!(json["spans"][0]["new_ns"], 11_000_000);
    }
}

#[test]
fn a_long_diff_shows_what_regressed_and_fits() {
    let model = |factor: f64| {
        steps(0, 5, |run, _| {
            (0..30)
                .for_each(|layer| run.leaf(&format!("{}{layer}", "layer".repeat(30)), 9. / factor));
            run.leaf("small", factor / 100.);
        })
    };
    let diff = Diff::new(&model(1.), &model(2.)).with_threshold(5.).unwrap();
    let table = diff.to_string();
    assert!(table.lines().nth(3).unwrap().starts_with("step/small"), "{table}");
    assert!(table.contains("Spans not shown: 20") && !format!("{diff:#}").contains("not shown"));
    assert!(format!("{diff:#}").lines().all(|line| width(line) <= WIDTH));
    let marked = Diff::new(&sample(), &sample()).to_string();
    assert!(["≥10 ns", "~350 ns", NOTE].iter().all(|part| marked.contains(part)), "{marked}");
}

#[cfg(feature = "json")]
#[test]
fn whatever_loads_can_be_written_and_compared() {
    let old = steps(0, 6, |run, step| run.leaf("forward", 1. + step as f64));
    let json = old.to_json();
    let tokens = Vec::from_iter(json.split_inclusive([':', ',', '[', '{']));
    let (mut random, mut loaded) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..400 {
        let mut tokens = tokens.clone();
        let at = random.usize(..tokens.len());
        tokens[at] = random.choice(["0,", "1,", "18446744073709551615,"]).unwrap();
        let Ok(new) = Report::from_json(tokens.concat()) else { continue };
        loaded += 1;
        for format in [Format::Markdown, Format::Csv, Format::Folded, Format::Pprof] {
            assert!(!bytes(&new, format).is_empty());
        }
        for diff in [Diff::new(&old, &new), Diff::new(&new, &old)] {
            let table = format!("{:#}", diff.with_threshold(5.).unwrap());
            assert!(
                table.lines().all(|line| width(line) <= WIDTH) && !table.contains("NaN"),
                "{table}"
            );
        }
    }
    assert!(loaded > 30, "{loaded}");
}
