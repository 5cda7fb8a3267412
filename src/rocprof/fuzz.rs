//! Entry points for cargo-fuzz. Whatever is read must add up, print and save without a panic.

use super::files::csv::{CsvFiles, Table};
use super::files::json;
use super::run::Run;
use super::trace::Trace;
use crate::base::text;
use crate::export::ConvertedTimeline;
use crate::report::{Process, Report, ReportBuilder};

/// Reads the CSV files of one process, which form feeds separate.
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "public under cargo-fuzz"))]
pub fn fuzz_rocprof_csv(data: &[u8]) {
    let mut files = CsvFiles::new(data.len().is_multiple_of(2));
    for file in data.split(|&byte| byte == b'\x0c') {
        if let Some(table) = Table::of_header(&text::decode(file)) {
            let _ = files.add(table, || Ok(text::decoding(file)));
        }
    }
    files.finish().into_iter().for_each(check);
}

/// Reads a JSON file.
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "public under cargo-fuzz"))]
pub fn fuzz_rocprof_json(data: &[u8]) {
    json::read(text::decoding(data), true).into_iter().flatten().for_each(check);
}

fn check(trace: Trace) {
    let (rows, run) = (trace.work.len() as u64, Run::new(trace));
    let (host, rank, ranks) = (String::new(), None, None);
    let process = Process { host, pid: 1, rank, ranks, started_unix_ns: 0, elapsed_ns: 0 };
    let mut builder = ReportBuilder::new(process.clone(), run.time.start);
    let stats = run.replay(&mut builder);
    let report = builder.finish(stats, run.time.end);
    assert_eq!(report.total.operations() + stats.bad_times, rows);
    assert!(!format!("{report:#}").is_empty());
    assert_eq!(Report::from_json(report.to_json()).err().map(|error| error.to_string()), None);

    let mut text = Vec::new();
    let mut timeline = ConvertedTimeline::to_writer(&mut text);
    assert!(timeline.begin(&process).is_ok());
    run.replay(&mut timeline);
    run.marks(|thread, label, ns| timeline.mark_on(thread, label, ns));
    assert!(timeline.end(&report).and_then(|()| timeline.finish()).is_ok());
    assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&text).is_ok());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_with_changed_digits_are_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        type Parser = fn(&[u8]);
        let parsers: [(&[u8], Parser); 2] = [
            (include_bytes!("seeds/rocprof_csv.csv"), fuzz_rocprof_csv),
            (include_bytes!("seeds/rocprof_json.json"), fuzz_rocprof_json),
        ];
        for (seed, parser) in parsers {
            let digits = Vec::from_iter((0..seed.len()).filter(|&at| seed[at].is_ascii_digit()));
            for changes in 0..100 {
                let mut data = seed.to_vec();
                (0..changes)
                    .for_each(|_| data[*random.choice(&digits).unwrap()] = random.u8(b'1'..=b'9'));
                parser(&data);
            }
        }
    }
}
