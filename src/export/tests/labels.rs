//! A row, a label or a frame stands for one kernel.

use super::*;
use crate::export::labels::{Subject, labels};

fn labels_of(names: &[&str], columns: usize) -> Vec<String> {
    let labels = labels(names.iter().map(|name| Subject::named(name)), columns, str::to_owned);
    names.iter().map(|name| labels[&Subject::named(name)].clone()).collect()
}

#[test]
fn a_label_keeps_the_words_that_differ() {
    let gemm = |tile, depth| {
        format!(
            "Cijk_Alik_Bljk_BBS_BH_Bias_UserArgs_{tile}_MI16x16x1_SN_AFC1_{depth}_SIA3_WS64_WG32_4_2"
        )
    };
    let names = [gemm("MT128x16", "PGR1"), gemm("MT128x16", "PGR2"), gemm("MT64x64", "PGR1")];
    assert_eq!(
        labels_of(&names.each_ref().map(String::as_str), 30),
        [
            "Cijk_Alik_Bljk_…MT128x16…PGR1…",
            "Cijk_Alik_Bljk_…MT128x16…PGR2…",
            "Cijk_Alik_Bljk_BBS_BH…MT64x64…"
        ]
    );
}

#[test]
fn parameters_and_namespaces_show_only_where_nothing_else_differs() {
    let names = [
        "void library::detail::scale(float*, unsigned long)",
        "void library::detail::scale(double*, unsigned long)",
        "void library::forward::norm(float*, unsigned long)",
        "void library::backward::norm(float*, unsigned long)",
        "void library::detail::shift(float*, unsigned long)",
    ];
    assert_eq!(
        labels_of(&names, 30),
        [
            "scale…float…",
            "scale…double…",
            "norm…forward…",
            "norm…backward…",
            "library::detail::shift"
        ]
    );
}

#[test]
fn long_span_names_stay_apart() {
    let mut feed = Feed::new();
    for index in [1, 2] {
        let name = format!("{0}_{index}_{0}", "transformer_block".repeat(3));
        feed.launch(&name, 1, &kernel("k", 10, 20));
    }
    let rows = rows(&feed.report(0), "transformer");
    assert!(rows[0][0].ends_with("…1…") && rows[1][0].ends_with("…2…"), "{rows:?}");
}

#[test]
fn the_devices_of_a_merged_report_stay_apart() {
    let mut report = with_codes(0, &[1]);
    report.merge(&with_codes(1, &[1])).unwrap();
    let device = |(bus, node)| crate::report::Device {
        peak_bytes: None,
        held_bytes: None,
        host: "node7.cluster.example.org".into(),
        pci_address: Some(format!("0000:{bus}:00.0")),
        node: Some(node),
        product: Some("AMD Instinct MI300X Accelerator".into()),
        ..report.devices[0].clone()
    };
    report.devices = [("05", 2), ("26", 3), ("26", 4)].map(device).into();
    let rows = rows(&report, "node7");
    let has = |row: usize, part| rows[row][0].contains(part);
    assert!(has(0, ":05") && has(1, "node 3") && has(2, "node 4"), "{rows:?}");
}

fn with_codes(rank: u32, codes: &[u64]) -> Report {
    let mut feed = Feed::new();
    codes.iter().for_each(|&code| feed.launch("a", 1, &kernel_of_code("fused", code)));
    feed.report(rank)
}

#[test]
fn different_code_of_one_name_stays_apart() {
    let [a, b, like_b] = [0xa << 60, u64::MAX - 1, u64::MAX];
    let mut report = with_codes(0, &[a, a, b]);
    assert_eq!(rows(&with_codes(0, &[a]), "fused")[0][0], "fused");
    report.merge(&with_codes(1, &[like_b, b, a])).unwrap();
    let found = Vec::from_iter(rows(&report, "fused").iter().map(|row| row[..2].join(": ")));
    assert_eq!(found, ["fused [a00000]: 3", "fused [ffffff]: 2", "fused [ffffff] #2: 1"]);
    #[cfg(feature = "flamegraph")]
    assert_eq!(Vec::from_iter(frames(&report)[2..].iter().map(|it| it.1)), [3000, 2000, 1000]);
}

#[cfg(feature = "json")]
#[test]
fn only_a_repeated_name_makes_a_file_version_2() {
    for (codes, version) in [(&[u64::MAX][..], 1), (&[u64::MAX, 1], 2)] {
        let report = with_codes(0, codes);
        let json = report.to_json();
        assert!(json.contains(&format!(r#""version":{version},"#)), "{json}");
        assert!(json.contains(r#""code_id":"ffffffffffffffff""#), "{json}");
        assert_eq!(Report::from_json(json).unwrap(), report);
    }
}

#[cfg(feature = "flamegraph")]
#[test]
fn no_frame_is_shared_or_left_out() {
    let mut feed = Feed::new();
    for name in ["a;b", "a,b", "norm"] {
        feed.launch("step", 1, &kernel(name, 10, 11));
    }
    feed.launch("step/norm", 1, &kernel("long", 10, 1_000_000_010));
    let names = Vec::from_iter(frames(&feed.report(0)).into_iter().map(|frame| frame.0));
    assert_eq!(names, ["a,b", "a,b #2", "all", "long", "norm", "norm [kernel]", "step"]);
}
