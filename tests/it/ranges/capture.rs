//! Regions, exclusions and windows under a profiler.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;

use tracing::{Instrument, info, info_span};
use tracing_roctx::capture::{self, Capture, Window};
use tracing_roctx::{roctx, status};

use crate::ranges::harness::*;

fn span(n: u32) {
    info_span!("s", n).in_scope(|| ());
}

fn regions() {
    install(|layer| layer.with_fields(true).with_capture(Capture::Regions));
}

/// The stand-in's calls, without their threads and labels.
fn calls(trace: &Trace) -> String {
    let calls = trace.log.lines().map(|line| line.split(' ').nth(1).unwrap());
    calls.filter(|call| *call != "name-thread").collect::<Vec<_>>().join(" ")
}

fn overlapping_regions_start_and_stop_collection_once(tool: Tool) {
    for threads in [1, 2] {
        let Some(trace) = Profile::case(tool, threads).run(|| {
            regions();
            span(0);
            let first = capture::region();
            let second =
                if threads == 1 { capture::region() } else { on_thread("b", capture::region) };
            span(1);
            if threads == 1 {
                drop(first)
            } else {
                on_thread("c", || drop(first))
            }
            span(2);
            drop(second);
            span(3);
        }) else {
            continue;
        };
        assert_eq!(trace.outlines(), ["s{n=1} s{n=2}"]);
        assert_eq!(trace.run.warnings(), [""; 0]);
        if tool != Tool::Rocprofv3 {
            assert_eq!(calls(&trace), "pause resume push pop push pop pause");
        }
    }
}

fn every_way_to_start_paused_records_only_regions(tool: Tool) {
    for way in ["option", "variable", "both"] {
        let mut profile = Profile::case(tool, way);
        if way != "variable" {
            profile = profile.option("--selected-regions");
        }
        if way != "option" {
            profile = profile.env("TRACING_ROCTX_CAPTURE", " Regions ");
        }
        let Some(trace) = profile.run(|| {
            install(|layer| layer.with_fields(true));
            span(0);
            capture::in_region(|| span(1));
            assert!(
                std::panic::catch_unwind(|| capture::in_region(|| panic!("on purpose"))).is_err()
            );
            let future = capture::in_region_async(async {
                tokio::task::yield_now().await;
                span(3);
            });
            span(2);
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future);
            span(4);
        }) else {
            continue;
        };
        assert_eq!(trace.outlines(), ["s{n=1} s{n=3}"]);
        assert_eq!(trace.run.warnings(), [""; 0]);
    }
}

fn a_span_entered_during_a_pause_closes_nobody_elses_range(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_fields(true));
        info_span!("outer").in_scope(|| {
            let (noisy, nested) = (capture::exclude(), capture::exclude());
            span(0);
            let unseen = info_span!("unseen").entered();
            drop((noisy, nested));
            let seen = info_span!("seen").entered();
            drop(unseen);
            span(1);
            drop(seen);
            span(2);
        });
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["outer(seen(s{n=1}) s{n=2})"]);
}

fn pausing_twice_by_hand_is_harmless(tool: Tool) {
    for case in ["running", "--selected-regions"] {
        let profile = Profile::case(tool, case);
        let profile = if case == "running" { profile } else { profile.option(case) };
        let Some(trace) = profile.run(|| {
            install(|layer| layer.with_fields(true));
            (0..2).for_each(|_| roctx::pause().unwrap());
            drop(capture::exclude());
            span(0);
            (0..2).for_each(|_| roctx::resume().unwrap());
            span(1);
        }) else {
            continue;
        };
        assert_eq!(trace.outlines(), ["s{n=1}"]);
    }
}

fn a_window_records_exactly_its_steps(tool: Tool) {
    for (selected_regions, threads) in [(false, 0), (true, 0), (false, 3), (true, 3)] {
        let mut profile = Profile::case(tool, (selected_regions, threads))
            .env("TRACING_ROCTX_CAPTURE", "train_step:skip=100,take=5");
        if selected_regions {
            profile = profile.option("--selected-regions");
        }
        let Some(trace) = profile.run(|| {
            install(|layer| layer.with_fields(true));
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                for _ in 0..threads {
                    scope.spawn(|| {
                        while !is_done.load(Ordering::Relaxed) {
                            info_span!("load")
                                .in_scope(|| info_span!("decode").in_scope(std::thread::yield_now));
                        }
                    });
                }
                for step in 0..1000 {
                    let _step = info_span!("train_step", step).entered();
                    let millis = if (100..105).contains(&step) { 3 } else { 0 };
                    info_span!("forward")
                        .in_scope(|| std::thread::sleep(std::time::Duration::from_millis(millis)));
                }
                is_done.store(true, Ordering::Relaxed);
            });
        }) else {
            continue;
        };
        let steps: Vec<_> =
            (100..105).map(|step| format!("train_step{{step={step}}}(forward)")).collect();
        assert!(trace.outlines().contains(&steps.join(" ")), "{:?}", trace.labels("train_step"));
        assert_eq!(trace.labelled("load").is_empty(), threads == 0);
        assert_eq!(trace.run.warnings(), [""; 0]);
        println!("{tool:?}, {selected_regions}, {threads} more threads: {} rows", trace.rows.len());
        if tool != Tool::Rocprofv3 && threads == 0 {
            let first = if selected_regions { "" } else { "pause " };
            assert_eq!(
                calls(&trace),
                format!("{first}{}", ["resume push push pop pop pause"; 5].join(" "))
            );
        }
    }
}

/// Before ROCm 7 it is left out. Later tools may abort over a range that stays open.
fn a_range_on_a_thread_that_is_blocked_past_its_window_ends_late(tool: Tool) {
    let is_kept = tool != Tool::OldStandIn;
    for wakes_in_gap in [true, false] {
        let Some(trace) = Profile::case(tool, wakes_in_gap).run(|| {
            regions();
            let ((entered, has_entered), (wake, woken)) = (channel(), channel());
            let first = capture::region();
            let worker = std::thread::spawn(move || {
                info_span!("blocked").in_scope(|| {
                    entered.send(()).unwrap();
                    woken.recv().unwrap()
                });
                entered.send(()).unwrap();
                woken.recv().unwrap();
                span(1);
            });
            has_entered.recv().unwrap();
            drop(first);
            let early = (!wakes_in_gap).then(capture::region);
            wake.send(()).unwrap();
            has_entered.recv().unwrap();
            let _second = early.unwrap_or_else(capture::region);
            wake.send(()).unwrap();
            worker.join().unwrap();
            assert_eq!(status().dropped_ranges(), u64::from(!is_kept));
        }) else {
            continue;
        };
        assert_eq!(trace.outlines(), [if is_kept { "blocked s{n=1}" } else { "s{n=1}" }]);
    }
}

fn an_async_span_is_one_occurrence_and_is_recorded_whole(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        let window = Window::new("request").skip(1).every(3);
        install(|layer| layer.with_fields(true).with_capture(window));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for n in 0..6 {
            let request = async {
                tokio::task::yield_now().await;
                info!("done");
            };
            runtime.block_on(request.instrument(info_span!("request", n)));
        }
    }) else {
        return;
    };
    let polls = |n| format!("request{{n={n}}} request{{n={n}}}(*done) request{{n={n}}}");
    assert_eq!(trace.outlines(), [format!("{} {}", polls(1), polls(4))]);
}

fn a_windows_lifetime_range_is_recorded_whole(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        let window = Window::new("s").skip(1).take(1);
        install(|layer| layer.with_fields(true).with_lifetime_ranges(true).with_capture(window));
        (0..3).for_each(span);
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["s{n=1}(s{n=1})"]);
}

fn a_started_range_may_end_during_a_pause(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        regions();
        let unseen = roctx::start("unseen");
        let seen = capture::in_region(|| {
            unseen.stop();
            roctx::start("seen")
        });
        seen.stop();
        capture::in_region(|| span(1));
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), [if tool == Tool::OldStandIn { "s{n=1}" } else { "seen s{n=1}" }]);
}

fn collection_periods_refuse_capture(tool: Tool) {
    let Some(trace) = Profile::new(tool).option("--collection-period 0:1:1").run(|| {
        regions();
        capture::in_region(|| span(0));
        drop(capture::exclude());
        assert!(roctx::pause().unwrap_err().is_unsupported());
    }) else {
        return;
    };
    trace.run.assert_one_warning(&["--collection-period", "Run without it"]);
    assert!(!trace.log.contains("pause"));
}

fn a_malformed_window_is_named_and_everything_is_collected(tool: Tool) {
    let profile = Profile::new(tool).option("--selected-regions");
    let Some(trace) = profile.env("TRACING_ROCTX_CAPTURE", "s:skip=1,tkae=1").run(|| {
        regions();
        (0..3).for_each(span);
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["s{n=0} s{n=1} s{n=2}"]);
    trace.run.assert_one_warning(&["`tkae=1`", "everything is collected"]);
}

under_each_tool!(
    overlapping_regions_start_and_stop_collection_once,
    every_way_to_start_paused_records_only_regions,
    a_span_entered_during_a_pause_closes_nobody_elses_range,
    pausing_twice_by_hand_is_harmless,
    a_window_records_exactly_its_steps,
    a_range_on_a_thread_that_is_blocked_past_its_window_ends_late,
    an_async_span_is_one_occurrence_and_is_recorded_whole,
    a_windows_lifetime_range_is_recorded_whole,
    a_started_range_may_end_during_a_pause,
    collection_periods_refuse_capture,
    a_malformed_window_is_named_and_everything_is_collected,
);
