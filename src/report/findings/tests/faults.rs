//! Each fault gives one finding, on the innermost span.

use super::*;

fn layers(program: &mut Program, after_each: impl Fn(&mut Program)) {
    program.repeat(8, "layer", |p, _| {
        p.span("prepare", |p| p.cpu(1200 * US));
        p.launch(2 * MS);
        after_each(p);
    });
}

#[test]
fn a_slow_loader() {
    let inside = training(|p, _| p.span("load", |p| p.span("decode", |p| p.cpu(10 * MS)))).report();
    assert_finds(&inside, &["host_bound step/forward/load/decode"]);
    // The first step's loading comes before the GPU's first work.
    assert_eq!(inside.findings[0].cost_ns / MS, 390);
    assert!(inside.findings[0].message.contains("390 ms, 33% of the time"), "{inside}");

    for name in ["load", "next_batch", "wait_for_batch", "augment"] {
        let mut beside = Program::new();
        beside.span("compile", |p| p.launch(MS));
        beside.cpu(20_000 * MS);
        for _ in 0..20 {
            beside.span(name, |p| p.cpu(5 * MS));
            beside.span("step", |p| {
                p.launch(20 * MS);
                p.wait();
            });
        }
        assert_finds(&beside.report(), &[&format!("host_bound {name}")]);
    }
}

#[test]
fn cpu_work_in_other_forms() {
    let every_fourth =
        training(|p, step| p.span("load", |p| p.cpu(if step % 4 == 3 { 50 * MS } else { US })));
    assert_finds(&every_fourth.report(), &["host_bound step/forward/load"]);
    let after_warm_up = training(|p, step| p.cpu(if step == 0 { 5000 * MS } else { 10 * MS }));
    assert_finds(&after_warm_up.report(), &["host_bound step/forward"]);
    let before_many_kernels = training(|p, _| {
        p.cpu(15 * MS);
        (0..100).for_each(|_| p.launch(100 * US));
    });
    assert_finds(&before_many_kernels.report(), &["host_bound step/forward"]);
    let in_parts = training(|p, _| {
        p.span("load", |p| {
            ["read", "decode", "crop"].iter().for_each(|it| p.span(it, |p| p.cpu(1500 * US)))
        });
    });
    assert_finds(&in_parts.report(), &["host_bound step/forward/load"]);

    let mut server = Program::new();
    for _ in 0..20 {
        server.cpu(5000 * MS);
        server.span("request", |p| {
            p.span("tokenize", |p| p.cpu(30 * MS));
            p.launch(10 * MS);
            p.wait();
        });
    }
    assert_finds(&server.report(), &["host_bound request/tokenize"]);
}

#[test]
fn a_hidden_wait_and_a_free_read_differently() {
    assert_finds(&training(|p, _| layers(p, |_| ())).report(), &[]);
    let free = |p: &mut Program| {
        let buffer = p.allocate(1 << 20);
        p.free(buffer, true);
    };
    let cases: [(fn(&mut Program), _, _); 3] = [
        (Program::wait, "blocking_call", "320 calls of hipDeviceSynchronize in 40 steps"),
        (|p| p.copy(4, true), "blocking_call", "320 calls of hipMemcpy in 40 steps"),
        (free, "allocation_in_loop", "320 calls of hipFree in 40 steps"),
    ];
    for (fault, kind, evidence) in cases {
        let report = training(|p, _| layers(p, fault)).report();
        assert_finds(&report, &[&format!("{kind} step/forward/layer")]);
        assert!(report.findings[0].message.contains(evidence), "{report}");
    }
}

#[test]
fn two_faults_give_two_findings_with_the_costlier_first() {
    for (load_ns, order) in [(30 * MS, [0, 1]), (6 * MS, [1, 0])] {
        let mut program = Program::new();
        program.repeat(20, "step", |p, _| {
            p.span("load", |p| p.cpu(load_ns));
            p.span("forward", |p| p.launch(15 * MS));
            p.span("check", Program::wait);
            p.span("log", |p| p.cpu(10 * MS));
            p.span("backward", |p| p.launch(15 * MS));
            p.span("finish", Program::wait);
        });
        let findings = ["host_bound step/load", "blocking_call step/check"];
        assert_finds(&program.report(), &order.map(|it| findings[it]));
    }
}

#[test]
fn a_free_that_costs_little_yet_but_not_a_pool() {
    for (is_blocking, expected) in [(true, &["allocation_in_loop step/forward"][..]), (false, &[])]
    {
        let program = training(|p, _| {
            let buffer = p.allocate(1 << 20);
            p.free(buffer, is_blocking);
        });
        assert_finds(&program.report(), expected);
    }
}

#[test]
fn short_kernels() {
    let tiny = |p: &mut Program| {
        p.cpu(20 * US);
        p.launch(4 * US);
    };
    let in_one_span = training(|p, _| p.span("norm", |p| (0..400).for_each(|_| tiny(p))));
    assert_finds(&in_one_span.report(), &["launch_bound step/forward/norm"]);
    let each_in_its_own =
        training(|p, _| (0..400).for_each(|n| p.span(&format!("op{}", n % 20), tiny)));
    assert_finds(&each_in_its_own.report(), &["launch_bound step/forward"]);
    let mut once = Program::new();
    once.span("generate", |p| (0..1000).for_each(|_| tiny(p)));
    assert_finds(&once.report(), &["launch_bound generate"]);
}

#[test]
fn outliers_on_the_gpu_and_on_the_cpu() {
    let gpu = training(|p, step| p.launch(if step == 13 { 200 * MS } else { MS })).report();
    assert_finds(&gpu, &["outlier step/forward"]);
    assert!(
        gpu.findings[0].message.contains("1 of 40 occurrences took far more GPU time"),
        "{gpu}"
    );
    assert!(gpu.findings[0].message.contains("#13 took 208 ms"), "{gpu}");

    for (steps, ns) in [(&[13][..], 800 * MS), (&[0, 13, 29], 200 * MS)] {
        let cpu = training(|p, step| p.cpu(if steps.contains(&step) { ns } else { 0 })).report();
        assert_finds(&cpu, &["outlier step/forward"]);
        assert!(cpu.findings[0].message.contains("far more CPU time"), "{cpu}");
    }
}

#[test]
fn leaks() {
    for every in [1, 3] {
        let report =
            training(|p, step| _ = (step % every == 0).then(|| p.allocate(3 << 20))).report();
        assert_finds(&report, &["leak step/forward"]);
        assert!(
            every > 1
                || report.findings[0]
                    .message
                    .contains("120 MiB of device memory, and grows by 3.00 MiB")
        );
    }
    let mut beside = Program::new();
    for _ in 0..20 {
        beside.span("keep", |p| _ = p.allocate(64));
        beside.span("step", |p| {
            p.launch(MS);
            p.wait();
        });
    }
    beside.cpu(5000 * MS);
    assert_finds(&beside.report(), &["leak keep"]);
}

#[test]
fn pageable_copies() {
    for (is_pageable, expected) in
        [(true, &["pageable_copy step/forward/upload"][..]), (false, &[])]
    {
        let program = training(|p, _| p.span("upload", |p| p.copy(32 << 20, is_pageable)));
        assert_finds(&program.report(), expected);
    }
}

#[test]
fn exposed_communication() {
    let program = |_| training(|p, _| p.span("reduce", |p| p.all_reduce(0, 6 * MS)));
    assert_finds(&program(0).report(), &["exposed_communication step/forward/reduce"]);
    assert_finds(&merged(4, program), &["exposed_communication step/forward/reduce"]);
}

#[test]
fn a_straggler_is_not_also_communication_or_an_outlier() {
    for ranks in [2, 4, 40] {
        let on_gpu = merged(ranks, |rank| {
            training(|p, _| {
                p.span("experts", |p| p.launch(if rank == 1 { 12 * MS } else { 2 * MS }));
                p.span("reduce", |p| {
                    p.all_reduce(0, if rank == 1 { 0 } else { 10 * MS } + 100 * US)
                });
            })
        });
        assert_finds(&on_gpu, &["straggler step/forward/experts"]);
        assert!(on_gpu.findings[0].message.contains("rank 1 on node7"), "{on_gpu}");
        let on_cpu = merged(ranks, |rank| {
            training(|p, _| p.span("load", |p| p.cpu(if rank == 1 { 15 * MS } else { 100 * US })))
        });
        assert_finds(&on_cpu, &["straggler step/forward/load"]);
    }
}

#[test]
fn a_fault_of_every_rank_is_one_finding() {
    let report = merged(4, |_| training(|p, _| p.span("load", |p| p.cpu(10 * MS))));
    assert_finds(&report, &["host_bound step/forward/load"]);
    #[cfg(feature = "json")]
    assert_eq!(Report::from_json(report.to_json()).unwrap().findings, report.findings);
}

#[cfg(feature = "json")]
#[test]
fn no_figures_of_a_saved_report_cause_a_panic() {
    let report = merged(2, |rank| {
        training(|p, step| {
            p.span("load", |p| p.cpu(if step == 9 { 900 * MS } else { 9 * MS }));
            p.span("upload", |p| p.copy(1 << 25, true));
            layers(p, |p| {
                p.allocate(64);
                p.wait();
            });
            p.all_reduce(0, (20 << rank) * MS);
        })
    });
    assert!(report.findings.len() > 3, "{report}");
    let json = report.to_json();
    let tokens = Vec::from_iter(json.split_inclusive([':', ',', '[']));
    let is_number =
        |token: &str| token.strip_suffix(',').is_some_and(|it| it.parse::<u64>().is_ok());
    let (mut random, mut loaded) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..100 {
        let mut change = |token| match random.u8(..150) {
            0 if is_number(token) => "0,",
            1 if is_number(token) => "18446744073709551615,",
            _ => token,
        };
        let changed = String::from_iter(tokens.iter().map(|&token| change(token)));
        loaded += Report::from_json(changed)
            .map_or(0, |it| usize::from(!format!("{it}{it:#}").is_empty()));
    }
    assert!(loaded > 10, "{loaded}");
}
