//! rocprofiler-sdk is not started where it would abort, hang or see nothing.

use std::ffi::c_int;
use std::path::Path;

use tracing_roctx::{ActivityLayer, status};

use super::rig::*;
use crate::gpu::{Traced, mapped};
use crate::support::c_library;
use crate::support::gpu::{Sim, Source, stand_in_sdk};

on_the_sdk!(
    roctracer_takes_over_from_settings_that_abort_the_sdk,
    device_lists_that_agree_keep_the_sdk,
    roctracer_takes_over_from_a_damaged_topology,
    roctracer_takes_over_from_a_register_that_is_off,
    a_required_sdk_says_that_the_register_is_off,
    a_runtime_that_never_reaches_the_sdk_is_named,
    the_sdk_is_left_to_a_client_that_has_it,
);

fn falls_back(reason: &str) {
    assert_works_with("roctracer", &Traced::start());
    assert_status_has(reason);
    assert!(mapped("librocprofiler-sdk.").is_empty());
}

fn with_variables(source: Source, variables: &str) -> Sim {
    as_packaged(source, variables).gpus(2).under(["env"]).under(variables.split_whitespace())
}

fn roctracer_takes_over_from_settings_that_abort_the_sdk(source: Source) {
    for (variables, reason) in [
        ("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0", "list different GPUs"),
        ("CUDA_VISIBLE_DEVICES=0,1 GPU_DEVICE_ORDINAL=0", "list different GPUs"),
        ("HIP_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=NoDevFiles", "\"NoDevFiles\" in CUDA_"),
        ("ROCR_VISIBLE_DEVICES=0,-1", "\"-1\" in ROCR_VISIBLE_DEVICES"),
        ("ROCPROFILER_LOG_LEVEL=debug", "ROCPROFILER_LOG_LEVEL=\"debug\" is not trace"),
        ("ROCPROFILER_LOG_DIR=/dev/null/logs", "is not a folder"),
        ("ROCPROFILER_LIBRARY_CTOR=", "is not 0 or 1"),
    ] {
        with_variables(source, variables).run(|| falls_back(reason));
    }
    // With these HIP has no GPU or aborts by itself, but a program that stays on the CPU must run.
    let (roctracer, of_sdk) = (Some("roctracer"), "rocprofiler-sdk can abort, as ");
    for (variables, tracer, reason) in [
        ("CUDA_VISIBLE_DEVICES=NoDevFiles", roctracer, of_sdk),
        ("CUDA_VISIBLE_DEVICES=-1", roctracer, of_sdk),
        ("ROCP_TOOL_LIBRARIES=/nonexistent/libtool.so", None, "in ROCP_TOOL_LIBRARIES does not"),
        ("ROCPROFILER_REGISTER_LIBRARY=/nonexistent/libsdk.so", None, "_LIBRARY does not exist"),
        ("ROCP_TOOL_LIBRARIES=libnonexistent.so", None, "in ROCP_TOOL_LIBRARIES does not"),
        ("ROCP_TOOL_LIBRARIES=libc.so.6", None, "is not a rocprofiler-sdk tool"),
        ("ROCP_TOOL_LIBRARIES=/bin/sh:/etc/hosts", None, "/bin/sh in ROCP_TOOL_LIBRARIES is not a"),
        ("ROCPROFILER_REGISTER_LIBRARY=/bin/sh", None, "_LIBRARY is not rocprofiler-sdk"),
    ] {
        with_variables(source, variables).run(|| {
            let _built = ActivityLayer::new();
            assert_eq!(status().gpu_source(), tracer, "{}", status());
            assert_status_has(reason);
        });
    }
}

fn device_lists_that_agree_keep_the_sdk(source: Source) {
    for variables in [
        "HIP_VISIBLE_DEVICES=1,0 CUDA_VISIBLE_DEVICES=0,1",
        "ROCR_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0 GPU_DEVICE_ORDINAL=0",
    ] {
        with_variables(source, variables).run(|| assert_works_with("sdk", &Traced::start()));
    }
}

fn roctracer_takes_over_from_a_damaged_topology(source: Source) {
    let cases = [
        ("rm 1/gpu_id", "1/gpu_id cannot be opened"),
        ("rm -r 1/caches/1", "1/caches/1/properties cannot be opened"),
        ("echo simd_count 416 >>1/properties", "1/properties is malformed"),
    ];
    for (damage, reason) in cases {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            r#"cp -r "$SIMGPU_TOPOLOGY" "$0/copy" && (cd "$0/copy/nodes" && {damage}) &&
               SIMGPU_TOPOLOGY=$0/copy exec "$@""#
        );
        as_packaged(source, damage).under(["sh", "-c", &script]).under([folder.path()]).run(|| {
            let _built = ActivityLayer::new();
            assert_eq!(status().gpu_source(), Some("roctracer"), "{}", status());
            assert_status_has(reason);
        });
    }
}

fn roctracer_takes_over_from_a_register_that_is_off(source: Source) {
    for (variables, reason) in [
        ("ROCPROFILER_REGISTER_ENABLED=n", "ENABLED is off"),
        ("ROCPROFILER_REGISTER_ENABLED=F", "ENABLED is off"),
        ("ROCPROFILER_REGISTER_ENABLED=00", "ENABLED is off"),
        ("ROCPROFILER_REGISTER_SECURE=1", "SECURE is on"),
        ("HSA_TOOLS_DISABLE_REGISTER=1", "DISABLE_REGISTER is on"),
    ] {
        with_variables(source, variables).run(|| falls_back(reason));
    }
}

fn a_required_sdk_says_that_the_register_is_off(source: Source) {
    let debugger = library("libdebug-agent.so", "OnUnload", &[]);
    let sim = Sim::new(source).env("HSA_TOOLS_LIB", debugger);
    let run = sim.env("ROCPROFILER_REGISTER_ENABLED", "n").run(|| {
        let _traced = Traced::start();
        assert_eq!(status().gpu_source(), None);
    });
    run.inspect(|run| run.assert_one_warning(&["is not timed", "ENABLED is off"]));
}

fn a_runtime_that_never_reaches_the_sdk_is_named(source: Source) {
    let run = as_packaged(source, "only").run(|| {
        let built = ActivityLayer::new();
        set_variable("ROCPROFILER_REGISTER_ENABLED", "n");
        let traced = Traced::with(built);
        traced.gpu.work(3);
        traced.gpu.wait_for_device();
        assert_eq!((traced.guard.flush().launches, status().gpu_source()), (0, Some("sdk")));
        assert_status_has("without telling rocprofiler-sdk");
        assert!(traced.guard.report().not_measured.unwrap().contains("without telling"));
    });
    run.inspect(|run| run.assert_one_warning(&["without telling", "BACKEND=roctracer"]));
}

fn the_sdk_is_left_to_a_client_that_has_it(source: Source) {
    extern "C" fn configure() -> usize {
        0
    }
    as_packaged(source, "only").run(|| {
        open(installed("libamdhip64.so"));
        let sdk = open(installed("librocprofiler-sdk.so.1"));
        // SAFETY: the type is that of the SDK's header, and the callback may ignore its arguments.
        let force = unsafe {
            sdk.get::<extern "C" fn(extern "C" fn() -> usize) -> c_int>(
                "rocprofiler_force_configure",
            )
        };
        assert_eq!(force.unwrap()(configure), 0);
        let traced = Traced::start();
        assert_works_with("roctracer", &traced);
        assert_status_has("started by other code");
        assert_status_has("marked as estimates");
        assert_eq!(traced.guard.report().total.estimates, 1);
    });
}

#[test]
fn queue_interposition_is_switched_off_where_it_hangs_collectives() {
    const NAME: &str = "ROCPROFILER_QUEUE_INTERPOSITION";
    for (version, users, expected) in [
        (10300, None, None),
        (10302, None, Some("0")),
        (10305, Some("1"), Some("1")),
        (10401, None, Some("0")),
        (10402, None, None),
    ] {
        let sim = with_register((version, users), &[stand_in_sdk(version)]);
        sim.under(["env"]).under(users.map(|value| format!("{NAME}={value}"))).run(|| {
            assert_works_with("sdk", &Traced::start());
            assert_eq!(std::env::var(NAME).ok().as_deref(), expected);
            let is_named = status().to_string().contains(&format!("{NAME}=0, which child"));
            assert_eq!(is_named, expected == Some("0"), "{}", status());
        });
    }
}

/// The libraries here have only the marks by which a version is told.
#[test]
fn the_sdk_is_not_chosen_over_the_hsa_of_rocm_7_2() {
    for (hip, hsa, is_refused) in
        [("hip_7.1", "1.18.0", false), ("hip_7.2", "1.18.0", true), ("hip_7.2", "1.21.0", false)]
    {
        let id = format!(r#"-DTEXT="ROCR BUILD ID: \"{hsa}-local-build\"""#);
        let hsa_file = library("libhsa-runtime64.so.1", REGISTER, &[&id]);
        let hip_file = library("libamdhip64.so", hip, &[hsa_file.to_str().unwrap()]);
        let sdk = library("librocprofiler-sdk.so.1", "nothing", &[]);
        let files = [hsa_file, hip_file, sdk];
        let preloaded = std::env::join_paths(&files).unwrap();
        Sim::bare((hip, hsa)).env("LD_PRELOAD", preloaded).run(|| {
            let _built = ActivityLayer::new();
            assert_status_has(if is_refused {
                "ROCm 7.2 corrupt the heap"
            } else {
                "has no symbol"
            });
        });
    }
}

#[test]
fn wsl2_is_not_taken_for_a_machine_without_a_gpu() {
    let wsl2 = c_library("tests/standins/installs/wsl2.c", "libwsl2.so", &[]);
    let on_wsl2 =
        |sim: Sim| sim.under(["sh", "-c", r#"LD_PRELOAD=$0:$LD_PRELOAD exec "$@""#]).under([&wsl2]);
    let source = Source::Sdk.most_real();
    on_wsl2(as_packaged(source, "installed")).run(|| {
        assert!(!Path::new("/dev/kfd").exists());
        falls_back("which WSL2 does not have");
    });
    let run = on_wsl2(Sim::bare("no ROCm")).run(|| {
        let _built = ActivityLayer::new();
        assert_status_has("this is WSL2, and no HIP was found");
    });
    run.inspect(|run| assert_eq!(run.warnings(), [""; 0]));
}
