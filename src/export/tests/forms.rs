//! The table, the JSON and the flame graph.

use super::*;
use crate::base::columns::{WIDTH, width};

const HOSTILE: [&str; 8] = [
    "<script>alert(\"x\")</script>&amp",
    "\x1b[2J\r\nline\u{202e}\0\u{ffff}",
    "a;b",
    "gemm 12",
    "# 1.5",
    "tag_[k]",
    "行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積",
    "",
];

fn sample(rank: u32) -> Report {
    let mut feed = Feed::new();
    let gemm = "void ck::kernel_gemm_xdl<ck::GridwiseGemm<256, ck::half_t>, true>(ck::Argument)";
    let ms = 1_000_000;
    for at in [10 * ms, 20 * ms] {
        let upload = kernel("host_to_device", at + 20_000, at + ms);
        feed.launch(
            "step",
            at,
            &RawOp { kind: OperationKind::Copy, bytes: Some(3 << 20), ..upload },
        );
        let end_ns = at + (5 + u64::from(rank)) * ms;
        feed.launch("step/forward", at + 50_000, &kernel(gemm, at + ms, end_ns));
        feed.launch("step/forward", at + 60_000, &kernel("softmax", at + 2 * ms, at + 3 * ms));
        feed.entry("step/forward", at + 40_000, at + 70_000, true);
        feed.entry("step", at, at + 9 * ms, true);
    }
    feed.op(&RawOp { device: DEVICES[1], ..kernel("start_up", ms, 2 * ms) });
    let mut report = feed.report(rank);
    report.stats = Stats { launches: 10, unanswered: 3, pending: 1, lost: 2, ..report.stats };
    report
}

fn hostile() -> Report {
    let mut feed = Feed::new();
    for name in HOSTILE {
        feed.launch_from(
            Some(crate::record::SpanPath::new(None, name)),
            1,
            &kernel(name, 10, 1010),
        );
    }
    feed.report(0)
}

#[test]
fn the_table() {
    let mut report = sample(0);
    report.merge(&sample(1)).unwrap();
    let expected = include_str!("table.txt");
    assert!(report.to_string() == expected.trim_end(), "\n{report}\n");
}

#[test]
fn an_empty_table_says_where_to_look() {
    let stats = Stats { launches: 5, unanswered: 5, ..Stats::default() };
    let table = Report { stats, ..Report::default() }.to_string();
    assert!(table.contains("status()") && table.contains("(unanswered)  5 of 5"), "{table}");
}

#[test]
fn any_table_fits_and_cannot_steer_the_terminal() {
    let mut feed = Feed::new();
    let huge =
        RawOp { kind: OperationKind::Copy, bytes: Some(u64::MAX), ..kernel("k", 1, u64::MAX) };
    feed.launch("a_rather_long_name/".repeat(70).leak(), 0, &huge);
    feed.launch("b", 0, &huge);
    let mut report = hostile();
    report.merge(&feed.report(1)).unwrap();
    let table = format!("{report:#}");
    for line in table.lines() {
        assert!(width(line) <= WIDTH, "{line}");
        assert!(!line.contains(|c: char| c.is_control() || c == '\u{202e}'), "{line:?}");
    }
    assert!(table.contains("[64] a_rath"), "{table}");
}

#[test]
fn the_short_table_sums_the_kernels_that_it_leaves_out() {
    let mut feed = Feed::new();
    (1..=15).for_each(|n| feed.launch("a", 1, &kernel(&format!("k{n}_"), 10, 10 + n)));
    let report = feed.report(0);
    let table = report.to_string();
    let rest = table.lines().find(|line| line.starts_with("(3 more)")).unwrap();
    assert_eq!(rest.split_whitespace().skip(2).collect::<Vec<_>>(), ["3", "6", "ns"]);
    assert!(!table.contains("k1_") && format!("{report:#}").contains("k1_"));
}

#[cfg(feature = "json")]
#[test]
fn json_keeps_everything() {
    let mut merged = sample(1);
    merged.merge(&hostile()).unwrap();
    for report in [Report::default(), sample(0), hostile(), merged] {
        assert_eq!(Report::from_json(report.to_json()).unwrap(), report);
    }
}

#[cfg(feature = "json")]
#[test]
fn mutated_json_never_panics() {
    let mut merged = sample(0);
    merged.merge(&sample(1)).unwrap();
    let json = merged.to_json();
    let tokens: Vec<_> = json.split_inclusive([':', ',', '[', '{']).collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut loaded = 0;
    for _ in 0..1500 {
        let mut tokens = tokens.clone();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..tokens.len());
            let other = tokens[random.usize(..tokens.len())];
            tokens[at] =
                random.choice(["0,", "18446744073709551615,", "null,", "", other]).unwrap();
        }
        let data = tokens.concat();
        loaded += usize::from(Report::from_json(&data).is_ok());
        super::super::load::fuzz_saved_report(data.as_bytes());
    }
    assert!(loaded > 30, "{loaded}");
}

#[cfg(feature = "flamegraph")]
#[test]
fn a_frame_is_as_wide_as_its_gpu_time() {
    let found = frames(&sample(0));
    let found: Vec<_> = found.iter().map(|(name, ns)| (&name[..name.len().min(8)], *ns)).collect();
    let expected = [
        ("(unattri", 1_000_000),
        ("all", 12_960_000),
        ("forward", 10_000_000),
        ("host_to_", 1_960_000),
        ("softmax", 2_000_000),
        ("start_up", 1_000_000),
        ("step", 11_960_000),
        ("void ck:", 8_000_000),
    ];
    assert_eq!(found, expected);
    assert_eq!(frames(&Report::default()), []);
}

#[cfg(feature = "flamegraph")]
#[test]
fn names_stay_text_in_the_flame_graph() {
    let found = frames(&hostile());
    assert_eq!(found.len(), 1 + 2 * HOSTILE.len());
    for name in [HOSTILE[0], "[2J  line", "a,b", "gemm 12", "# 1.5", "\"tag_[k]\"", "\"\""] {
        let count = found.iter().filter(|frame| **frame == (name.into(), 1000)).count();
        assert_eq!(count, 2, "{name} in {found:?}");
    }
}
