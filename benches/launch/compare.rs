//! Runs each subject in a process of its own, a batch at a time, and prints their median costs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

use crate::counter;
use crate::hip::Hip;

pub const SUBJECT: &str = "BENCH_SUBJECT";
const SUBJECTS: [&str; 4] = ["untraced", "switched off", "counting client", "ActivityLayer"];
const WARM_UP_BATCHES: usize = 20;
const BATCHES: usize = 300;
const LAUNCHES: u64 = 500;

pub fn compare_all() {
    let mut children = SUBJECTS.map(|subject| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(SUBJECT, subject).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        (child, answers, Vec::new())
    });
    for _ in 0..WARM_UP_BATCHES + BATCHES {
        for (child, answers, times) in &mut children {
            writeln!(child.stdin.as_ref().unwrap()).unwrap();
            times.push(answers.next().expect("a subject failed").unwrap().parse::<f64>().unwrap());
        }
    }
    let medians = children.map(|(mut child, _, mut times)| {
        assert!(child.wait().unwrap().success());
        times.drain(..WARM_UP_BATCHES);
        times.sort_by(f64::total_cmp);
        times[BATCHES / 2]
    });
    println!(
        "{:<16} {:>10} {:>11} {:>11}",
        counter::backend(),
        "CPU ns",
        "/ untraced",
        "/ counting"
    );
    for (subject, ns) in SUBJECTS.iter().zip(medians) {
        println!("{subject:<16} {ns:>10.0} {:>11.2} {:>11.2}", ns / medians[0], ns / medians[2]);
    }
}

pub fn run_subject(subject: &str) {
    let records: Box<dyn Fn() -> u64> = match subject {
        "untraced" => Box::new(|| 0),
        "counting client" => counter::start(),
        _ => {
            let (layer, guard) = ActivityLayer::new();
            tracing_subscriber::registry().with(layer).init();
            let status = tracing_roctx::status();
            assert_eq!(status.gpu_source(), Some(&*counter::backend()), "{status}");
            guard.set_enabled(subject == "ActivityLayer");
            Box::new(move || guard.flush().delivered)
        }
    };
    let records_per_launch = u64::from(SUBJECTS[2..].contains(&subject));
    let hip = Hip::open();
    let module = hip.load(hip.compile(r#"extern "C" __global__ void work() {}"#));
    let (kernel, stream) = (hip.kernel(module, "work"), hip.stream());

    for (batch, _) in (1..).zip(std::io::stdin().lines()) {
        let ns = tracing::info_span!("batch").in_scope(|| {
            let start = thread_cpu_ns();
            (0..LAUNCHES).for_each(|_| hip.launch(kernel, 1, stream));
            thread_cpu_ns() - start
        });
        hip.wait_for(stream);
        let expected = batch * LAUNCHES * records_per_launch;
        let has_all = (0..10_000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            records() == expected
        });
        assert!(has_all, "{subject} has {} records of {expected}", records());
        println!("{}", ns as f64 / LAUNCHES as f64);
    }
}

fn thread_cpu_ns() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
