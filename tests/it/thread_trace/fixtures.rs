//! The stand-in decoder, and a small kernel in all the forms that rocprofv3 writes.

use std::path::{Path, PathBuf};

use tracing_roctx::thread_trace::{Address, CodeTable, Cost, Decoder, Trace};

use crate::support;

pub const LIBRARY: &str = "librocprof-trace-decoder.so";
pub const ENTRY: Address = Address { code_object: 2, address: 0x1600 };
pub const SYMBOL: &str = "_Z5scalePfi";

/// gfx1100 code with a loop, and a line that is longer than the decoder's first buffer.
pub const CODE: [(&str, &[u32]); 6] = [
    ("s_load_b64 s[0:1], s[0:1], null", &[0xf404_0000, 0xf800_0000]),
    ("s_waitcnt lgkmcnt(0)", &[0xbf89_fc07]),
    ("s_delay_alu instid0(VALU_DEP_1) | instskip(NEXT) | instid1(VALU_DEP_1)", &[0xbf87_0091]),
    ("s_cbranch_scc1 65534", &[0xbfa2_fffe]),
    ("v_mov_b32_e32 v0, 0", &[0x7e00_0280]),
    ("s_endpgm", &[0xbfb0_0000]),
];

/// Three waves of [`CODE`]: one sampled, one with states only, and one that is not traced.
/// The stand-in's source explains the script's language.
pub const SCRIPT: &str = "gfxip 11
state 1 10\nstate 2 30\nstate 3 300\nstate 4 60
inst 1 110 4 0\ninst 9 114 301 300\ninst 9 415 1 0\ninst 7 416 8 2
inst 9 430 1 0\ninst 8 431 5 1\ninst 6 436 61 57
wave 2 0x1600 100 500 1 0 3 0
state 1 200
wave 2 0x1600 200 400 1 1 0 0
occupancy 2 0x1600 100 1 0 3 1\noccupancy 2 0x1600 200 1 1 0 1\noccupancy 2 0x1600 300 5 0 0 1
occupancy 0 0 400 1 1 0 0\noccupancy 0 0 500 1 0 3 0\noccupancy 0 0 900 5 0 0 0
";

pub fn standin_file(name: &str, flags: &[&str]) -> PathBuf {
    support::c_library("tests/standins/decoder/decoder.c", name, flags)
}

pub fn standin() -> Decoder {
    Decoder::load_from(standin_file(LIBRARY, &[])).unwrap()
}

/// A gfx11 header and the script, in whole blocks.
pub fn trace_bytes(script: &str) -> Vec<u8> {
    let mut bytes = [b"\x91\x01\x90\x68\0\0\0\0", script.as_bytes(), b"\n"].concat();
    bytes.resize(bytes.len().next_multiple_of(32), b'\n');
    bytes
}

pub fn trace(script: &str) -> Trace {
    Trace::new(trace_bytes(script)).unwrap()
}

/// Each line of [`CODE`] with its address and size.
pub fn lines() -> impl Iterator<Item = (Address, &'static str, u32)> {
    CODE.iter().scan(ENTRY, |next, &(text, words)| {
        let (at, size) = (*next, 4 * words.len() as u32);
        next.address += u64::from(size);
        Some((at, text, size))
    })
}

/// How often [`SCRIPT`] executes each line of [`CODE`].
const HITS: [u64; 6] = [1, 1, 2, 2, 1, 0];

/// [`CODE`] as rocprofv3's `stats_*.csv`.
pub fn stats_csv() -> String {
    let mut text = format!(
        "\"CodeObj\",\"Vaddr\",\"Instruction\",\"Hitcount\",\"Latency\",\"Stall\",\"Idle\",\"Source\"\n\
         2,5632,\"; {SYMBOL}\",0,0,0,0,\"scale(float*, int)\"\n"
    );
    for (((at, line, _), hits), number) in lines().zip(HITS).zip(1..) {
        text += &format!("2,{},\"{line}\",{hits},0,0,0,\"größe.hip:{number}\"\n", at.address);
    }
    text
}

/// [`CODE`] as rocprofv3's `code.json`.
pub fn code_json() -> String {
    let mut rows = vec![format!(r#"["; {SYMBOL}",0,0,"scale(float*, int)",2,5632,0,0,0,0]"#)];
    for (((at, line, _), hits), n) in lines().zip(HITS).zip(1..) {
        rows.push(format!(r#"["{line}",0,{n},"größe.hip:{n}",2,{},{hits},0,0,0]"#, at.address));
    }
    format!(r#"{{"code":[{}],"header":"ISA, _","version":"3.0.0"}}"#, rows.join(","))
}

pub fn table() -> CodeTable {
    CodeTable::parse(stats_csv().as_bytes()).unwrap()
}

/// [`CODE`] as an ELF file whose note names `target`.
pub fn code_object(target: &str) -> Vec<u8> {
    let code: Vec<u8> = CODE.iter().flat_map(|it| it.1).flat_map(|it| it.to_le_bytes()).collect();
    let names = format!("\0.text\0{SYMBOL}\0").into_bytes();
    let note = [b"\xba", format!("amdgcn-amd-amdhsa--{target}").as_bytes(), b"\xae"].concat();
    let function = [0x0001_0012_0000_0007, ENTRY.address, code.len() as u64];
    let symbols = [[0; 3], function].concat().into_iter().flat_map(u64::to_le_bytes).collect();
    // Name, type, flags, address, link and content.
    let sections: [(u64, u64, u64, u64, u64, Vec<u8>); 4] = [
        (1, 1, 6, ENTRY.address, 0, code),
        (0, 3, 0, 0, 0, names),
        (0, 2, 0, 0, 2, symbols),
        (0, 7, 0, 0, 0, note),
    ];
    // The ELF header, and the null section that comes first.
    let mut words = vec![0x4001_0102_464c_457f, 3, 0x0001_00e0_0003, 0, 0, 64];
    words.extend([0x0040_0000_0000, 0x0002_0005_0040_0000]);
    words.extend([0; 8]);
    let mut contents = Vec::new();
    for (name, kind, flags, address, link, content) in sections {
        let (offset, size) = (64 * 6 + contents.len() as u64, content.len() as u64);
        words.extend([kind << 32 | name, flags, address, offset, size, link, 1, 24]);
        contents.extend(content);
    }
    words.into_iter().flat_map(u64::to_le_bytes).chain(contents).collect()
}

pub fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content).unwrap();
    path
}

pub fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

pub fn figures(cost: Cost) -> [u64; 3] {
    [cost.hits, cost.latency, cost.stall]
}

/// Cuts `bytes`, or changes a few of them.
pub fn mutated(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    if random.u8(..4) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
        return bytes;
    }
    for _ in 0..random.usize(1..=8) {
        let (to, from) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
        bytes[to] = if random.bool() { bytes[from] } else { random.u8(..) };
    }
    bytes
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Asserts that there is exactly one text, and that it has all of `parts`.
#[track_caller]
pub fn assert_one(texts: &[String], parts: &[&str]) {
    assert_eq!(texts.len(), 1, "{texts:#?}");
    assert_says(&texts[0], parts);
}
