//! Which library is loaded, and what the status says.

use std::path::{Path, PathBuf};

use tracing::info_span;
use tracing_roctx::status;

use crate::ranges::harness::*;
use crate::support::{Child, c_library, required_path};

/// An install whose `lib` holds copies of `libraries`.
fn install_of(libraries: &[PathBuf]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("lib")).unwrap();
    for library in libraries {
        std::fs::copy(library, root.path().join("lib").join(library.file_name().unwrap())).unwrap();
    }
    root
}

fn both_kinds() -> [PathBuf; 2] {
    [stand_in(SDK_NAME, &[]), stand_in(LEGACY_NAME, &["-DLEGACY"])]
}

fn in_rocm_path(name: &str) -> PathBuf {
    Path::new(&std::env::var("ROCM_PATH").unwrap()).join("lib").join(name)
}

fn mapped() -> String {
    std::fs::read_to_string("/proc/self/maps").unwrap()
}

fn run_a_span() {
    install(|layer| layer);
    info_span!("work").in_scope(|| ());
}

#[test]
fn nothing_is_loaded_without_a_profiler_or_when_switched_off() {
    let root = install_of(&both_kinds());
    for (switch, markers) in [("", ""), ("off", "1")] {
        let child = Child::case(switch).env("ROCM_PATH", root.path()).env("TRACING_ROCTX", switch);
        let Some(run) = child.env("ROCPROF_MARKER_API_TRACE", markers).run(|| {
            run_a_span();
            assert!(!status().is_active() && status().attempts().is_empty());
            assert!(!mapped().contains("roctx.so") && !mapped().contains("libroctx64"));
        }) else {
            continue;
        };
        assert_eq!(run.stderr, "");
    }
}

#[test]
fn each_profiler_gets_the_library_that_it_hears() {
    let entry_point = "-DSYMBOL=\"rocprofiler_configure\"";
    let tool = c_library("tests/standins/installs/symbol.c", "libmine.so", &[entry_point]);
    let root = install_of(&[&both_kinds()[..], &[tool]].concat());
    for (name, value, profiler, library, advice) in [
        ("ROCPROF_MARKER_API_TRACE", "1", Some("rocprofv3"), SDK_NAME, None),
        ("ROCPROF_KERNEL_RENAME", "1", Some("rocprofv3"), SDK_NAME, None),
        ("ROCPROF_KERNEL_TRACE", "1", Some("rocprofv3"), SDK_NAME, Some("--marker-trace")),
        ("ROCP_TOOL_LIBRARIES", "libmine.so", Some("a rocprofiler-sdk tool"), SDK_NAME, None),
        ("ROCTRACER_DOMAIN", "hip:roctx", Some("rocprof"), LEGACY_NAME, None),
        ("ROCTRACER_DOMAIN", "hip", Some("rocprof"), LEGACY_NAME, Some("--roctx-trace")),
        ("ROCPROFILER_ROCTX_TRACE", "1", Some("rocprof"), LEGACY_NAME, None),
        ("ROCP_TOOL_ATTACH", "1", None, SDK_NAME, None),
        ("TRACING_ROCTX", " ON", None, SDK_NAME, None),
    ] {
        let Some(run) =
            Child::case((name, value)).env("ROCM_PATH", root.path()).env(name, value).run(|| {
                run_a_span();
                assert_eq!(status().library(), Some(&*in_rocm_path(library)));
                assert_eq!(status().profiler(), profiler);
            })
        else {
            continue;
        };
        match advice {
            Some(advice) => run.assert_one_warning(&[advice]),
            None => assert_eq!(run.stderr, ""),
        }
    }
}

#[test]
fn no_call_is_made_that_would_abort_over_a_file_that_is_no_tool() {
    let root = install_of(&both_kinds());
    let child = Child::new().env("ROCM_PATH", root.path()).env("ROCP_TOOL_LIBRARIES", "/bin/sh");
    let run = child.run(|| {
        run_a_span();
        assert!(!status().is_active());
    });
    run.inspect(|run| run.assert_one_warning(&["would abort", "is not a rocprofiler-sdk tool"]));
}

#[test]
fn a_library_that_the_profiler_will_not_hear_is_pointed_out() {
    let [sdk, legacy] = both_kinds();
    let root = install_of(std::slice::from_ref(&legacy));
    let v3 = || Child::new().env("ROCPROF_MARKER_API_TRACE", "1");
    let Some(run) = v3().env("TRACING_ROCTX_LIB", &legacy).run(run_a_span) else { return };
    run.assert_one_warning(&["does not hear", "librocprofiler-sdk-roctx"]);
    let run =
        Child::new().env("ROCTRACER_DOMAIN", "roctx").env("TRACING_ROCTX_LIB", sdk).run(run_a_span);
    run.unwrap().assert_one_warning(&["does not hear", "libroctx64"]);
    // Only where no SDK is installed can none be found.
    if !Path::new("/opt/rocm").exists() {
        let run = v3().env("ROCM_PATH", root.path()).run(run_a_span);
        run.unwrap()
            .assert_one_warning(&["no ranges", "librocprofiler-sdk-roctx.so was not found"]);
    }
}

#[test]
fn a_loaded_copy_wins_and_no_second_one_is_mapped() {
    let loaded = stand_in(LEGACY_NAME, &["-DLEGACY"]);
    let root = install_of(&both_kinds());
    Child::new().env("LD_PRELOAD", &loaded).env("ROCM_PATH", root.path()).run(|| {
        run_a_span();
        assert_eq!(status().library(), Some(&*loaded));
        assert!(!mapped().contains(&std::env::var("ROCM_PATH").unwrap()));
    });
}

#[test]
fn the_status_lists_each_place_tried_with_the_loaders_error() {
    let root = install_of(&[]);
    Child::new()
        .env("TRACING_ROCTX", "on")
        .env("ROCM_PATH", root.path())
        .env("ROCM_HOME", ".")
        .run(|| {
            let status = status();
            for path in [in_rocm_path(SDK_NAME), in_rocm_path("libroctx64.so"), SDK_NAME.into()] {
                let attempt =
                    status.attempts().iter().find(|attempt| attempt.path == path).unwrap();
                assert!(attempt.error.as_ref().unwrap().contains("No such file"), "{attempt}");
                assert!(status.to_string().contains(&attempt.to_string()));
            }
            assert!(status.problems()[0].contains("ROCM_HOME=. is ignored"));
        });
}

#[test]
fn a_bad_library_is_named_and_the_program_goes_on() {
    let good = std::fs::read(stand_in(SDK_NAME, &[])).unwrap();
    let mut other_class = good.clone();
    other_class[4] = 1;
    let mut other_machine = good.clone();
    other_machine[18] ^= 0x55;
    let unrelated = c_library("tests/standins/roctx/roctx.c", SDK_NAME, &["-DroctxMarkA=other"]);
    for (case, bytes, cause) in [
        ("missing", None, "No such file"),
        ("empty", Some(Vec::new()), "too short"),
        ("text", Some(vec![b'x'; 5000]), "invalid ELF"),
        ("cut", Some(good[..2000].to_vec()), "cut short"),
        ("32-bit", Some(other_class), "wrong ELF class"),
        ("other machine", Some(other_machine), "another architecture"),
        ("not roctx", Some(std::fs::read(unrelated).unwrap()), "no symbol roctxMarkA"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(SDK_NAME);
        bytes.into_iter().for_each(|bytes| std::fs::write(&file, bytes).unwrap());
        let Some(run) = Child::case(case).env("TRACING_ROCTX_LIB", &file).run(|| {
            run_a_span();
            assert!(!status().is_active());
            assert_eq!(status().attempts().len(), 1);
        }) else {
            continue;
        };
        run.assert_one_warning(&[file.to_str().unwrap(), cause]);
    }
}

#[test]
fn the_first_call_is_made_as_the_layer_is_built() {
    Child::new().env("TRACING_ROCTX_LIB", stand_in(SDK_NAME, &[])).run(|| {
        assert!(std::env::var_os("STAND_IN_WAS_CALLED").is_none());
        let _layer = tracing_roctx::RoctxLayer::new();
        assert!(std::env::var_os("STAND_IN_WAS_CALLED").is_some());
        assert_eq!(std::env::var_os("GLOG_minloglevel"), None, "children would inherit it");
    });
}

#[test]
#[ignore = "needs AMD's librocprofiler-sdk-roctx in TEST_ROCM_DIR"]
fn amd_build_leaves_the_environment_as_it_was() {
    let rocm = required_path("TEST_ROCM_DIR");
    Child::new().env("TRACING_ROCTX", "on").env("ROCM_PATH", rocm).run(|| {
        let variables = || std::env::vars_os().count();
        let before = variables();
        install(|layer| layer.with_thread_names(true));
        let built = variables();
        on_thread("worker", || info_span!("work").in_scope(|| tracing::info!("m")));
        assert!(status().is_active() && before == built && built == variables());
    });
}
