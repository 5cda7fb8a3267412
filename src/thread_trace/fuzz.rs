//! Entry points for cargo-fuzz to the parsers of rocprofv3's files.

use super::directory::dispatches;
use super::text::{CodeTable, Elf};
use super::trace::Trace;

/// Reads `data` as a trace's header.
pub fn fuzz_trace_header(data: &[u8]) {
    let _ = Trace::new(data.to_vec()).map(|trace| trace.is_cut());
}

/// Reads `data` as a `stats_*.csv` or `code.json`.
pub fn fuzz_code_table(data: &[u8]) {
    let _ = CodeTable::parse(data);
}

/// Reads `data` as a `kernel_trace.csv`.
pub fn fuzz_kernel_trace(data: &[u8]) {
    let _ = dispatches::parse(data, |_| true);
}

/// Reads `data` as a code object, without comgr.
pub fn fuzz_code_object(data: &[u8]) {
    if let Ok(elf) = Elf::parse(data.to_vec()) {
        for address in [0, 0x100, 0x1600, u64::MAX] {
            let _ = (elf.code_at(address), elf.symbol_at(address));
        }
    }
}
