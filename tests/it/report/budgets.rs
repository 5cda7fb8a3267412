//! A budget passes only on figures that are whole and under its limits.

use std::time::Duration;

use tracing::info_span;
use tracing_roctx::activity::report::{Budget, Report};

use crate::report::files::{VARIABLE, forms};
use crate::report::{saved, start};
use crate::support::gpu::hip::Route;
use crate::support::gpu::{Gpu, Sim, Source};

#[track_caller]
fn check_fails(report: &Report, budget: &Budget, causes: &[&str]) {
    let error = report.check(budget).unwrap_err().to_string();
    assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
}

fn each_limit_that_is_passed_is_named(source: Source) {
    Sim::new(source).run(|| {
        let guard = start();
        let gpu = Gpu::open();
        let (stream, host, device) =
            (gpu.stream(), gpu.pinned_memory(1 << 20), gpu.device_memory(1 << 20));
        let held = gpu.hold(stream);
        info_span!("step").in_scope(|| {
            gpu.copy(host, device, Route::HostToDevice, stream);
            info_span!("forward").in_scope(|| (0..2).for_each(|_| gpu.work_on(stream, 500)));
        });
        let forward = Budget::new("step/forward").with_max_gpu_time(Duration::from_millis(1));
        assert!(guard.report().check(&forward).is_err(), "its work has not run yet");
        drop(held);
        gpu.wait_for(stream);
        guard.flush_timeout(Duration::from_secs(60));
        let report = guard.report();

        report.check(&forward.with_max_kernels(2).with_max_bytes_copied(0)).unwrap();
        report.check(&Budget::new("step").with_max_bytes_copied(1 << 20)).unwrap();
        let tight = Budget::new("step").with_max_gpu_time(Duration::from_micros(999));
        let causes =
            ["the limit of 999µs", "2 kernels, over the limit of 1", "1048576 bytes, over"];
        check_fails(&report, &tight.with_max_kernels(1).with_max_bytes_copied(1), &causes);
        check_fails(&report, &Budget::new("forward"), &["no GPU work", "[\"step/forward\""]);
    });
}
on_every_source!(each_limit_that_is_passed_is_named);

#[test]
fn figures_that_may_be_too_low_meet_no_budget() {
    let mut report = Report::load(saved::fixture()).unwrap();
    let budget = Budget::new("step").with_max_kernels(80);
    report.spans[0].total.unsized_copies = 1;
    report.check(&budget).unwrap();
    check_fails(&report, &budget.clone().with_max_bytes_copied(9), &["size of 1 of its copies"]);
    report.spans[0].total.incomplete = true;
    check_fails(&report, &budget, &["incomplete"]);
}

#[test]
fn with_no_tracer_every_form_says_so_and_a_budget_fails() {
    let folder = tempfile::tempdir().unwrap();
    let files = forms().into_iter().map(|name| folder.path().join(name));
    let sim = Sim::bare("no tracer").env("ROCM_PATH", crate::support::gpu::install_with(&[]));
    let Some(_) = sim.env(VARIABLE, std::env::join_paths(files).unwrap()).run(|| {
        let guard = start();
        let gpu = Gpu::open();
        info_span!("step").in_scope(|| gpu.work(50_000));
        gpu.wait_for_device();
        let budget = Budget::new("step").with_max_gpu_time(Duration::from_millis(1));
        let error = guard.report().check(&budget).unwrap_err();
        assert!(error.is_unavailable() && error.to_string().contains("roctracer"), "{error}");
    }) else {
        return;
    };
    for name in forms() {
        let text = std::fs::read_to_string(folder.path().join(name)).unwrap();
        let says_why =
            text.replace('_', " ").contains("not measured") && text.contains("roctracer");
        assert!(says_why && !text.contains(" ns"), "{name}: {text}");
    }
}
