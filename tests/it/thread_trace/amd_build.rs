//! AMD's decoder 0.1.6 on traces from real GPUs, against AMD's totals for them.
//!
//! `TEST_DECODER_DIR` holds the library, and `code-objects/NAME.out` for each `NAME.att`.
//! `TEST_OBJDUMP` is an `llvm-objdump` that knows gfx950.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tracing_roctx::thread_trace::{
    Address, CodeObject, CodeTable, Decoder, InstructionText, Kernel, NoText, Placement, Record,
    Trace,
};

use crate::support::{repo_path, required_path};
use crate::thread_trace::code_objects::with_comgr;
use crate::thread_trace::contract::Setup;
use crate::thread_trace::fixtures::{figures, write};

fn decoder() -> Decoder {
    Decoder::load_from(required_path("TEST_DECODER_DIR")).unwrap()
}

/// One of tinygrad's traces, and its entry in `expected.json`.
struct Capture {
    name: String,
    expected: Value,
}

fn data(name: &str) -> PathBuf {
    repo_path("../shared/data/thread-trace").join(name)
}

fn captures() -> Vec<Capture> {
    let json: Value =
        serde_json::from_slice(&std::fs::read(data("expected.json")).unwrap()).unwrap();
    let traces = json["traces"].as_object().unwrap().clone();
    assert_eq!(traces.len(), 9);
    traces.into_iter().map(|(name, expected)| Capture { name, expected }).collect()
}

fn capture(name: &str) -> Capture {
    captures().into_iter().find(|capture| capture.name == name).unwrap()
}

pub fn setup() -> Setup {
    let capture = capture("gfx1200_handwritten_se1.att");
    Setup { decoder: decoder(), bytes: capture.bytes(), table: capture.table() }
}

impl Capture {
    fn bytes(&self) -> Vec<u8> {
        std::fs::read(data(&self.name)).unwrap()
    }

    fn base(&self) -> u64 {
        self.expected["load_base"].as_u64().unwrap()
    }

    fn target(&self) -> &str {
        self.name.split('_').next().unwrap()
    }

    fn elf(&self) -> Vec<u8> {
        let folder = required_path("TEST_DECODER_DIR").join("code-objects");
        std::fs::read(folder.join(&self.name).with_extension("out")).unwrap()
    }

    /// LLVM's disassembly in the form of rocprofv3's table.
    fn csv(&self, id: u64, base: u64) -> String {
        let mut elf = self.elf();
        if elf[18] == 0 {
            // objdump wants the header that the assembler left blank, and a null first section.
            elf[5..20].copy_from_slice(b"\x01\x01\x40\x03\0\0\0\0\0\0\0\x03\0\xe0\0");
            elf[48] = 0x41;
            let (start, end) = (usize::from_le_bytes(elf[40..48].try_into().unwrap()), elf.len());
            elf.extend([0; 64]);
            elf.extend_from_within(start..start + 3 * 64);
            elf[end + 64 + 8] = 6;
            elf[40..48].copy_from_slice(&end.to_le_bytes());
            elf[58..64].copy_from_slice(&[64, 0, 4, 0, 3, 0]);
        }
        let folder = tempfile::tempdir().unwrap();
        let mut objdump = Command::new(required_path("TEST_OBJDUMP"));
        objdump.args(["-d", &format!("--mcpu={}", self.target())]);
        let output = objdump.arg(write(folder.path(), "code.out", elf)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut csv = "CodeObj,Vaddr,Instruction\n".to_owned();
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            if let Some((text, comment)) = line.split_once("// ") {
                let address = u64::from_str_radix(comment.split(':').next().unwrap(), 16).unwrap();
                csv += &format!("{id},{},\"{}\"\n", base + address, text.trim());
            }
        }
        csv
    }

    fn table(&self) -> CodeTable {
        CodeTable::parse(self.csv(0, self.base()).as_bytes()).unwrap()
    }

    /// Compares every figure under `key`, and returns the kernel.
    fn check(&self, key: &str, text: &dyn InstructionText) -> Kernel {
        let trace = Trace::read(data(&self.name)).unwrap();
        let mut summary = decoder().summarize(&trace, text).unwrap();
        assert_eq!((&summary.problems[..], summary.unknown_records), (&[][..], 0));
        let vaddr = |at: Address| at.address - self.base();
        let entries: Vec<_> = summary.kernels.iter().map(|it| it.entry.map(vaddr)).collect();
        assert_eq!(json!(entries), self.expected["entry_vaddrs"]);
        let kernel = summary.kernels.pop().unwrap_or_default();

        let (records, _) = decoder().collect(&trace, text).unwrap();
        let count = |is: fn(&Record<'_>) -> bool| records.iter().filter(|it| is(it)).count();
        let Record::Generation(generation) = records[0] else { panic!("{:?}", records[0]) };
        assert_eq!(trace.header().generation, Some(generation));
        let hottest = kernel.hotspots.iter().take(3).map(|it| {
            let [hits, duration, stall] = figures(it.cost);
            json!({"vaddr": vaddr(it.address), "hits": hits, "duration": duration, "stall": stall})
        });
        let states = kernel.states.iter().map(|(state, cycles)| (state.to_string(), cycles));
        let categories = kernel.categories.iter().map(|(it, cost)| (it.to_string(), cost.hits));
        let found = json!({
            "status": 0,
            "gfxip": generation,
            "records": {
                "occupancy": count(|it| matches!(it, Record::Occupancy(_))),
                "perfevent": count(|it| matches!(it, Record::PerfEvent(_))),
                "wave": kernel.traced_waves,
                "info": count(|it| matches!(it, Record::Info(_))),
                "shaderdata": count(|it| matches!(it, Record::ShaderData(_))),
                "realtime": count(|it| matches!(it, Record::RealTime(_))),
                "rt_frequency": count(|it| matches!(it, Record::RealTimeFrequency(_))),
                "inst_other_simd": count(|it| matches!(it, Record::OtherSimd(_))),
            },
            "info": [],
            "wave_starts": kernel.waves,
            "wave_ends": count(|it| matches!(it, Record::Occupancy(event) if !event.is_start)),
            "waves_with_null_instructions": kernel.traced_waves - kernel.sampled_waves,
            "wave_cycles": kernel.wave_cycles,
            "state_cycles": states.collect::<BTreeMap<_, _>>(),
            "instructions": kernel.instructions.hits,
            "instructions_with_pc": kernel.addressed_instructions,
            "by_category": categories.collect::<BTreeMap<_, _>>(),
            "stall": kernel.instructions.stall,
            "duration": kernel.instructions.latency,
            "idle": kernel.idle_cycles,
            "distinct_pcs": kernel.hotspots.len(),
            "hottest": hottest.collect::<Vec<_>>(),
        });
        assert_eq!(found, self.expected[key], "{}", self.name);
        kernel
    }
}

#[test]
#[ignore = "needs TEST_DECODER_DIR and ../shared/data"]
fn totals_without_text() {
    for capture in captures() {
        capture.check("without_isa", &NoText);
    }
}

#[test]
#[ignore = "needs TEST_DECODER_DIR, TEST_OBJDUMP and ../shared/data"]
fn totals_with_a_table() {
    for capture in captures() {
        capture.check("with_isa", &capture.table());
    }
}

#[test]
#[ignore = "needs TEST_DECODER_DIR, TEST_HIP_DIR and ../shared/data"]
fn totals_with_comgr() {
    with_comgr(|| {
        for capture in captures() {
            let (elf, placement) = (capture.elf(), Placement::LoadedAt(capture.base()));
            let is_compiled = elf[18] != 0;
            let code = match CodeObject::new(elf.clone(), placement) {
                Ok(code) => Ok(code),
                Err(_) if !is_compiled => CodeObject::for_target(elf, placement, capture.target()),
                // These kernels use nothing that gfx942 lacks, which an older comgr knows.
                Err(error) => {
                    assert!(error.is_unsupported() && capture.target() == "gfx950", "{error}");
                    CodeObject::for_target(elf, placement, "gfx942")
                }
            };
            let kernel = capture.check("with_isa", &code.unwrap());
            if is_compiled && kernel.waves > 0 {
                assert_eq!(json!(kernel.name), capture.expected["kernel"]);
            }
        }
    });
}

/// A gfx9 trace with the markers that rocprofv3 adds, and tokens that no capture has.
fn with_markers(capture: &Capture, id: u64, more: &[u8]) -> Vec<u8> {
    let (low, high) = (capture.base() & 0xffff_ffff, capture.base() >> 32);
    let enable = 0x434f_5200;
    let frequency = 6 | 100_000 << 12;
    let values =
        [enable, 0x204, low, 0x304, high, 0x104, 0x4000, 0x404, 0, 4, id << 2 | 2, frequency];
    let markers = values.iter().flat_map(|value| (value << 32 | 0xc342_8002).to_le_bytes());
    let mut bytes = capture.bytes();
    bytes.splice(8..8, markers.chain(more.iter().copied()));
    bytes
}

#[test]
#[ignore = "needs TEST_DECODER_DIR, TEST_OBJDUMP and ../shared/data"]
fn load_markers_lead_to_the_code_object() {
    let out = tempfile::tempdir().unwrap();
    let [first, second] = ["gfx950_gemm_se0.att", "gfx950_gemm_se1.att"].map(capture);
    write(out.path(), "host/7_90_shader_engine_0_1.att", with_markers(&first, 5, &[]));
    write(out.path(), "host/7_90_shader_engine_1_1.att", with_markers(&second, 5, &[]));
    write(out.path(), "host/7_gfx950_code_object_id_5.out", first.elf());
    write(out.path(), "host/7_kernel_trace.csv", "Dispatch_Id,Kernel_Name\n1,matmul\n");
    write(out.path(), "stats_ui_output_agent_90_dispatch_1.csv", first.csv(5, 0));
    let summary = decoder().summarize_path(&out).unwrap();
    let ([kernel], true) = (&summary.kernels[..], summary.is_complete()) else {
        panic!("{summary}")
    };
    assert_eq!(
        (kernel.name.as_deref(), kernel.span.as_deref()),
        (Some("r_32_32_16_2"), Some("matmul"))
    );
    assert_eq!((kernel.waves, kernel.addressed_instructions), (64, 232));
    assert_eq!(kernel.hotspots[0].address, Address { code_object: 5, address: 5736 });
    assert_eq!(figures(kernel.hotspots[0].cost), [4, 7056, 7056]);
}

#[test]
#[ignore = "needs TEST_DECODER_DIR and ../shared/data"]
fn rare_records_arrive() {
    let data = 12u16 | 3 << 6 | 5 << 10 | 2 << 14;
    let more =
        [&data.to_le_bytes()[..], &0xfeed_u32.to_le_bytes(), &0x4000_u16.to_le_bytes()].concat();
    let trace = Trace::new(with_markers(&capture("gfx950_gemm_se0.att"), 5, &more)).unwrap();
    let (records, outcome) = decoder().collect(&trace, &NoText).unwrap();
    assert!(records.contains(&Record::RealTimeFrequency(100_000_000)));
    assert!(records.iter().any(|record| matches!(record, Record::ShaderData(it)
        if (it.value, it.place.compute_unit, it.place.simd, it.place.slot) == (0xfeed, 3, 2, 5))));
    assert!(outcome.problems.iter().any(|it| it.contains("--att-buffer-size")), "{outcome:?}");
}
