//! Which tracer is chosen, and what is said when none can work.

use tracing::info_span;
use tracing_roctx::{ActivityLayer, Recorder, RoctxLayer, status};
use tracing_subscriber::prelude::*;

use super::rig::*;
use crate::gpu::{Traced, mapped, wait_until};
use crate::support::gpu::{self, Events, Gpu, Sim, Source, stand_in_roctracer, stand_in_sdk};
use crate::support::{Child, c_library, required_path};

on_every_source!(
    only_one_tracer_and_one_hip_are_loaded,
    the_roctx_layer_may_come_before_or_after,
    nothing_is_loaded_without_a_driver,
);

on_the_sdk!(
    the_sdk_is_preferred_where_it_can_work,
    roctracer_takes_over_where_the_sdk_would_stay_silent,
    a_late_start_with_only_the_sdk_says_to_start_earlier,
    with_two_installs_hip_is_waited_for,
    our_threads_read_no_variable_while_hip_may_be_starting,
);

fn only_one_tracer_and_one_hip_are_loaded(source: Source) {
    let run = Sim::new(source).run(|| {
        assert!(mapped("libamdhip64").is_empty());
        assert_works_with(source.name(), &Traced::start());
        let files = ["libamdhip64", "librocprofiler-sdk.", "libroctracer64"];
        let counts = [1, source.is_sdk().into(), (!source.is_sdk()).into()];
        assert_eq!(files.map(|stem| mapped(stem).len()), counts);
        assert_eq!(status().problems(), [""; 0]);
    });
    let Some(run) = run else { return };
    assert_eq!(run.warnings(), [""; 0]);
}

fn the_roctx_layer_may_come_before_or_after(source: Source) {
    for roctx_first in [true, false] {
        Sim::case(source, roctx_first).env("TRACING_ROCTX", "on").run(|| {
            // AMD's install has a roctx library, which talks to the SDK as soon as it is used.
            let roctx = || {
                let layer = RoctxLayer::new();
                tracing_roctx::roctx::mark("early");
                assert_eq!(status().is_active(), source.is_real());
                layer
            };
            let (early, (layer, guard)) = (roctx_first.then(roctx), ActivityLayer::new());
            let (roctx, events) = (early.unwrap_or_else(roctx), Events::default());
            tracing_subscriber::registry().with(roctx).with(layer).with(events.clone()).init();
            assert_works_with(source.name(), &Traced { gpu: Gpu::open(), events, guard });
        });
    }
}

fn nothing_is_loaded_without_a_driver(source: Source) {
    assert!(!std::path::Path::new("/dev/kfd").exists(), "needs a machine with no AMD GPU driver");
    let child = Child::new().env("ROCM_PATH", source.install());
    let run = child.env("TRACING_ROCTX_BACKEND", source.name()).run(|| {
        let (_layer, guard) = ActivityLayer::new();
        assert_eq!(guard.flush().launches, 0);
        assert!(mapped("libroc").is_empty() && mapped("libamdhip64").is_empty());
        assert!(status().to_string().contains("no AMD GPU driver"), "{}", status());
    });
    let Some(run) = run else { return };
    assert_eq!(run.warnings(), [""; 0]);
}

fn the_sdk_is_preferred_where_it_can_work(source: Source) {
    as_packaged(source, "only").run(|| {
        assert_works_with("sdk", &Traced::start());
        assert_status_has("55 bytes");
        assert_status_has("TRACING_ROCTX_BACKEND=roctracer costs far less");
        assert!(mapped("libroctracer64").is_empty());
    });
}

fn roctracer_takes_over_where_the_sdk_would_stay_silent(source: Source) {
    let falls_back = |reason: &str| {
        assert_works_with("roctracer", &Traced::start());
        assert!(status().to_string().contains(reason), "{}", status());
        assert!(mapped("librocprofiler-sdk.").is_empty());
    };
    let plain = Sim::bare("no register").env("ROCM_PATH", gpu::install_with(&tracers(source)));
    plain.run(|| falls_back("built without rocprofiler-register"));
    let switched_off = as_packaged(source, "off");
    switched_off.env("ROCPROFILER_REGISTER_ENABLED", "0").run(|| falls_back("ENABLED is off"));
    let attachable = as_packaged(source, "attach");
    attachable.env("ROCP_TOOL_ATTACH", "1").run(|| falls_back("left free for rocprofv3"));
    as_packaged(source, "late").run(|| {
        Gpu::open();
        falls_back("must start earlier");
    });
}

fn a_late_start_with_only_the_sdk_says_to_start_earlier(source: Source) {
    let run = with_register("only", &tracers(source)[..1]).run(|| {
        let gpu = Gpu::open();
        let (recorder, (layer, guard)) = (Recorder::new(), ActivityLayer::new());
        let roctx = RoctxLayer::new().with_recorder(recorder.clone()).with_thread_names(false);
        tracing_subscriber::registry().with(roctx).with(layer).init();
        info_span!("a").in_scope(|| gpu.work(1));
        gpu.wait_for_device();
        assert_eq!((guard.flush().launches, status().gpu_source()), (0, None));
        assert!(status().problems()[0].contains("start earlier"), "{}", status());
        assert_eq!(recorder.calls().len(), 2);
    });
    let Some(run) = run else { return };
    run.assert_one_warning(&["is not timed", "start earlier"]);
}

fn with_two_installs_hip_is_waited_for(source: Source) {
    let decoy = tempfile::tempdir().unwrap();
    std::fs::create_dir(decoy.path().join("lib")).unwrap();
    std::fs::write(decoy.path().join("lib/libamdhip64.so.7"), "another HIP").unwrap();
    as_packaged(source, "only").env("HIP_PATH", decoy.path()).run(|| {
        let built = ActivityLayer::new();
        assert!(mapped("libamdhip64").is_empty());
        assert!(status().to_string().contains("waiting for HIP"), "{}", status());
        let traced = Traced::with(built);
        wait_until("a tracer is attached", || status().gpu_source().is_some());
        assert_works_with("roctracer", &traced);
        assert_eq!(mapped("libamdhip64").len(), 1);
    });
}

/// AMD's code calls `setenv` as HIP starts, which can crash a `getenv` on another thread.
fn our_threads_read_no_variable_while_hip_may_be_starting(source: Source) {
    let log = c_library("tests/standins/installs/variables_log.c", "libvariables_log.so", &[]);
    let decoy = tempfile::tempdir().unwrap();
    std::fs::create_dir(decoy.path().join("lib")).unwrap();
    std::fs::write(decoy.path().join("lib/libamdhip64.so.7"), "another HIP").unwrap();
    let late = as_packaged(source, "late").env("HIP_PATH", decoy.path());
    for (sim, tracer) in [(as_packaged(source, "early"), "sdk"), (late, "roctracer")] {
        let logged =
            sim.under(["sh", "-c", r#"LD_PRELOAD=$0:$LD_PRELOAD exec "$@""#]).under([&log]);
        let Some(run) = logged.run(|| {
            let traced = Traced::start();
            wait_until("a tracer is attached", || status().gpu_source().is_some());
            assert_works_with(tracer, &traced);
        }) else {
            continue;
        };
        let read = run.stderr.lines().filter_map(|it| it.strip_prefix("read on our thread: "));
        // These two are read once a device has finished work, as the program may set them late.
        let early: Vec<_> = read.filter(|name| !name.ends_with("_VISIBLE_DEVICES")).collect();
        assert_eq!(early, [""; 0]);
    }
}

#[test]
fn the_layouts_of_older_sdks_are_read() {
    for version in [400, 600] {
        with_register(version, &[stand_in_sdk(version)]).run(|| {
            let traced = Traced::start();
            assert_works_with("sdk", &traced);
            let [from, to] = [traced.gpu.pinned_memory(5000), traced.gpu.device_memory(5000)];
            traced.gpu.upload(from, to, gpu::hip::Stream::DEFAULT);
            traced.finish();
            let ops = traced.events.ops();
            assert_eq!((ops[0].text("name"), ops[1].number("bytes")), ("work", 5000));
        });
    }
}

#[test]
fn roctracer_takes_over_from_an_sdk_that_refuses() {
    let cases = [
        (20000, "", "version 2.0"),
        (10000, "rocprofiler_force_configure", "the configuration is locked"),
        (10000, "rocprofiler_create_context", "could not create a context: the stand-in refused"),
    ];
    for (version, failing, reason) in cases {
        let tracers = [stand_in_roctracer(), stand_in_sdk(version)];
        with_register(reason, &tracers).env("STANDIN_FAIL", failing).run(|| {
            assert_works_with("roctracer", &Traced::start());
            assert!(status().to_string().contains(reason), "{}", status());
        });
    }
}

#[test]
fn a_failing_roctracer_is_quoted() {
    for failing in ["roctracer_open_pool_expl", "roctracer_enable_op_callback"] {
        let run = Sim::case(Source::Roctracer, failing).env("STANDIN_FAIL", failing).run(|| {
            let traced = Traced::start();
            traced.gpu.work(1);
            assert_eq!(traced.finish().launches, 0);
        });
        let Some(run) = run else { continue };
        run.assert_one_warning(&["roctracer could not", "the stand-in was told to fail"]);
    }
}

#[test]
fn calls_are_traced_even_if_roctracer_cannot_name_them() {
    Sim::new(Source::Roctracer).env("STANDIN_FAIL", "roctracer_op_string").run(|| {
        let traced = Traced::start();
        info_span!("a").in_scope(|| traced.gpu.work(3));
        traced.gpu.wait_for_device();
        // No call is known to be a launch, so none keeps its span open for long.
        wait_until("the record is in", || traced.guard.flush().delivered == 1);
        assert_eq!(traced.events.ops()[0].text("span_path"), "a");
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}

#[test]
fn another_clock_is_noted() {
    Sim::new(Source::Roctracer).env("STANDIN_WALL_CLOCK", "1").run(|| {
        assert_works_with("roctracer", &Traced::start());
        assert!(status().problems()[0].contains("not CLOCK_BOOTTIME"), "{}", status());
    });
}

#[test]
fn a_tracer_from_another_install_is_not_used() {
    let elsewhere = stand_in_roctracer();
    let sim = Sim::bare("only").env("ROCM_PATH", gpu::install_with(&[]));
    let run = sim.env("LD_LIBRARY_PATH", elsewhere.parent().unwrap()).run(|| {
        let _traced = Traced::start();
        assert!(status().gpu_source().is_none() && mapped("libroctracer64").is_empty());
    });
    let Some(run) = run else { return };
    run.assert_one_warning(&[
        "rocprofiler-sdk is not installed",
        "roctracer is not installed",
        "Debian",
    ]);
}

#[test]
fn roctracers_other_client_is_left_alone() {
    let run = Sim::new(Source::Roctracer).run(|| {
        let file = Source::Roctracer.install().join("lib/libroctracer64.so.4");
        // SAFETY: the stand-in copies 48 bytes of properties, and with no pool given sets the default.
        let _tracer = unsafe {
            let tracer = libloading::Library::new(file).unwrap();
            let open =
                tracer.get::<extern "C" fn(&[u64; 6], usize) -> i32>("roctracer_open_pool_expl");
            assert_eq!(open.unwrap()(&[0; 6], 0), 0);
            tracer
        };
        let _built = ActivityLayer::new();
        assert_eq!(status().gpu_source(), None);
    });
    let Some(run) = run else { return };
    run.assert_one_warning(&["roctracer serves one client"]);
}

#[test]
fn a_bad_backend_is_named_and_ignored() {
    let sim = as_packaged(Source::Sdk, "only").env("TRACING_ROCTX_BACKEND", "cupti");
    let Some(run) = sim.run(|| assert_works_with("sdk", &Traced::start())) else { return };
    run.assert_one_warning(&["TRACING_ROCTX_BACKEND", "cupti", "sdk or roctracer"]);
}

#[test]
fn the_main_switch_loads_nothing() {
    Sim::new(Source::Roctracer).env("TRACING_ROCTX", "off").run(|| {
        let _built = ActivityLayer::new();
        assert!(mapped("libamdhip64").is_empty() && mapped("libroc").is_empty());
    });
}

#[test]
fn the_layer_stands_aside_for_a_profiler() {
    for (variable, value, tool) in
        [("ROCPROF_KERNEL_TRACE", "1", "rocprofv3"), ("ROCTRACER_DOMAIN", "hip", "rocprof")]
    {
        let run = Sim::case(Source::Roctracer, tool).env(variable, value).run(|| {
            let traced = Traced::start();
            traced.gpu.work(1);
            assert_eq!(traced.finish().launches, 0);
            assert!(mapped("libroctracer64").is_empty());
        });
        let Some(run) = run else { continue };
        let aside = format!("stands aside for {tool};");
        assert!(run.warnings().iter().any(|line| line.contains(&aside)), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs TEST_ROCM_DIR"]
fn amd_build_rocprofv3_keeps_its_kernels_and_gets_the_ranges() {
    let (rocm, out) = (required_path("TEST_ROCM_DIR"), tempfile::tempdir().unwrap());
    let sim = Sim::new(Source::RealSdk).under([rocm.join("bin/rocprofv3")]);
    let sim = sim.under(["--kernel-trace", "--marker-trace", "-f", "csv", "-o", "run", "-d"]);
    let run = sim.under([out.path()]).under(["--"]).run(|| {
        let (layer, guard) = ActivityLayer::new();
        tracing_subscriber::registry().with(RoctxLayer::new()).with(layer).init();
        // rocprofv3 would abort if this shut HSA down.
        drop(tracing_roctx::hsa::Runtime::start().unwrap());
        let gpu = Gpu::open();
        info_span!("matmul").in_scope(|| gpu.work(3));
        gpu.wait_for_device();
        assert_eq!((guard.flush().launches, status().gpu_source()), (0, None));
    });
    let Some(run) = run else { return };
    run.assert_one_warning(&["stands aside for rocprofv3"]);
    let trace = |name| std::fs::read_to_string(out.path().join(name)).unwrap();
    assert!(trace("run_kernel_trace.csv").contains("\"work\""));
    assert!(trace("run_marker_api_trace.csv").contains("\"matmul\""));
}
