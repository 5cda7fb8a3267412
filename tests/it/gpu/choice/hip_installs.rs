//! Which HIP is loaded ahead of the program, where a wheel or libtorch brings its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use tracing_roctx::{ActivityLayer, status};

use super::rig::*;
use crate::gpu::{Traced, mapped, wait_until};
use crate::support::gpu::{Sim, Source, scratch, simulator};
use crate::support::repo_path;

const PACKETS: &str = "DEBUG_CLR_GRAPH_PACKET_CAPTURE";

fn source() -> Source {
    Source::Roctracer.most_real()
}

/// A second install, whose HIP is a copy under the bare name, with hard links as `aliases`.
fn wheel(aliases: &[&str]) -> PathBuf {
    let lib = source().install().join("lib");
    let root = scratch("wheel", (&lib, aliases));
    if !root.exists() {
        let staging = tempfile::tempdir_in(root.parent().unwrap()).unwrap();
        let copy = staging.path().join("lib");
        std::fs::create_dir(&copy).unwrap();
        for entry in lib.read_dir().unwrap().flatten() {
            if !entry.file_name().to_string_lossy().starts_with("libamdhip64") {
                std::os::unix::fs::symlink(entry.path(), copy.join(entry.file_name())).unwrap();
            }
        }
        std::fs::copy(lib.join("libamdhip64.so"), copy.join("libamdhip64.so")).unwrap();
        for alias in aliases {
            std::fs::hard_link(copy.join("libamdhip64.so"), copy.join(alias)).unwrap();
        }
        // If this fails, another test was first.
        let _ = std::fs::rename(staging.path(), &root);
    }
    root
}

/// A library that looks for its dependencies in `wheel`, and links what `flags` name.
fn torch(wheel: &Path, flags: &[&str]) -> PathBuf {
    let run_path = format!("-Wl,-rpath,{}/lib", wheel.display());
    library("libtorch.so", "torch", &[&[&*run_path], flags].concat())
}

#[test]
fn a_file_name_without_a_version_keeps_the_guard_for_graphs() {
    Sim::new(source()).env("ROCM_PATH", wheel(&[])).run(|| {
        assert_works_with("roctracer", &Traced::start());
        assert_eq!(std::env::var(PACKETS).unwrap(), "0");
        assert_status_has(&format!("{PACKETS}=0, which child processes inherit"));
    });
}

#[test]
fn hard_links_to_one_file_are_one_hip() {
    let wheel = wheel(&["libamdhip64.so.6"]);
    let other = tempfile::tempdir_in(wheel.parent().unwrap()).unwrap();
    std::fs::create_dir(other.path().join("lib")).unwrap();
    std::fs::hard_link(wheel.join("lib/libamdhip64.so"), other.path().join("lib/libamdhip64.so.6"))
        .unwrap();
    Sim::new(source()).env("ROCM_PATH", wheel).env("HIP_PATH", other.path()).run(|| {
        let built = ActivityLayer::new();
        assert_eq!(status().gpu_source(), Some("roctracer"), "{}", status());
        assert_works_with("roctracer", &Traced::with(built));
    });
}

#[test]
fn hip_is_not_loaded_ahead_if_the_program_may_want_another() {
    let wheel = wheel(&["libamdhip64.so.6"]);
    let python = library("libpython3.so", "Py_IsInitialized", &[]);
    for (case, variable, value, reason) in [
        ("libtorch is named", "LIBTORCH", wheel.clone(), "could get"),
        ("ort is named", "ORT_DYLIB_PATH", wheel.join("lib/libonnxruntime.so"), "could get"),
        ("a run path", "LD_PRELOAD", torch(&wheel, &[]), "could get"),
        ("Python", "LD_PRELOAD", python, "a Python package may bring its own"),
        ("no ROCM_PATH", "LIBTORCH", wheel.clone(), "may not want"),
    ] {
        let sim = Sim::case(source(), case).env(variable, value);
        let sim = if case == "no ROCM_PATH" { sim.env("ROCM_PATH", "") } else { sim };
        let run = sim.run(|| {
            let built = ActivityLayer::new();
            assert!(mapped("libamdhip64").is_empty());
            assert_status_has(reason);
            // A late attach cannot set it safely, so it is set by now.
            assert_eq!(std::env::var(PACKETS).unwrap(), "0");
            set_variable("ROCM_PATH", &wheel);
            let traced = Traced::with(built);
            wait_until("a tracer is attached", || status().gpu_source().is_some());
            assert_works_with("roctracer", &traced);
            let hips = Vec::from_iter(mapped("libamdhip64"));
            assert!(hips.len() == 1 && Path::new(&hips[0]).starts_with(&wheel), "{hips:?}");
        });
        run.inspect(|run| assert_eq!(run.warnings(), [""; 0]));
    }
}

#[test]
fn the_executables_run_path_names_a_hip() {
    let folder = tempfile::tempdir().unwrap();
    let (host, lib) = (folder.path().join("host"), source().install().join("lib"));
    let mut compiler = Command::new("cc");
    compiler.arg(repo_path("tests/standins/installs/host.c")).arg("-o").arg(&host).arg("-ldl");
    assert!(compiler.arg(format!("-Wl,-rpath,{}", lib.display())).status().unwrap().success());
    for (rocm_path, expected) in [(PathBuf::new(), "from roctracer"), (wheel(&[]), "could get")] {
        let mut run = Command::new("env");
        run.args(simulator()).args([&host, &plugin()]).env("ROCM_PATH", rocm_path);
        run.env("TRACING_ROCTX_LOG", "1").env("TRACING_ROCTX_BACKEND", "roctracer");
        let output = run.output().unwrap();
        let status = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && status.contains(expected), "{output:?}");
    }
}

#[test]
fn a_late_attach_to_an_unexpected_hip_6_sets_no_variable() {
    let hip_7 = library("libamdhip64.so.7", "hip_7.1", &[]);
    let sim = Sim::new(source()).env("ROCM_PATH", "");
    sim.env("ORT_DYLIB_PATH", hip_7.with_file_name("libonnxruntime.so")).run(|| {
        let _built = ActivityLayer::new();
        open(source().install().join("lib/libamdhip64.so"));
        wait_until("a tracer is attached", || status().gpu_source().is_some());
        assert_eq!(std::env::var_os(PACKETS), None);
    });
}

#[test]
fn a_library_that_got_the_named_hip_in_place_of_its_own_is_named() {
    let wheel = wheel(&["libamdhip64.so.6"]);
    let torch = torch(&wheel, &[wheel.join("lib/libamdhip64.so").to_str().unwrap()]);
    let run = Sim::new(source()).run(|| {
        let built = ActivityLayer::new();
        open(&torch);
        assert_works_with("roctracer", &Traced::with(built));
    });
    run.inspect(|run| run.assert_one_warning(&["libtorch.so runs on", "not on its own", "wheel-"]));
}

#[test]
fn a_second_hip_is_named() {
    let hip_7 = library("libamdhip64.so.7", "hip_7.1", &[]);
    let run = Sim::new(source()).run(|| {
        let (_layer, guard) = ActivityLayer::new();
        open(&hip_7);
        guard.flush();
        assert_status_has("the program uses");
    });
    run.inspect(|run| run.assert_one_warning(&["libamdhip64.so.7, not ", "ROCM_PATH"]));
}
