//! Raw HSA work as events, each compared with the simulator's log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::{self, Context, Stats};
use tracing_roctx::hsa::Signal;
use tracing_subscriber::prelude::*;

use crate::hsa::rig::{Rig, TIMEOUT, finish, is_mapped, sim, wait};
use crate::support::gpu::{Events, Sim, Source, assert_equal_to_truth, repeats, truth};

/// Long enough for a record to come, if one were going to.
const SHORT_WAIT: Duration = Duration::from_millis(50);

fn collect() -> (Events, activity::Guard) {
    install(ActivityLayer::new())
}

fn install((layer, guard): (ActivityLayer, activity::Guard)) -> (Events, activity::Guard) {
    let events = Events::default();
    tracing_subscriber::registry().with(layer).with(events.clone()).init();
    (events, guard)
}

fn micros<const N: usize>(expected: [(&str, &[u64]); N]) -> BTreeMap<String, Vec<u64>> {
    expected.into_iter().map(|(span, micros)| (span.into(), micros.into())).collect()
}

#[track_caller]
fn assert_all_delivered(stats: Stats, count: u64) {
    assert_eq!((stats.launches, stats.delivered), (count, count), "{stats:?}");
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_kernel_and_a_copy_become_events_with_no_hip() {
    let run = sim("fields").run(|| {
        let (events, guard) = collect();
        let rig = Rig::new();
        info_span!("step").in_scope(|| {
            finish(rig.upload(2_000_000));
            let signal = rig.signal();
            rig.dispatch(5_000, &signal);
            wait(&activity::watch_dispatch(&rig.queue, signal, "_ZN4demo5shareEPil.kd"));
        });
        assert_all_delivered(guard.flush(), 2);

        let [copy, kernel] = events.ops().try_into().unwrap();
        assert_eq!(
            (kernel.text("kind"), kernel.text("name")),
            ("kernel", "demo::share(int*, long)")
        );
        assert_eq!((kernel.number("device"), kernel.number("queue")), (0, rig.queue.id()));
        assert_eq!((kernel.text("span_path"), kernel.get("bytes")), ("step", None));
        assert_eq!((copy.text("kind"), copy.text("name")), ("copy", "transfer"));
        assert_eq!((copy.text("direction"), copy.number("bytes")), ("host_to_device", 2_000_000));
        assert_ne!(copy.number("correlation_id"), kernel.number("correlation_id"));

        let times = [copy, kernel].map(|op| (op.number("start_ns"), op.number("duration_ns")));
        let real: Vec<_> = truth().iter().map(|line| (line.start_ns, line.duration_ns)).collect();
        assert_eq!(real, times);
        assert_eq!(events.total("step").number("time_ns"), 5_200_000);
        assert!(!is_mapped("libamdhip64"));
    });
    assert!(run.is_none_or(|run| run.warnings().is_empty()));
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn work_that_outlives_its_span_and_watch_comes_by_itself() {
    sim("late").run(|| {
        let (events, _guard) = collect();
        let rig = Rig::new();
        let blocker = rig.signal();
        // This would never return if watching waited for the work.
        info_span!("early").in_scope(|| rig.copy(&rig.cpu, &rig.gpu, 30_000, &[blocker.raw()]));
        let _spans: Vec<_> = (0..1_000).map(|_| info_span!("later")).collect();
        assert!(events.ops().is_empty());

        blocker.store(0);
        let start = Instant::now();
        while events.totals().is_empty() {
            assert!(start.elapsed() < TIMEOUT);
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(events.micros(), micros([("early", &[3])]));
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn one_signal_used_again_and_again_gives_each_its_own_time() {
    sim("reuse").run(|| {
        let (events, guard) = collect();
        let rig = Rig::new();
        let raw = rig.driver.create_signal(1);
        for micros in 1..=500 {
            // SAFETY: the signal is live, and is given back before it is destroyed.
            let signal = unsafe { Signal::from_raw(&rig.runtime, raw) };
            signal.store(1);
            let watch = info_span!("step", tag = micros).in_scope(|| rig.work_with(micros, signal));
            assert_eq!(finish(watch).into_raw(), raw);
        }
        rig.driver.destroy_signal(raw);
        assert_all_delivered(guard.flush(), 500);
        assert_eq!(events.micros(), (1..=500).map(|n| (format!("step{n}"), vec![n])).collect());
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn threads_keep_their_own_spans_and_flush_delivers_all() {
    sim("threads").run(|| {
        let (events, guard) = collect();
        let rig = &Rig::new();
        std::thread::scope(|scope| {
            for tag in 1..=4 {
                let context = info_span!("job", tag).in_scope(Context::current);
                let launch = move || (1..2_500).fold(rig.work(tag), |_, _| rig.work(tag));
                scope.spawn(move || wait(&context.in_scope(launch)));
            }
        });
        assert_all_delivered(guard.flush(), 10_000);
        assert_eq!(events.micros(), (1..=4).map(|n| (format!("job{n}"), vec![n; 2_500])).collect());
        assert_equal_to_truth(&events.ops());
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn devices_have_hips_ordinals() {
    let cases = [("HIP_VISIBLE_DEVICES", [1, 0]), ("ROCR_VISIBLE_DEVICES", [0, 1])];
    for (variable, ordinals) in cases {
        sim(variable).gpus(2).env(variable, "1,0").run(|| {
            let (events, guard) = collect();
            for index in 0..2 {
                finish(Rig::on_gpu(index).work(10));
            }
            assert_all_delivered(guard.flush(), 2);
            let ops = events.ops();
            assert_eq!(ops.iter().map(|op| op.number("device")).collect::<Vec<_>>(), ordinals);
            // Both variables make the second GPU HIP's first.
            assert!(ops.iter().zip(truth()).all(|(op, real)| op.number("device") == 1 - real.gpu));
        });
    }
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn copies_have_their_direction_and_device() {
    sim("directions").gpus(2).run(|| {
        let (events, guard) = collect();
        let rig = Rig::on_gpu(1);
        let (cpu, gpu) = (&rig.cpu, &rig.gpu);
        for (from, to, bytes) in [(cpu, gpu, 10_000), (gpu, cpu, 20_000), (gpu, gpu, 30_000)] {
            finish(rig.copy(from, to, bytes, &[]));
        }
        guard.flush();
        assert_equal_to_truth(&events.ops());
        finish(rig.copy(cpu, cpu, 4_000_000, &[]));
        assert_all_delivered(guard.flush(), 4);

        let ops = events.ops();
        let seen =
            ops.iter().map(|op| (op.text("direction"), op.number("bytes"), op.get("device")));
        let expected = [
            ("host_to_device", 10_000, Some("1")),
            ("device_to_host", 20_000, Some("1")),
            ("device_to_device", 30_000, Some("1")),
            ("host_to_host", 4_000_000, None),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn only_the_chosen_kinds_are_collected_and_only_while_enabled() {
    sim("switches").run(|| {
        let (events, guard) = install(ActivityLayer::builder().with_copies(false).build());
        let rig = Rig::new();
        let _span = info_span!("step").entered();
        for (enabled, micros) in [(true, 1), (false, 2), (true, 3)] {
            guard.set_enabled(enabled);
            finish(rig.work(micros));
            finish(rig.upload(90_000));
            guard.flush();
        }
        assert_all_delivered(guard.stats(), 2);
        assert_eq!(events.micros(), micros([("step", &[1, 3])]));
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn with_no_layer_a_dropped_watch_still_keeps_its_signal_for_the_gpu() {
    sim("no layer").run(|| {
        let rig = Rig::new();
        let blocker = rig.signal();
        let in_flight = rig.copy(&rig.cpu, &rig.gpu, 10_000, &[blocker.raw()]).signal().raw();
        // Had the signal been destroyed, this would get its slot.
        let next = rig.signal();
        assert_ne!(next.raw(), in_flight);
        blocker.store(0);
        finish(rig.work(1_000));
        assert_eq!(next.load(), 1);
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_signal_with_the_times_of_other_work_gives_no_number() {
    let run = sim("misuse").run(|| {
        let (events, guard) = collect();
        let (profiled, plain) = (Rig::new(), Rig::unprofiled(0));
        let signal = finish(profiled.work(7));
        signal.store(1);
        finish(plain.work_with(8, signal));
        finish(plain.upload(10_000));
        profiled.work_with(9, Signal::new(&profiled.runtime, 3).unwrap());

        let stats = guard.flush_timeout(SHORT_WAIT);
        assert_eq!((stats.launches, stats.unanswered), (4, 3), "{stats:?}");
        assert_eq!(events.micros(), micros([("", &[7])]));
    });
    let Some(run) = run else { return };
    let remedies = ["Queue::enable_profiling", "Runtime::enable_copy_profiling", "its own signal"];
    assert_eq!(run.warnings().len(), remedies.len(), "{}", run.stderr);
    assert!(run.warnings().iter().zip(remedies).all(|(line, remedy)| line.contains(remedy)));
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn signals_are_not_trusted_under_another_profiler() {
    let run = sim("other tool").env("ROCP_TOOL_LIBRARIES", "libother.so").run(|| {
        let (events, guard) = collect();
        finish(Rig::new().work(7));
        assert_eq!(guard.flush_timeout(SHORT_WAIT).unanswered, 1);
        assert!(events.ops().is_empty());
    });
    run.inspect(|run| run.assert_one_warning(&["not timed", "a rocprofiler-sdk tool"]));
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn exit_delivers_what_has_finished() {
    let run = sim("exit").env("TRACING_ROCTX_REPORT", "-").run_unchecked(|| {
        let _collecting = collect();
        wait(&Rig::new().work(7_000));
        std::process::exit(3);
    });
    run.inspect(|run| assert!(run.stderr.contains("GPU time: 7.00 ms"), "{}", run.stderr));
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn work_that_failed_or_never_ran_adds_nothing() {
    sim("no work").run(|| {
        let (events, guard) = collect();
        let rig = Rig::new();
        let watch = |signal| activity::watch_dispatch(&rig.queue, signal, "work");

        let failed = finish(rig.work(7));
        failed.store(-1);
        watch(failed);
        watch(rig.signal()).signal().store(0);
        let taken_back = watch(rig.signal()).into_signal();
        rig.dispatch(8, &taken_back);
        assert!(taken_back.wait(TIMEOUT).is_some());

        let stats = guard.flush_timeout(SHORT_WAIT);
        assert_eq!((stats.delivered, stats.bad_times, stats.unanswered), (1, 2, 1), "{stats:?}");
        assert_eq!(events.micros(), micros([("", &[7])]));
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn unfinished_work_beyond_the_limit_is_counted_as_lost() {
    sim("limit").run(|| {
        let (_events, guard) = collect();
        let rig = Rig::new();
        let watches: Vec<_> = (0..65_536 + 10)
            .map(|_| activity::watch_dispatch(&rig.queue, rig.signal(), "stuck"))
            .collect();
        assert_eq!(guard.flush_timeout(Duration::ZERO).lost, 10);
        watches.into_iter().for_each(|watch| drop(watch.into_signal()));
        guard.flush_timeout(SHORT_WAIT);

        finish(rig.work(5));
        let stats = guard.flush_timeout(SHORT_WAIT);
        assert_eq!((stats.delivered, stats.lost), (1, 10), "{stats:?}");
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn every_way_out_keeps_its_exit_code_with_work_in_flight() {
    for (way, code) in [("return", 0), ("exit", 3), ("panic", 101)] {
        for _ in 0..repeats(3) {
            let run = sim(way).run_unchecked(|| {
                let (_events, _guard) = collect();
                let rig = Rig::new();
                let _span = info_span!("step").entered();
                (0..2_000).for_each(|_| drop(rig.work(20)));
                match way {
                    "exit" => std::process::exit(code),
                    "panic" => panic!("on purpose"),
                    _ => {}
                }
            });
            let Some(run) = run else { break };
            assert_eq!(run.status.code(), Some(code), "{way}: {}", run.stderr);
        }
    }
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn a_forked_child_repeats_nothing_and_can_drop_everything() {
    sim("fork").run(|| {
        let (events, guard) = collect();
        let rig = Rig::new();
        let blocker = rig.signal();
        let watch = rig.copy(&rig.cpu, &rig.gpu, 10_000, &[blocker.raw()]);
        // SAFETY: the child ends in `_exit`, and the parent waits for it.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                guard.flush_timeout(SHORT_WAIT);
                drop((watch.into_signal(), blocker, rig));
                libc::_exit(events.ops().len() as i32);
            }
            let mut status = -1;
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        blocker.store(0);
        wait(&watch);
        assert_all_delivered(guard.flush(), 1);
    });
}

fn beside_a_tracer_work_is_reported_once(source: Source) {
    Sim::new(source).run(|| {
        let (events, guard) = collect();
        assert_eq!(tracing_roctx::status().gpu_source(), Some(source.name()));
        let (hip, rig) = (crate::support::gpu::Gpu::open(), Rig::new());
        info_span!("raw").in_scope(|| (finish(rig.work(11)), finish(rig.upload(120_000))));
        info_span!("hip").in_scope(|| hip.work(13));
        hip.wait_for_device();
        guard.flush();
        assert_eq!(events.micros(), micros([("raw", &[11, 12]), ("hip", &[13])]));
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn beside_the_stand_in_tracers_work_is_reported_once() {
    [Source::Roctracer, Source::Sdk].into_iter().for_each(beside_a_tracer_work_is_reported_once);
}

#[test]
#[ignore = "needs TEST_ROCM_DIR"]
fn amd_build_beside_the_real_tracers_work_is_reported_once() {
    let sources = [Source::RealRoctracer, Source::RealSdk];
    sources.into_iter().for_each(beside_a_tracer_work_is_reported_once);
}
