//! Starting a tracer does not harm the program, its children, or a second copy of the crate.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use tracing::info_span;
use tracing_roctx::hsa::Runtime;
use tracing_roctx::{ActivityLayer, status};

use super::rig::*;
use crate::gpu::{Traced, mapped};
use crate::support::gpu::{Gpu, Sim, Source};

on_every_source!(
    the_program_may_exit_on_another_thread_than_hip_was_loaded_on,
    amds_threads_take_no_signals,
    the_second_copy_of_the_crate_says_why_it_gets_nothing,
);
on_the_sdk!(children_run_as_they_would_alone,);

fn the_program_may_exit_on_another_thread_than_hip_was_loaded_on(source: Source) {
    let work_and_exit = |built| {
        let traced = Traced::with(built);
        assert_works_with(source.name(), &traced);
        std::process::exit(0)
    };
    Sim::case(source, "built on a thread that ends")
        .run(|| work_and_exit(std::thread::spawn(ActivityLayer::new).join().unwrap()));
    Sim::case(source, "a worker exits").run(|| {
        let built = ActivityLayer::new();
        std::thread::scope(|scope| drop(scope.spawn(|| work_and_exit(built))));
    });
}

fn amds_threads_take_no_signals(source: Source) {
    let threads = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        BTreeSet::from_iter(tasks.map(|task| task.unwrap().path()))
    };
    Sim::new(source).run(|| {
        let before = threads();
        let _started = (ActivityLayer::new(), Runtime::start().unwrap());
        let new = &threads() - &before;
        assert!(!new.is_empty());
        for text in new.iter().flat_map(|task| std::fs::read_to_string(task.join("status"))) {
            let mask = text.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
            assert!(
                u64::from_str_radix(mask, 16).unwrap() >> (libc::SIGTERM - 1) & 1 == 1,
                "{text}"
            );
        }
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn hsa_may_be_shut_down_before_hip_starts() {
    let source = Source::Sdk.on_real_hip();
    let list_agents = || assert_eq!(Runtime::start().unwrap().agents().unwrap().len(), 2);
    let call_hsa_directly = || {
        for name in ["hsa_init", "hsa_shut_down"] {
            let hsa = open(installed("libhsa-runtime64.so.1"));
            // SAFETY: the type is that of HSA's header.
            assert_eq!(unsafe { hsa.get::<extern "C" fn() -> u32>(name) }.unwrap()(), 0);
        }
    };
    for (case, uses_hsa) in [("Runtime", &list_agents as &dyn Fn()), ("C", &call_hsa_directly)] {
        as_packaged(source, case).run(|| {
            let built = ActivityLayer::new();
            uses_hsa();
            assert_works_with("sdk", &Traced::with(built));
        });
    }
    as_packaged(source, "before the layer").run(|| {
        list_agents();
        let traced = Traced::start();
        assert_works_with(status().gpu_source().unwrap(), &traced);
    });
}

fn children_run_as_they_would_alone(source: Source) {
    const ROLE: &str = "TEST_ROLE";
    let run_children = || {
        let with_sdk_on_path = [("LD_LIBRARY_PATH", installed(""))];
        for (role, path) in [("plain", &[][..]), ("plain", &with_sdk_on_path), ("traced", &[])] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.args(std::env::args().skip(1)).env(ROLE, role).envs(path.iter().cloned());
            let output = child.env("SIMGPU_LOG", "/dev/null").output().unwrap();
            assert!(output.status.success(), "{role}: {output:?}");
        }
    };
    let variables = || BTreeMap::from_iter(std::env::vars());
    as_packaged(source, "only").env("GLOG_v", "3").run(|| match std::env::var(ROLE).as_deref() {
        Ok("plain") => {
            Gpu::open().work(1);
            assert!(mapped("librocprofiler-sdk.").is_empty());
        }
        Ok(_) => {
            let traced = Traced::start();
            traced.gpu.work(1);
            assert_eq!((traced.finish().delivered, status().gpu_source()), (1, Some("sdk")));
        }
        Err(_) => {
            let mut before = variables();
            let built = ActivityLayer::new();
            assert_eq!(variables(), before);
            run_children();
            assert_works_with("sdk", &Traced::with(built));
            // rocprofiler-register sets some of these as HIP starts, with or without the crate.
            let mut after = variables();
            for variables in [&mut before, &mut after] {
                variables.retain(|name, _| name == "GLOG_v" || !name.starts_with("GLOG_"));
            }
            assert_eq!(after, before);
            run_children();
        }
    });
}

/// The second copy is in the example `plugin`.
fn the_second_copy_of_the_crate_says_why_it_gets_nothing(source: Source) {
    static GPU: std::sync::OnceLock<Gpu> = std::sync::OnceLock::new();
    extern "C" fn work() {
        let gpu = GPU.get().unwrap();
        info_span!("a").in_scope(|| gpu.work(3));
        gpu.wait_for_device();
    }
    // With no backend named, it would go on to the other tracer.
    let sim = if source.is_sdk() { as_packaged(source, "only") } else { Sim::new(source) };
    let run = sim.run(|| {
        let traced = Traced::start();
        GPU.get_or_init(|| traced.gpu);
        // SAFETY: the type is that of the example's function.
        let measure =
            unsafe { open(plugin()).get::<extern "C" fn(extern "C" fn()) -> u64>("gpu_ns_of") };
        assert_eq!(measure.unwrap()(work), 0);
        traced.finish();
        traced.assert_all(&[("a", &[3])]);
    });
    run.inspect(|run| run.assert_one_warning(&["is not timed", "another copy of tracing-roctx"]));
}
