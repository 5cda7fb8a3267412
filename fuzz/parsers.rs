//! Feeds the parser that `FUZZ_PARSER` names: `code_table` stands for `fuzz_code_table`.
#![no_main]

use std::sync::LazyLock;

use tracing_roctx::{activity, fuzz, hsa, thread_trace};

macro_rules! by_path {
    ($($parser:path,)+) => { &[$((stringify!($parser), $parser)),+] };
}

type Parser = fn(&[u8]);

const PARSERS: &[(&str, Parser)] = by_path![
    activity::report::fuzz_kernel_name,
    activity::report::fuzz_rocprof_csv,
    activity::report::fuzz_rocprof_json,
    activity::report::fuzz_saved_report,
    activity::fuzz_sdk_records,
    fuzz::fuzz_capture,
    fuzz::fuzz_filter,
    fuzz::fuzz_label,
    fuzz::fuzz_library_header,
    fuzz::fuzz_symbol,
    hsa::fuzz_visible_devices,
    thread_trace::fuzz_code_object,
    thread_trace::fuzz_code_table,
    thread_trace::fuzz_kernel_trace,
    thread_trace::fuzz_trace_header,
];

static CHOSEN: LazyLock<Parser> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_PARSER").unwrap_or_default();
    let found = PARSERS.iter().find(|(path, _)| path.ends_with(&format!("::fuzz_{name}")));
    found.map(|&(_, parser)| parser).unwrap_or_else(|| {
        eprintln!("FUZZ_PARSER={name:?} is not listed in fuzz/parsers.rs");
        std::process::exit(2)
    })
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHOSEN); }, |data: &[u8]| CHOSEN(data));
