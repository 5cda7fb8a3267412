//! rocprofv3's tables of instructions, also after a spreadsheet has saved them.

use tracing_roctx::thread_trace::{Address, CodeTable, InstructionText};

use crate::thread_trace::fixtures::*;

/// `csv` in the forms that spreadsheets give it.
pub fn saved_again(csv: &str) -> Vec<(&'static str, Vec<u8>)> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes());
    let rows: Vec<Vec<String>> = reader.deserialize().map(Result::unwrap).collect();
    let save = |delimiter, change: fn(&mut Vec<Vec<String>>)| {
        let mut rows = rows.clone();
        change(&mut rows);
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(delimiter).terminator(csv::Terminator::CRLF);
        let mut writer = builder.from_writer(Vec::new());
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    };
    let reordered = save(b';', |rows| rows.iter_mut().for_each(|row| row.reverse()));
    let wide = format!("\u{feff}{}", save(b'\t', |_| {}));
    vec![
        ("BOM", format!("\u{feff}{csv}").into()),
        ("CRLF", save(b',', |_| {}).into()),
        ("semicolons", save(b';', |_| {}).into()),
        ("all at once", format!("\u{feff}{reordered}").into()),
        ("sorted", save(b',', |rows| rows[1..].reverse()).into()),
        ("title", format!("sep=;\nMy run;;\n\n{reordered};;;\n").into()),
        ("UTF-16", wide.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ]
}

#[test]
fn a_table_gives_text_sizes_sources_and_names() {
    let table = table();
    for ((at, text, size), number) in lines().zip(1..) {
        let line = table.instruction(at).unwrap();
        assert_eq!((&*line.text, line.size), (text, size));
        assert_eq!(line.source.unwrap(), format!("größe.hip:{number}"));
    }
    assert_eq!(table.kernel_symbol(ENTRY).unwrap(), SYMBOL);
    assert_eq!(table.instruction(Address { code_object: 3, ..ENTRY }), None);
    assert_eq!(CodeTable::parse(code_json().as_bytes()).unwrap(), table);
}

#[test]
fn a_kernels_last_instruction_does_not_reach_to_the_next_kernel() {
    let more = "2,5888,s_nop 0,0,0,0,0,\n3,5896,s_nop 0,0,0,0,0,\n";
    let table = CodeTable::parse((stats_csv() + more).as_bytes()).unwrap();
    let size = |address| table.instruction(Address { address, ..ENTRY }).unwrap().size;
    assert_eq!([0x1618, 5888].map(size), [4, 4]);
}

#[test]
fn a_spreadsheet_changes_nothing() {
    for (form, bytes) in saved_again(&stats_csv()) {
        assert_eq!(CodeTable::parse(&bytes).unwrap(), table(), "{form}");
    }
}

#[test]
fn a_table_in_latin_1_loses_only_the_letters_that_are_not_ascii() {
    let table = CodeTable::parse(&latin_1(&stats_csv())).unwrap();
    let replaced = stats_csv().replace(['ö', 'ß'], "\u{fffd}");
    assert_eq!(table, CodeTable::parse(replaced.as_bytes()).unwrap());
}

#[test]
fn a_bad_table_is_refused_with_its_line() {
    let csv = stats_csv().replace('\n', "\r\n");
    let folder = tempfile::tempdir().unwrap();
    for (content, words) in [
        (String::new(), "no header row with CodeObj, Vaddr, Instruction"),
        (csv.replace("5640", "3.51844E+13"), "line 4: Vaddr is \"3.51844E+13\""),
        (csv.replace("5640", "5632"), "line 4: a second, different instruction at 2:0x1600"),
        (csv.replace("s_endpgm", ""), "line 8: the instruction is empty"),
        (csv.replace("Stall", "vaddr"), "more than one column is named Vaddr"),
        (csv.replace('"', ""), "line 2: the row has more fields"),
        (csv.clone() + "\r\n2,56", "line 10: the row is cut short"),
        (code_json()[..90].to_owned(), "not rocprofv3's code.json"),
        ("{}".into(), "missing field `code`"),
        (code_json().replace("5640", "-1"), "row 3: not an instruction's row"),
    ] {
        let error = CodeTable::read(write(folder.path(), "stats.csv", content)).unwrap_err();
        assert!(error.is_invalid());
        assert_says(error, &["stats.csv: ", words]);
    }
    let commented = write(folder.path(), "code.json", format!("// copy\n{}", code_json()));
    assert_says(CodeTable::read(commented).unwrap_err(), &["not rocprofv3's code.json", "line 1"]);
}

#[test]
fn a_damaged_table_never_changes_the_totals() {
    let (decoder, trace, mut random) = (standin(), trace(SCRIPT), fastrand::Rng::with_seed(2));
    for original in [stats_csv(), code_json()] {
        let tables =
            (0..1000).flat_map(|_| CodeTable::parse(&mutated(&mut random, original.as_bytes())));
        let summaries: Vec<_> =
            tables.flat_map(|table| decoder.summarize(&trace, &table)).collect();
        assert!(summaries.len() > 20, "{}", summaries.len());
        assert!(summaries.iter().all(|it| figures(it.kernels[0].instructions) == [7, 381, 360]));
    }
}
