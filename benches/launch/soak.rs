//! Whether memory stays flat over ten million launches, with groups, occurrences and host calls on.
//!
//! Rust's heap is ours. The rest of the process's growth is the tracer's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use tracing_roctx::ActivityLayer;

use crate::goal;
use crate::measure::{MIB, process_bytes};
use crate::subject::{self, Gpu, STEP_LAUNCHES, Setup};

const LAUNCHES: u64 = 10_000_000;

pub fn measure(setup: &Setup) -> bool {
    let [on, off] = ["on", "off"].map(|subject| {
        let output = setup.command(&[], subject).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let figures = Vec::from_iter(text.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        let &[heap_half, process_half, heap, process] = &figures[..] else { panic!("{text}") };
        let per_launch = (process - process_half) / (LAUNCHES / 2) as f64;
        println!(
            "\n{}, collection {subject}: our heap's peak is {:.1} MiB after 5 million launches and \
             {:.1} MiB after 10. The process grows by {per_launch:.1} bytes a launch.",
            setup.tracer,
            heap_half / MIB,
            heap / MIB,
        );
        ((heap - heap_half) / MIB, per_launch)
    });
    let ours = format!("Our growth in the second 5 million launches, MiB: {}", setup.tracer);
    let when_off = format!("Growth with collection off, bytes a launch: {}", setup.tracer);
    goal::at_most(&ours, on.0, 1.0, 8.0) & goal::at_most(&when_off, off.1, 0.1, 1.0)
}

pub fn run(subject: &str) {
    IS_COUNTING.store(true, Relaxed);
    let guard = subject::install(ActivityLayer::builder().with_group_by(["tenant"]));
    guard.set_enabled(subject == "on");
    let gpu = Gpu::open();
    for _ in 0..2 {
        for number in 0..LAUNCHES / STEP_LAUNCHES / 2 {
            let buffer = (number % 100 == 0).then(|| gpu.hip.device_memory(1 << 20));
            gpu.step(number);
            buffer.into_iter().for_each(|buffer| gpu.hip.free(buffer));
        }
        println!("{} {}", PEAK_BYTES.load(Relaxed), process_bytes("VmRSS"));
    }
    let report = guard.report();
    let kernels = report.span("step").map_or(0, |it| it.total.kernels);
    assert_eq!(kernels, if subject == "on" { LAUNCHES } else { 0 }, "{report}");
}

/// Off in the other measurements, which it would slow.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);
static PEAK_BYTES: AtomicIsize = AtomicIsize::new(0);

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every request is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
