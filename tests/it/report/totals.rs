//! The report's numbers, against the simulator's own log.

use std::time::Duration;

use tracing::{Instrument, info_span};
use tracing_roctx::activity::report::{OperationKind, Totals};

use crate::report::start;
use crate::support::gpu::hip::{Route, Stream};
use crate::support::gpu::{Gpu, Sim, Source, Truth, truth};

/// Each launch site has sizes of its own, so the log tells who launched what.
fn path_of(line: &Truth) -> &'static str {
    match (line.is_kernel, line.size / 100 % 10) {
        (false, _) => "serve/request/upload",
        (true, 1) => "serve/request",
        (true, 2) => "serve/request/prefill",
        (true, 3) => "serve/request/decode",
        (true, 4) => "",
        _ => panic!("{line:?}"),
    }
}

const REQUESTS: u32 = 6;
const TOKENS: u32 = 20;

/// Requests as tokio tasks, each with a stream of its own, on two GPUs.
pub fn serve() {
    let gpus = [0, 1].map(Gpu::on_device);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
    let server = info_span!("serve");
    let uploaded = &*Box::leak(Box::new(tokio::sync::Barrier::new(REQUESTS as usize)));
    gpus[1].work(704);
    gpus[1].wait_for(Stream::DEFAULT);
    let request = |number: u32| async move {
        // A task can change thread at every await, and HIP's current device does not follow it.
        let gpu = || {
            gpus[0].set_device(number as i32 % 2);
            gpus[number as usize % 2]
        };
        let stream = gpu().stream();
        let (host, device) = (gpu().pageable_memory(8 << 20), gpu().device_memory(8 << 20));
        info_span!("upload").in_scope(|| gpu().copy(host, device, Route::HostToDevice, stream));
        uploaded.wait().await;
        // Held back, so that the streams are sure to overlap.
        let held = gpu().hold(stream);
        info_span!("prefill").in_scope(|| gpu().work_on(stream, 3002 + 500 * number));
        for token in 0..TOKENS {
            tokio::task::yield_now().await;
            info_span!("decode").in_scope(|| gpu().work_on(stream, 103 + 10 * (token + number)));
        }
        gpu().work_on(stream, 51);
        (stream, held)
    };
    let tasks: Vec<_> = (0..REQUESTS)
        .map(|n| runtime.spawn(request(n).instrument(info_span!(parent: &server, "request"))))
        .collect();
    let (streams, held): (Vec<_>, Vec<_>) =
        tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).unzip();
    drop(held);
    streams.into_iter().for_each(|stream| gpus[1].wait_for(stream));
}

/// The GPU, busy and idle time of the chosen lines, the slow and plain way.
fn times(log: &[Truth], chosen: impl Fn(&Truth) -> bool) -> [u64; 3] {
    let end = |line: &Truth| line.start_ns + line.duration_ns;
    let [mut gpu_ns, mut busy_ns, mut idle_ns] = [0; 3];
    for gpu in [0, 1] {
        let all: Vec<_> = log.iter().filter(|line| line.gpu == gpu).collect();
        let mine: Vec<_> = all.iter().filter(|line| chosen(line)).collect();
        let mut edges: Vec<_> = mine.iter().flat_map(|line| [line.start_ns, end(line)]).collect();
        edges.sort_unstable();
        for pair in edges.windows(2) {
            let runs = mine.iter().any(|line| line.start_ns <= pair[0] && pair[1] <= end(line));
            busy_ns += if runs { pair[1] - pair[0] } else { 0 };
        }
        for line in mine {
            gpu_ns += line.duration_ns;
            let earlier = all.iter().filter(|other| other.start_ns < line.start_ns);
            let last_end = earlier.map(|other| end(other)).max();
            idle_ns += last_end.map_or(0, |last_end| line.start_ns.saturating_sub(last_end));
        }
    }
    [gpu_ns, busy_ns, idle_ns]
}

/// AMD's SDK moves a copy to no earlier than its call's return, which changes the gaps around it.
#[track_caller]
fn check_times(source: Source, found: [u64; 3], expected: [u64; 3]) {
    let compared = if source == Source::RealSdk { 2 } else { 3 };
    assert_eq!(found[..compared], expected[..compared]);
}

#[track_caller]
fn check(source: Source, found: &Totals, log: &[Truth], chosen: impl Fn(&Truth) -> bool) {
    check_times(source, [found.gpu_ns, found.busy_ns, found.idle_ns], times(log, &chosen));
    let (kernels, copies): (Vec<_>, Vec<_>) =
        log.iter().filter(|line| chosen(line)).partition(|line| line.is_kernel);
    assert_eq!((found.kernels, found.copies), (kernels.len() as u64, copies.len() as u64));
    assert_eq!(found.bytes, copies.iter().map(|line| line.size).sum::<u64>());
    assert_eq!(found.waits, found.operations());
}

fn every_total_equals_the_log(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let guard = start();
        serve();
        guard.flush_timeout(Duration::from_secs(60));
        let (report, log) = (guard.report(), truth());
        println!("{report}");

        assert_eq!(
            log.iter().filter(|line| line.is_kernel).count() as u32,
            REQUESTS * (TOKENS + 2) + 1
        );
        assert_eq!((report.stats.unanswered, report.late_operations), (0, 0));
        check(source, &report.total, &log, |_| true);
        check(source, &report.unattributed.total, &log, |line| path_of(line).is_empty());
        assert_eq!(report.spans.len(), 5);
        for span in &report.spans {
            let path = span.path.join("/");
            check(source, &span.total, &log, |line| path_of(line).starts_with(&path));
            assert_eq!(span.own_gpu_ns, times(&log, |line| path_of(line) == path)[0]);
        }
        assert_eq!(report.devices.len(), 2);
        assert_ne!(report.devices[0].pci_address, report.devices[1].pci_address);
        for device in &report.devices {
            let expected = times(&log, |line| Some(line.gpu as u32) == device.ordinal);
            check_times(source, [device.gpu_ns, device.busy_ns, device.idle_ns], expected);
        }
        assert!(report.total.busy_ns < report.total.gpu_ns, "the streams overlap");

        let decode = report.span("serve/request/decode").unwrap();
        assert_eq!(decode.entries, u64::from(REQUESTS * TOKENS));
        assert!(0 < decode.cpu_ns && decode.cpu_ns < report.span("serve/request").unwrap().cpu_ns);
        let [kernel] = &decode.operations[..] else { panic!("{decode:?}") };
        assert_eq!((kernel.kind, &*kernel.name), (OperationKind::Kernel, "work"));
        let lines = log.iter().filter(|line| path_of(line).ends_with("decode"));
        let mut durations: Vec<_> = lines.map(|line| line.duration_ns).collect();
        durations.sort_unstable();
        assert_eq!((kernel.count, kernel.max_ns), (120, durations[119]));
        assert_eq!(kernel.mean_ns(), durations.iter().sum::<u64>() / 120);
        assert!(kernel.p50_ns.abs_diff(durations[59]) < durations[59] / 100);
        assert!(kernel.p99_ns.abs_diff(durations[118]) < durations[118] / 100);
    });
}
on_every_source!(every_total_equals_the_log);

fn launch_bound_and_compute_bound_loops_differ(source: Source) {
    Sim::new(source).run(|| {
        let guard = start();
        let gpu = Gpu::open();
        info_span!("warm_up").in_scope(|| gpu.work(1));
        gpu.wait_for_device();
        guard.reset();

        // With all of them queued before the first starts, a slow machine changes nothing.
        let held = gpu.hold(Stream::DEFAULT);
        info_span!("compute_bound").in_scope(|| (0..20).for_each(|_| gpu.work(20_000)));
        drop(held);
        gpu.wait_for_device();
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(2));
            info_span!("launch_bound").in_scope(|| gpu.work(10));
            gpu.wait_for_device();
        }
        guard.flush_timeout(Duration::from_secs(60));
        let report = guard.report();
        println!("{report}");

        assert!(report.span("warm_up").is_none());
        let [compute, launch] =
            ["compute_bound", "launch_bound"].map(|path| report.span(path).unwrap().total);
        assert_eq!((compute.gpu_ns, launch.gpu_ns), (400_000_000, 200_000));
        assert!(compute.idle_share().unwrap() < 0.5 && launch.idle_share().unwrap() > 0.99);
        // The nth kernel waits for the n - 1 before it.
        assert!(compute.mean_wait_ns().unwrap() >= 190_000_000);
        assert!(compute.max_wait_ns >= 380_000_000);
        assert!(launch.mean_wait_ns() < compute.mean_wait_ns());
    });
}
on_every_source!(launch_bound_and_compute_bound_loops_differ);

fn a_report_shows_what_is_still_pending(source: Source) {
    Sim::new(source).run(|| {
        let guard = start();
        let gpu = Gpu::open();
        let stream = gpu.stream();
        let held = gpu.hold(stream);
        info_span!("step").in_scope(|| (0..3).for_each(|_| gpu.work_on(stream, 10)));
        let table = guard.report().to_string();
        assert!(table.contains("(unanswered)  3 of 3 launches"), "{table}");

        drop(held);
        gpu.wait_for(stream);
        guard.flush_timeout(Duration::from_secs(60));
        let report = guard.report();
        assert_eq!(report.span("step").unwrap().total.gpu_ns, 30_000);
        assert!(!report.to_string().contains("(unanswered)"));
    });
}
on_every_source!(a_report_shows_what_is_still_pending);
