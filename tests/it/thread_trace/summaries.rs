//! The figures of a summary, and its table and events.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing_roctx::thread_trace::{CodeTable, NoText, Summary};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::thread_trace::fixtures::*;

fn summary(script: &str) -> Summary {
    standin().summarize(&trace(script), &table()).unwrap()
}

#[test]
fn the_table_has_exact_totals_and_says_what_was_sampled() {
    let expected = "\
scale(float*, int)
  GPU        gfx11
  sampled    instructions of 1 (33.3%) and states of 2 of the 3 waves in 1 shader engine
  addresses  7 of 7 instructions
  occupancy  |▃▃▃▃▃▆▆▆▆▆█████▆▆▆▆▆▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃▃| peak 3, mean 1.5 over 800 cycles

  state  cycles   share
  wait      300   50.0%
  idle      210   35.0%
  stall      60   10.0%
  exec       30    5.0%
  total     600  100.0%

  category  hits  latency  stall   share
  immed        3      303    300   79.5%
  valu         1       61     57   16.0%
  jump         1        8      2    2.1%
  next         1        5      1    1.3%
  smem         1        4      0    1.0%
  total        7      381    360  100.0%

  address   hits  latency  stall  share  instruction
  2:0x1608     1      301    300  79.0%  s_waitcnt lgkmcnt(0)  ; größe.hip:2
  2:0x1614     1       61     57  16.0%  v_mov_b32_e32 v0, 0  ; größe.hip:5
  2:0x1610     2       13      3   3.4%  s_cbranch_scc1 65534  ; größe.hip:4
  and 2 more

1 kernel in 1 trace";
    let summary = summary(SCRIPT);
    assert_eq!(summary.table(3).to_string(), expected);
    assert_eq!((summary.kernels[0].wave_cycles, summary.kernels[0].idle_cycles), (600, 16));
}

#[test]
fn what_is_missing_is_explained() {
    let bare = standin().summarize(&trace(SCRIPT), &NoText).unwrap();
    assert_says(bare, &["kernel at 2:0x1600", "0 of 7 instructions; the others need"]);
    assert_says(summary("gfxip 9\nraw 10 3"), &["no wave ran", "were skipped: 3"]);
    let unsampled = summary("occupancy 2 0x1600 5 0 0 0 1\noccupancy 0 0 5 0 0 0 0");
    assert_says(unsampled, &["instructions of 0 (0.0%)", "--att-target-cu", "over 0 cycles"]);
}

#[test]
fn waves_that_share_a_slot_go_to_their_own_kernels() {
    // Both kernels run the instruction at 0x1608.
    let waves = "inst 1 10 4 0\ninst 9 14 6 5\nwave 2 0x1600 10 20 1 0 0 0
        inst 9 20 30 29\nwave 2 0x1608 20 50 1 0 0 0\ninst 6 60 1 0\nwave 0 0 60 61 1 0 0 0\n";
    let occupancy = "occupancy 2 0x1600 10 1 0 0 1\noccupancy 0 0 20 1 0 0 0
        occupancy 2 0x1608 20 1 0 0 1\noccupancy 0 0 50 1 0 0 0\n";
    let usual = summary(&format!("{waves}{occupancy}"));
    assert_eq!(summary(&format!("{occupancy}{waves}")), usual, "the order of old decoders");
    let [first, second, unknown] = &usual.kernels[..] else { panic!("{usual}") };
    let totals = [first, second, unknown].map(|kernel| figures(kernel.instructions));
    assert_eq!(totals, [[2, 10, 5], [1, 30, 29], [1, 1, 0]]);
    assert_eq!(first.hotspots[0].address, second.hotspots[0].address);
    assert_eq!([first, second].map(|it| figures(it.hotspots[0].cost)), [[1, 6, 5], [1, 30, 29]]);
    assert_eq!([first, second].map(|it| it.occupancy[0].cycles), [10, 30]);
    assert_eq!((unknown.entry, unknown.waves, unknown.traced_waves), (None, 0, 1));
}

#[test]
fn a_wave_without_a_start_keeps_its_hotspots_with_its_kernel() {
    let summary = summary(&format!("inst 1 0 4 0\nwave 2 0x1600 0 9\n{SCRIPT}"));
    let [kernel] = &summary.kernels[..] else { panic!("{summary}") };
    assert_eq!((kernel.instructions.hits, kernel.addressed_instructions), (8, 8));
}

#[test]
fn occupancy_matches_a_count_of_each_cycle() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let lifetime = |_| (random.u64(..300), random.u64(1..100));
        let waves: Vec<_> =
            (0..20).map(lifetime).map(|(begin, cycles)| begin..begin + cycles).collect();
        let mut script = String::new();
        for (slot, wave) in waves.iter().enumerate() {
            let (begin, end) = (wave.start, wave.end);
            writeln!(script, "occupancy 2 8 {begin} 0 0 {slot} 1\noccupancy 0 0 {end} 0 0 {slot}")
                .unwrap();
        }
        let occupancy = summary(&script).kernels.remove(0).occupancy.remove(0);
        let begin = waves.iter().map(|wave| wave.start).min().unwrap();
        let end = waves.iter().map(|wave| wave.end).max().unwrap();
        let resident = |time| waves.iter().filter(|wave| wave.contains(&time)).count() as u64;
        let counts: Vec<u64> = (begin..end).map(resident).collect();
        let mean = |counts: &[u64]| counts.iter().sum::<u64>() as f64 / counts.len() as f64;
        let slice = |n: usize| mean(&counts[counts.len() * n / 40..counts.len() * (n + 1) / 40]);
        assert_eq!((occupancy.begin as u64, occupancy.cycles), (begin, end - begin));
        assert_eq!(
            (occupancy.peak, occupancy.mean),
            (*counts.iter().max().unwrap(), mean(&counts))
        );
        assert_eq!(occupancy.over_time, (0..40).map(slice).collect::<Vec<_>>());
    }
}

#[test]
fn impossible_times_mark_the_summary_and_never_overflow() {
    let (least, most) = (i64::MIN, i64::MAX);
    let extremes = format!("inst 6 {most} 5 0\nwave 0 0 {least} {most}\n").repeat(3);
    for script in ["inst 6 0 -5 0\nwave", "inst 6 0 5 6\nwave", "state 2 -1\nwave", "wave 0 0 9 8"]
    {
        let summary = summary(&format!("{extremes}{script}"));
        assert_one(&summary.problems, &["corrupt: 1 of its times"]);
        assert_eq!(summary.kernels[0].wave_cycles, u64::MAX);
        assert!(summary.kernels[0].instructions.latency <= 20);
        assert_says(summary, &["unknown kernel  [INCOMPLETE]"]);
    }
}

struct Events(Arc<Mutex<Vec<String>>>);

impl<S: tracing::Subscriber> Layer<S> for Events {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let target = event.metadata().target().strip_prefix("tracing_roctx::thread_trace::");
        let mut line = format!("{} {}", event.metadata().level(), target.unwrap());
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        self.0.lock().unwrap().push(line);
    }
}

fn events(summary: &Summary) -> Vec<String> {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let subscriber = tracing_subscriber::registry().with(Events(lines.clone()));
    tracing::subscriber::with_default(subscriber, || summary.emit(1));
    lines.lock().unwrap().clone()
}

#[test]
fn events_carry_the_figures() {
    let mut summary = summary(&format!("{SCRIPT}info 1"));
    summary.kernels[0].span = Some("matmul".into());
    summary.kernels[0].dispatch = Some(3);
    let shared = " kernel=\"scale(float*, int)\" span=\"matmul\" dispatch=3 complete=false ";
    let lines = events(&summary);
    let [figures @ .., problem] = &lines[..] else { panic!() };
    assert_says(problem, &["WARN problem message=trace: the decoder says \"Data lost\""]);
    assert!(figures.iter().all(|line| line.contains(shared)), "{figures:#?}");
    let figures: Vec<_> = figures.iter().map(|line| line.replace(shared, " ")).collect();
    assert_eq!(figures.len(), 12);
    assert_eq!(
        [0, 1, 2, 6, 11].map(|index| &figures[index]),
        [
            "INFO kernel waves=3 traced_waves=2 sampled_waves=1 wave_cycles=600 instructions=7 \
             addressed_instructions=7 latency=381 stall=360 idle=16",
            "INFO occupancy cycles=800 peak=3 mean=1.5",
            "INFO state state=\"idle\" cycles=210",
            "INFO category category=\"smem\" hits=1 latency=4 stall=0",
            "INFO hotspot rank=1 code_object=2 address=5640 instruction=\"s_waitcnt lgkmcnt(0)\" \
             source=\"größe.hip:2\" hits=1 latency=301 stall=300",
        ]
    );
}

#[test]
fn text_from_files_cannot_send_escape_sequences() {
    let csv = stats_csv().replace(SYMBOL, "k\x1b[2J").replace("größe", "\x1b[1m\u{202e}");
    let table = CodeTable::parse(csv.replace("lgkm", "\x1b").as_bytes()).unwrap();
    let mut summary = standin().summarize(&trace(SCRIPT), &table).unwrap();
    summary.kernels[0].span = Some("a\x1b\rb".into());
    summary.notes.push("\x1b".into());
    assert_says(&summary, &["k [2J", "a  b"]);
    assert!(!summary.to_string().contains(['\x1b', '\r', '\u{202e}']));
}
