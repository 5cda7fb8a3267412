//! Each operation goes to the span that launched it.

use std::collections::BTreeSet;

use tracing::{Level, info_span};

use crate::gpu::{PATIENCE, Traced, wait_until};
use crate::support::gpu::hip::Stream;
use crate::support::gpu::{self, Gpu, Sim, Source};

on_every_source!(
    a_short_span_gets_its_long_kernel,
    a_late_record_never_goes_to_a_span_that_reuses_the_id,
    threads_keep_their_own_spans,
    overlapping_streams_are_busy_once,
    devices_have_hips_ordinals,
    a_replayed_graph_goes_to_each_span,
    a_graph_that_is_replayed_as_packets_is_mended_and_warned_of,
    captured_launches_are_not_unanswered,
    a_failed_launch_takes_nobodys_record,
    flush_delivers_every_one_of_many_launches,
    a_deep_queue_is_right,
    flush_delivers_work_that_nobody_waited_for,
    flush_delivers_work_that_was_waited_for_by_an_event,
    flushing_from_another_thread_never_blocks_the_stream,
    flush_harms_no_capture_and_no_error,
    totals_come_without_a_flush,
);

fn a_short_span_gets_its_long_kernel(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let Traced { gpu, events, .. } = &traced;
        let stream = gpu.stream();
        let held = gpu.hold(stream);
        // Anything that forced a sync here would hang.
        info_span!("short").in_scope(|| gpu.work_on(stream, 5000));
        assert!(!gpu.is_done(stream) && events.ops().is_empty());
        drop(held);

        let stats = traced.finish();
        assert_eq!((stats.launches, stats.delivered, stats.unattributed), (1, 1, 0));
        traced.assert_all(&[("short", &[5000])]);
        let op = &events.ops()[0];
        let texts = ["span_path", "kind", "name", "device"].map(|field| op.text(field));
        assert_eq!((texts, op.level), (["short", "kernel", "work", "0"], Level::DEBUG));
        assert_eq!((op.get("bytes"), op.get("direction")), (None, None));
        assert_ne!(op.number("correlation_id"), 0);
        // The SDK shifts an operation that seems to lie outside its own view of the call.
        assert!(op.number("start_ns").abs_diff(gpu::truth()[0].start_ns) < 1000, "{op:?}");
        assert_eq!(events.total("short").number("time_ns"), 5_000_000);
        assert_eq!(events.closed(), ["short"]);
        assert_eq!(tracing_roctx::status().gpu_source(), Some(source.name()));
    });
}

fn a_late_record_never_goes_to_a_span_that_reuses_the_id(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let stream = traced.gpu.stream();
        let held = traced.gpu.hold(stream);
        info_span!("a").in_scope(|| traced.gpu.work_on(stream, 3));
        (0..100_000).for_each(|_| info_span!("passing").in_scope(|| ()));
        let _open = info_span!("open").entered();
        drop(held);
        traced.finish();
        traced.assert_all(&[("a", &[3])]);
    });
}

fn threads_keep_their_own_spans(source: Source) {
    for queues in [4, 16] {
        Sim::case(source, queues).env("GPU_MAX_HW_QUEUES", queues.to_string()).run(|| {
            let traced = Traced::start();
            let (gpu, in_step) = (traced.gpu, &std::sync::Barrier::new(8));
            let _open = info_span!("main").entered();
            let launch = move |tag: u32| {
                let (stream, _span) = (gpu.stream(), info_span!("thread", tag).entered());
                for _ in 0..250 {
                    in_step.wait();
                    (0..2).for_each(|_| gpu.work_on(stream, tag));
                }
            };
            std::thread::scope(|scope| {
                (1..=8).for_each(|tag| _ = scope.spawn(move || launch(tag)))
            });
            traced.finish();
            gpu::assert_equal_to_truth(&traced.events.ops());
            for (parent, micros) in traced.events.micros().iter() {
                let strays = micros.iter().filter(|tag| *parent != format!("thread{tag}")).count();
                assert_eq!((micros.len(), strays), (500, 0), "{parent}");
            }
        });
    }
}

fn overlapping_streams_are_busy_once(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let streams = [(); 2].map(|()| traced.gpu.stream());
        info_span!("both").in_scope(|| streams.map(|stream| traced.gpu.work_on(stream, 900_000)));
        traced.finish();
        traced.assert_all(&[("both", &[900_000; 2])]);

        let ops = traced.events.ops();
        assert_ne!(ops[0].number("queue"), ops[1].number("queue"));
        let lag = ops[0].number("start_ns").abs_diff(ops[1].number("start_ns"));
        let total = traced.events.total("both");
        assert_eq!(total.number("time_ns"), 1_800_000_000);
        assert_eq!(total.number("busy_ns"), 900_000_000 + lag.min(900_000_000));
    });
}

fn devices_have_hips_ordinals(source: Source) {
    let cases: [(&[_], [u64; 2]); 4] = [
        (&[], [0, 1]),
        (&[("HIP_VISIBLE_DEVICES", "2,0")], [2, 0]),
        (&[("ROCR_VISIBLE_DEVICES", "2,1")], [2, 1]),
        (&[("ROCR_VISIBLE_DEVICES", "1,2"), ("HIP_VISIBLE_DEVICES", "1,0")], [2, 1]),
    ];
    for (variables, real_gpus) in cases {
        let sim = Sim::case(source, variables).gpus(3);
        variables.iter().fold(sim, |sim, (name, value)| sim.env(name, value)).run(|| {
            let traced = Traced::start();
            for tag in [0, 1] {
                let gpu = Gpu::on_device(tag);
                info_span!("on", tag).in_scope(|| gpu.work(10 + tag as u32));
                traced.finish();
            }
            traced.assert_all(&[("on0", &[10]), ("on1", &[11])]);
            let ordinals: Vec<_> =
                traced.events.ops().iter().map(|op| op.number("device")).collect();
            assert_eq!(ordinals, [0, 1]);
            assert_eq!(gpu::truth().iter().map(|line| line.gpu).collect::<Vec<_>>(), real_gpus);
        });
    }
}

const PACKETS: &str = "DEBUG_CLR_GRAPH_PACKET_CAPTURE";

fn a_replayed_graph_goes_to_each_span(source: Source) {
    let run = Sim::new(source).run(|| {
        let before: BTreeSet<_> = std::env::vars_os().collect();
        replay_in_two_spans(false);
        if !source.is_sdk() {
            let after: BTreeSet<_> = std::env::vars_os().collect();
            let mut changed: Vec<_> = after.symmetric_difference(&before).cloned().collect();
            // rocprofiler-register sets these as HIP starts, with or without the layer.
            changed.retain(|it| {
                !(source.is_registered() && it.0.to_string_lossy().starts_with("GLOG_"))
            });
            assert_eq!(changed, [(PACKETS.into(), "0".into())]);
        }
    });
    let Some(run) = run else { return };
    assert!(!run.stderr.contains(PACKETS), "{}", run.stderr);
}

fn a_graph_that_is_replayed_as_packets_is_mended_and_warned_of(source: Source) {
    let is_mended = !source.is_sdk();
    let asked = Sim::case(source, "asked").env(PACKETS, "1").run(|| replay_in_two_spans(is_mended));
    let late = is_mended.then(|| {
        Sim::case(source, "late").run(|| {
            Gpu::open();
            replay_in_two_spans(true);
            assert_eq!(std::env::var_os(PACKETS), None);
        })
    });
    for run in asked.into_iter().chain(late.flatten()) {
        assert_eq!(run.stderr.contains(PACKETS), is_mended, "{}", run.stderr);
    }
}

fn replay_in_two_spans(is_mended: bool) {
    let traced = Traced::start();
    let Traced { gpu, events, .. } = &traced;
    let stream = gpu.stream();
    let kernels = || (1..=50).map(|micros| (["work", "other"][micros as usize % 2], micros));
    let launch = |(name, micros)| gpu.launch(gpu.named(name), micros, stream);
    let graph = gpu.capture(stream, || kernels().for_each(launch));
    for tag in 0..gpu::repeats(20) {
        info_span!("a", tag).in_scope(|| gpu.replay(graph, stream));
        if is_mended {
            // A launch just as the graph ends is what makes HIP corrupt the heap.
            gpu.wait_for(stream);
        }
        info_span!("b", tag).in_scope(|| gpu.replay(graph, stream));
        traced.finish();
        for span in [format!("a{tag}"), format!("b{tag}")] {
            let mut ops = events.ops();
            ops.retain(|op| op.is_under(&span));
            ops.sort_by_key(|op| op.number("start_ns"));
            let mut seen: Vec<_> =
                ops.iter().map(|op| (op.text("name"), op.number("duration_ns"))).collect();
            assert_eq!(
                events.total(&span).number("time_ns"),
                seen.iter().map(|op| op.1).sum::<u64>()
            );
            if is_mended {
                // It takes in any time that the GPU spent waiting for the packet.
                seen[49].1 = seen[49].1.min(50_000);
                assert_eq!(ops[49].get("estimate"), Some("true"));
            }
            let expected = kernels().map(|(name, micros)| (name, u64::from(micros) * 1000));
            assert_eq!(seen, Vec::from_iter(expected), "{span}");
        }
    }
    if !is_mended {
        gpu::assert_equal_to_truth(&events.ops());
    }
}

fn captured_launches_are_not_unanswered(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let [captured, free] = [(); 2].map(|()| gpu.stream());
        gpu.capture(captured, || {
            info_span!("captured").in_scope(|| gpu.work_on(captured, 1));
            info_span!("meanwhile").in_scope(|| gpu.work_on(free, 2));
        });
        info_span!("after").in_scope(|| gpu.work_on(captured, 3));
        traced.finish();
        wait_until("all three close", || traced.events.closed().len() == 3);
        traced.assert_all(&[("meanwhile", &[2]), ("after", &[3])]);
        assert!(traced.events.totals().iter().all(|total| total.number("unanswered") == 0));
    });
}

fn a_failed_launch_takes_nobodys_record(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let Traced { gpu, events, guard } = &traced;
        let too_wide =
            || gpu.try_launch(gpu.named("work"), [1; 3], [5000, 1, 1], 0, Stream::DEFAULT);
        assert_ne!(info_span!("failed").in_scope(too_wide), 0);
        gpu.take_last_error();
        info_span!("next").in_scope(|| gpu.work(5));
        gpu.wait_for_device();
        wait_until("the good one is in", || !events.ops().is_empty());

        let stats = guard.flush_timeout(PATIENCE);
        assert_eq!((stats.launches, stats.delivered, stats.unanswered), (1, 1, 0));
        traced.assert_all(&[("next", &[5])]);
    });
}

fn flush_delivers_every_one_of_many_launches(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        info_span!("many").in_scope(|| (0..100_000).for_each(|n| traced.gpu.work(1 + n % 3)));
        let stats = traced.finish();
        let ops = traced.events.ops();
        assert_eq!((ops.len(), stats.launches, stats.delivered), (100_000, 100_000, 100_000));
        assert!(ops.iter().all(|op| op.is_under("many")));
        gpu::assert_equal_to_truth(&ops);

        // AMD's own flush misses the last record about one time in ten.
        for round in 1..=gpu::repeats(300) as u64 {
            traced.gpu.work(1);
            assert_eq!(traced.finish().delivered, 100_000 + round);
        }
    });
}

fn a_deep_queue_is_right(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let stream = traced.gpu.stream();
        let held = traced.gpu.hold(stream);
        info_span!("deep").in_scope(|| (0..9000).for_each(|_| traced.gpu.work_on(stream, 1)));
        drop(held);
        assert_eq!(traced.finish().delivered, 9000);
        traced.assert_all(&[("deep", &[1; 9000])]);
    });
}

fn flush_delivers_work_that_nobody_waited_for(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = traced.gpu;
        let gone = gpu.stream();
        info_span!("gone").in_scope(|| gpu.work_on(gone, 1));
        gpu.destroy(gone);
        info_span!("default").in_scope(|| gpu.work(2));
        let elsewhere = move || info_span!("own").in_scope(|| gpu.work_on(gpu.stream(), 3));
        std::thread::spawn(elsewhere).join().unwrap();
        assert_eq!(traced.guard.flush_timeout(PATIENCE).unanswered, 0);
        traced.assert_all(&[("gone", &[1]), ("default", &[2]), ("own", &[3])]);
    });
}

fn flush_delivers_work_that_was_waited_for_by_an_event(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let stream = traced.gpu.stream();
        info_span!("a").in_scope(|| (1..=3).for_each(|micros| traced.gpu.work_on(stream, micros)));
        traced.gpu.wait_by_event(stream);
        assert_eq!(traced.guard.flush_timeout(PATIENCE).unanswered, 0);
        traced.assert_all(&[("a", &[1, 2, 3])]);
    });
}

fn flush_harms_no_capture_and_no_error(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let Traced { gpu, guard, .. } = &traced;
        let flush = || _ = guard.flush_timeout(std::time::Duration::from_millis(10));
        let [captured, busy] = [(); 2].map(|()| gpu.stream());
        let held = gpu.hold(busy);
        gpu.work_on(busy, 1);
        flush();
        assert_eq!(gpu.take_last_error(), 0);

        let graph = gpu.capture(captured, || {
            gpu.work_on(captured, 2);
            flush();
            std::thread::scope(|scope| _ = scope.spawn(flush));
            gpu.work_on(captured, 3);
        });
        drop(held);
        gpu.replay(graph, captured);
        traced.finish();
        traced.assert_all(&[("", &[1, 2, 3])]);

        let error = gpu.try_launch(gpu.named("work"), [1; 3], [5000, 1, 1], 0, busy);
        flush();
        assert!(error != 0 && gpu.take_last_error() == error);
    });
}

fn totals_come_without_a_flush(source: Source) {
    Sim::new(source).run(|| {
        let Traced { gpu, events, .. } = &Traced::start();
        let stream = gpu.stream();
        info_span!("a").in_scope(|| (1..=3).for_each(|micros| gpu.work_on(stream, micros)));
        gpu.wait_by_event(stream);
        wait_until("the span closes", || events.closed() == ["a"]);
        assert_eq!(["time_ns", "unanswered"].map(|n| events.total("a").number(n)), [6000, 0]);
    });
}

fn flushing_from_another_thread_never_blocks_the_stream(source: Source) {
    Sim::new(source).env("DEBUG_CLR_GRAPH_PACKET_CAPTURE", "0").run(|| {
        let traced = Traced::start();
        let (gpu, handle) = (traced.gpu, traced.guard.handle());
        let stream = gpu.stream();
        let graph = gpu.capture(stream, || (0..50).for_each(|_| gpu.work_on(stream, 1)));
        let (_running, ended) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || {
            while ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
                handle.flush_timeout(std::time::Duration::ZERO);
                std::thread::yield_now();
            }
        });
        for _ in 0..gpu::repeats(100) {
            info_span!("a").in_scope(|| (0..2).for_each(|_| gpu.replay(graph, stream)));
            gpu.wait_for_device();
        }
        traced.finish();
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}
