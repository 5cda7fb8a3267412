//! What the short and the full table show of findings, stalls and the optional figures.

use crate::base::columns::{WIDTH, width};
use crate::record::{Name, RawOp};
use crate::report::Report;
use crate::report::builder::tests::{kernel, path};
use crate::report::findings::tests::{MS, Program, US, merged, training};
use crate::report::model::{Counter, Group, GroupTotals, Resources};

/// The lines with single spaces between their cells. Indents stay.
fn lines(table: &str) -> Vec<String> {
    let line = |line: &str| {
        let indent = &line[..line.len() - line.trim_start().len()];
        indent.to_owned() + &Vec::from_iter(line.split_whitespace()).join(" ")
    };
    table.lines().map(line).collect()
}

#[track_caller]
fn assert_has(table: &str, expected: &[&str]) {
    let is_there =
        |found: &[String]| found.iter().zip(expected).all(|(line, start)| line.starts_with(start));
    assert!(lines(table).windows(expected.len()).any(is_there), "no {expected:#?} in\n{table}");
}

#[test]
fn a_finding_comes_first_and_a_loader_is_in_the_tree() {
    let mut program = training(|p, _| p.span("load", |p| p.cpu(10 * MS)));
    program.cpu(50 * MS);
    program.span("save", |p| p.launch(MS));
    let table = program.report().to_string();
    assert_has(
        &table,
        &[
            "GPU time: 801 ms",
            "",
            "1. host_bound in step/forward/load, costs 390 ms",
            "   The GPU idles",
        ],
    );
    let tree = [
        "Span entries CPU GPU own share kernels stalled",
        "step 40 1.20 s 800 ms - 99.9% 80",
        "  backward 40",
        "  forward 40",
        "    load 40 400 ms - - - - 390 ms",
        "save 1",
        "(outside spans) 50.0 ms",
        "(total) 801 ms 801 ms 100.0% 81 440 ms",
    ];
    assert_has(&table, &tree);
    assert_has(
        &format!("{:#}", program.report()),
        &["Host calls count time mean", "step", "  hipDeviceSynchronize 40 800 ms 20.0 ms"],
    );
    assert_has(&table, &["Occurrences count GPU p50", "step 40 20.0 ms", ""]);
    assert!(!table.contains("launch-bound") && !table.contains("Host calls"), "{table}");
}

#[test]
fn calls_and_memory_show_with_a_finding_about_them() {
    let program = training(|p, _| {
        let buffer = p.allocate(1 << 20);
        p.free(buffer, true);
    });
    let table = program.report().to_string();
    assert_has(&table, &["  hipFree 40 200 µs 5.00 µs 40.0 MiB"]);
    assert_has(&table, &["Device memory", "step/forward 40 40.0 MiB 200 µs 0 B"]);
}

#[test]
fn only_a_report_with_the_evidence_says_that_it_found_nothing() {
    let mut report = training(|_, _| ()).report();
    assert_eq!(lines(&report.to_string())[1], "No findings.");
    report.total.live_bytes = None;
    assert_eq!(lines(&report.to_string())[1], "No findings. Leaks cannot be seen here.");
    report.total.incomplete = true;
    assert!(lines(&report.to_string())[1].contains("not all exact."));
    report.unattributed.stalled_ns = None;
    assert!(!report.to_string().contains("No findings"));
}

#[test]
fn captured_work_is_below_the_span_that_replayed_it() {
    let mut program = Program::new();
    program.span("decode", |p| {
        for (inside, ns) in [("block/attention", 3 * MS), ("block", MS)] {
            p.launch_on(0, RawOp { captured: path(inside), ..kernel("node", 0, ns) });
        }
    });
    let report = program.report();
    let rows =
        ["decode 1", "  block (graph) 4.00 ms 100.0% 2", "    attention (graph) 3.00 ms 75.0% 1"];
    assert_has(&report.to_string(), &rows);
    assert_has(&format!("{report:#}"), &["decode/block/attention", "  node 1 3.00 ms"]);
}

/// A report with something in every table, and with `text` in all that a user can name.
fn crowded(text: &str, spans: u64) -> Report {
    let mut report = merged(9, |rank| {
        training(|p, step| {
            p.span("load", |p| p.cpu(10 * MS));
            p.span("keep", |p| _ = p.allocate(1 << 20));
            p.span("upload", |p| p.copy(1 << 25, true));
            p.span(text, |p| p.launch(if step == 20 && rank < 3 { 900 * MS } else { MS }));
            p.span("reduce", |p| p.all_reduce(0, 20 * MS));
            for index in 0..if step == 0 { spans } else { 0 } {
                let name = format!("{text}{index}");
                p.span(&name, |p| {
                    p.launch_on(0, RawOp { name: Name::new(&name), ..kernel("", 0, US) })
                });
            }
        })
    });
    let total = GroupTotals { gpu_ns: 250 * MS, kernels: 7, ..GroupTotals::default() };
    let group = |index| Group { field: "tenant".into(), value: format!("{text}{index}"), total };
    report.groups = (0..spans).map(group).collect();
    report.notes = vec![format!("The source lacked {text}.")];
    let counters = vec![Counter { name: text.into(), sum: 5000., dispatches: 4 }];
    for span in &mut report.spans {
        span.quantities = [(text.into(), 4000.)].into();
        span.counters = counters.clone();
        span.total.fused_kernels = 3;
        for slow in span.occurrences.iter_mut().flat_map(|all| &mut all.slowest) {
            slow.fields = [("id".into(), text.into())].into();
        }
        for operation in &mut span.operations {
            let (vgprs, lds_bytes) = (Some(128), Some(65_536));
            operation.resources = Some(Resources { vgprs, lds_bytes, ..Resources::default() });
        }
    }
    report
}

#[test]
fn the_full_table_has_every_figure() {
    let table = format!("{:#}", crowded("x", 1));
    assert_has(&table, &["Group GPU share kernels", "tenant=x0 250 ms"]);
    // 360 occurrences of 12 ms.
    assert_has(&table, &["step/backward", "  x 4,000 1.08 ms 926"]);
    assert_has(&table, &["step/backward", "  x 5,000 4 1,250"]);
    assert_has(&table, &["step/backward", "  gemm 128 - - 64.0 KiB -"]);
    assert_has(&table, &["step/backward 3 360"]);
    assert_has(&table, &["step/forward/keep 360 360 MiB 1.80 ms 360 MiB"]);
    assert_has(&table, &["step/forward/reduce 7.20 s 7.20 s 100.0%"]);
    assert_has(&table, &["step/forward/x", "  #20 id=x, rank 0 on node7 5.", "    gemm 900 ms 1"]);
    assert!(table.ends_with("The source lacked x."), "{table}");
}

#[test]
fn a_large_report_fits_a_screen_and_says_what_it_left_out() {
    let hostile = "\x1b[2J\r\n\u{202e}行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積行列積";
    for text in ["x", hostile] {
        let report = crowded(text, 40);
        assert!(report.findings.len() > 3, "{report}");
        let (short, full) = (report.to_string(), format!("{report:#}"));
        assert!(short.lines().count() <= 50, "{short}");
        // The span of a finding stays, however light it is.
        assert_has(&short, &["    keep 360"]);
        assert!(short.contains("more: ") && short.contains("leak"), "{short}");
        assert!(short.contains("The source lacked") && short.contains("also has"), "{short}");
        assert!(!full.contains(" more)") && !full.contains("also has"), "{full}");
        for line in short.lines().chain(full.lines()) {
            assert!(width(line) <= WIDTH, "{line}");
            assert!(!line.contains(|c: char| c.is_control() || c == '\u{202e}'), "{line:?}");
        }
    }
}

#[test]
fn ranges_and_counters_show_where_no_time_was_measured() {
    let mut program = Program::new();
    program.repeat(3, "load", |p, _| {
        p.cpu(2 * MS);
        p.wait();
    });
    let mut report = Report { not_measured: Some("no kernels".into()), ..program.report() };
    report.unattributed.counters = vec![Counter { name: "waves".into(), sum: 8., dispatches: 2 }];
    let table = report.to_string();
    assert_has(&table, &["no kernels", "", "Span entries CPU", "load 3 6.0"]);
    assert_has(&table, &["(unattributed)", "  waves 8 2 4"]);
}
