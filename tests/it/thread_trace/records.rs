//! The decoder's records as Rust types, and the refusal of files that are not traces.

use tracing_roctx::thread_trace::{
    Category, Decoder, InfoKind, MAX_BYTES, MOST_BYTES, NoText, Outcome, Place, Record, State,
    Trace,
};

use crate::thread_trace::fixtures::*;

fn collect(script: &str) -> (Vec<Record<'static>>, Outcome) {
    standin().collect(&trace(script), &table()).unwrap()
}

fn parts(place: Place) -> [u8; 3] {
    [place.compute_unit, place.simd, place.slot]
}

#[test]
fn each_kind_of_record_has_its_fields() {
    let (records, outcome) = collect(
        "gfxip 12\noccupancy 2 0x1600 10 130 3 9 1\noccupancy 0 0 20 130 3 9 0
        perf 30 1 2 3 65535 4 1\ninfo 2\nraw 5 3\nshaderdata 40 0xabcdef01 5 2 7 1
        realtime 50 60\nfrequency 100000000\nother 70 80 6 5 24",
    );
    assert_eq!(outcome, Outcome::default());
    let [
        Record::Generation(12),
        Record::Occupancy(start),
        Record::Occupancy(end),
        Record::PerfEvent(perf),
        Record::Info(info),
        Record::Debug(3),
        Record::ShaderData(data),
        Record::RealTime(real),
        Record::RealTimeFrequency(100_000_000),
        Record::OtherSimd(other),
    ] = &records[..]
    else {
        panic!("{records:#?}")
    };
    assert_eq!((start.time, start.is_start, start.kernel), (10, true, Some(ENTRY)));
    assert_eq!((end.time, end.is_start, end.kernel), (20, false, None));
    assert_eq!(parts(start.place), [130, 3, 9]);
    assert_eq!((perf.time, perf.counts), (30, [1, 2, 3, 65535]));
    assert_eq!((perf.compute_unit, perf.bank), (4, 1));
    assert_eq!((info.kind, &*info.text), (InfoKind::StitchIncomplete, "Stitch incomplete"));
    assert_eq!((data.time, data.value, data.flags), (40, 0xabcd_ef01, 1));
    assert_eq!(parts(data.place), [5, 2, 7]);
    assert_eq!((real.time, real.ticks), (50, 60));
    assert_eq!((other.time, other.duration), (70, 80));
    assert_eq!((other.compute_unit, other.category), (6, Category::Lds));
}

#[test]
fn a_collected_wave_outlives_the_decoders_arrays() {
    let script = "state 3 9\ninst 1 11 12 0xffffff\nwave 2 0x1600 10 99 1 2 3 4\nwave 0 0 0 0";
    let (records, _) = collect(script);
    let [Record::Wave(wave), Record::Wave(empty)] = &records[..] else { panic!("{records:#?}") };
    assert_eq!((wave.begin, wave.end, wave.context_switches), (10, 99, 4));
    assert_eq!(parts(wave.place), [1, 2, 3]);
    assert!(wave.timeline().eq([(State::Wait, 9)]));
    let fields = wave.instructions().map(|it| (it.time, it.duration, it.stall, it.address));
    assert!(fields.eq([(11, 12, 0xff_ffff, Some(ENTRY))]));
    assert_eq!((empty.timeline().len(), empty.instructions().len()), (0, 0));
}

#[test]
fn every_category_and_state_has_its_name() {
    let steps = (0..14).chain([255]).map(|code| format!("inst {code}\n"));
    let states = (-1..6).map(|code| format!("state {code}\n"));
    let (records, _) = collect(&(steps.chain(states).collect::<String>() + "wave"));
    let [Record::Wave(wave)] = &records[..] else { panic!("{records:#?}") };
    assert_eq!(
        wave.instructions().map(|it| it.category.to_string()).collect::<Vec<_>>().join(" "),
        "none smem salu vmem flat lds valu jump next immed context message bvh unknown unknown"
    );
    let states: Vec<_> = wave.timeline().map(|(state, _)| state.to_string()).collect();
    assert_eq!(states.join(" "), "unknown empty idle exec wait stall unknown");
}

#[test]
fn unknown_records_are_skipped_and_counted() {
    let script = "raw 10 2\nraw 11 0\nother 0 0 0 0 32\nraw 5 4\ngfxip 9";
    let (records, outcome) = collect(script);
    assert_eq!(records, [Record::Debug(4), Record::Generation(9)]);
    assert_eq!((outcome.unknown_records, outcome.is_complete()), (4, true));

    let newer = Decoder::load_from(standin_file(LIBRARY, &["-DVERSION_0_2"])).unwrap();
    let (records, outcome) = newer.collect(&trace(script), &NoText).unwrap();
    assert_eq!((records, outcome.unknown_records), (vec![Record::Generation(9)], 8));
}

#[test]
fn signs_of_damage_mark_the_outcome() {
    for (script, words) in [
        ("info 1\ninfo 1", "\"Data lost\"; if the file is as rocprofv3 wrote it, raise --att-buf"),
        ("info 3", "Wave incomplete"),
        ("info 77", "Some other info"),
        ("occupancy 2 0x1600 10 0 0 0 1", "waves begun and ended differ: 1 and 0"),
    ] {
        assert_one(&collect(script).1.problems, &[words]);
    }
}

#[test]
fn a_refusal_names_the_file_and_quotes_the_decoder() {
    let folder = tempfile::tempdir().unwrap();
    for (status, words, is_invalid) in [(4, "Invalid shader data", true), (1, "\"Error\"", false)] {
        let path = write(folder.path(), "a.att", trace_bytes(&format!("status {status}")));
        let error = standin().collect(&Trace::read(path).unwrap(), &NoText).unwrap_err();
        assert_eq!(error.is_invalid(), is_invalid);
        assert_says(error, &["a.att: ", words]);
    }
}

#[test]
fn tokens_are_dumped_by_a_library_that_can() {
    let decoder = Decoder::load_from(standin_file(LIBRARY, &["-DWITH_DUMP"])).unwrap();
    let mut tokens = Vec::new();
    let visitor =
        |time, kind: &str, text: &str| tokens.push(format!("{time} {kind} {}", text.trim()));
    decoder.dump(&trace("gfxip 9"), visitor).unwrap();
    assert_eq!(tokens, ["32 script gfxip 9"]);
}

#[test]
fn the_header_gives_the_generation() {
    let header = |word: u64| Trace::new([word.to_le_bytes(); 4].concat()).unwrap().header();
    let generations =
        [0x91, 0x111, 0x191, 0x211, 0x291, 0x311, 0xa000].map(|it| header(it).generation);
    assert_eq!(generations, [Some(10), Some(10), Some(11), Some(12), Some(12), None, Some(9)]);
    let gfx9 = header(0x8011 | 0b0101 << 16 | 7 << 20 | 3 << 26);
    assert_eq!(
        (gfx9.simd_mask, gfx9.compute_unit, gfx9.shader_engine),
        (Some(5), Some(7), Some(3))
    );
}

#[test]
fn foreign_files_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    for (content, words) in [
        (Vec::new(), "empty"),
        (trace_bytes("")[..7].to_vec(), "too short"),
        (vec![0; 64], "not a thread trace"),
        (code_object("gfx1100"), "not a thread trace: it starts with \"\\x7fELF"),
        (code_json().into_bytes(), "not a thread trace"),
        (stats_csv().into_bytes(), "not a thread trace"),
    ] {
        let error = Trace::read(write(folder.path(), "odd.att", content)).unwrap_err();
        assert!(error.is_invalid());
        assert_says(error, &["odd.att: ", words]);
    }
    let [huge, pipe] = ["huge.att", "pipe.att"].map(|name| folder.path().join(name));
    assert_eq!(MOST_BYTES, MAX_BYTES);
    std::fs::File::create(&huge).unwrap().set_len(MAX_BYTES + 1).unwrap();
    assert_says(Trace::read(huge).unwrap_err(), &["huge.att: ", "limit of 4 GiB"]);
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    assert_says(Trace::read(pipe).unwrap_err(), &["pipe.att: not a regular file"]);
}
