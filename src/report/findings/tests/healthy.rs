//! Programs that look like a fault, and have none.

use super::*;
use crate::record::RawOp;
use crate::report::builder::tests::kernel;

/// Times between random arrivals, with this mean.
fn arrivals(mean_ns: u64) -> impl FnMut() -> u64 {
    let mut random = fastrand::Rng::with_seed(3);
    move || (-(1. - random.f64()).ln() * mean_ns as f64) as u64
}

fn request(program: &mut Program, gpu_ns: u64) {
    program.span("request", |p| {
        p.span("parse", |p| p.cpu(1500 * US));
        p.launch(gpu_ns);
        p.copy(256, true);
    });
}

#[test]
fn one_wait_at_the_end_of_each_step() {
    assert_finds(&training(|_, _| ()).report(), &[]);
    // The thread's time between steps is in no span, or in one that does not repeat.
    let steps = |program: &mut Program| {
        for _ in 0..40 {
            program.span("step", |p| {
                p.launch(MS);
                p.span("read_loss", |p| p.copy(4, true));
            });
            program.cpu(MS);
        }
    };
    let [mut bare, mut inside, mut epochs] = [(); 3].map(|()| Program::new());
    steps(&mut bare);
    inside.span("train", steps);
    epochs.repeat(8, "epoch", |p, _| steps(p));
    [bare, inside, epochs].iter().for_each(|program| assert_finds(&program.report(), &[]));
}

#[test]
fn a_result_that_a_slow_thread_reads_at_the_end_of_each_step() {
    for waits_first in [false, true] {
        let mut program = Program::new();
        program.wake_up_ns = 8 * MS;
        program.repeat(40, "step", |p, _| {
            p.launch(10 * MS);
            if waits_first {
                p.wait();
            }
            p.copy(4, true);
        });
        assert_finds(&program.report(), &[]);
    }
}

#[test]
fn a_warm_up() {
    // In each of the first steps, 30 kernels are compiled and tried.
    for steps in [1, 3] {
        let program = training(|p, step| {
            for _ in 0..if step < steps { 30 } else { 0 } {
                p.cpu(80 * MS);
                p.launch(10 * MS);
                p.wait();
            }
            p.cpu(900 * US);
        });
        assert_finds(&program.report(), &[]);
    }
}

#[test]
fn a_scheduler_hiccup() {
    assert_finds(&training(|p, step| p.cpu(if step == 17 { 300 * MS } else { 0 })).report(), &[]);
    assert_finds(
        &training(|p, step| p.cpu(if step % 10 == 7 { 60 * MS } else { 0 })).report(),
        &[],
    );
}

#[test]
fn weights_that_are_loaded_and_freed_layer_by_layer() {
    for (converts, steps) in [(false, 20), (true, 20), (false, 0)] {
        let (mut program, mut weights) = (Program::new(), Vec::new());
        program.repeat(32, "layer", |p, layer| {
            p.cpu(if layer == 31 { 900 * MS } else { 40 * MS });
            weights.push(p.allocate(1 << 26));
            p.copy(1 << 26, true);
            if converts {
                p.launch(MS);
                p.wait();
            }
        });
        program.repeat(steps, "decode", |p, _| {
            p.launch(3 * MS);
            p.wait();
        });
        assert_finds(&program.report(), &[]);
        if steps > 0 {
            program.repeat(32, "unload", |p, layer| p.free(weights[layer as usize], true));
            assert_finds(&program.report(), &[]);
        }
    }
}

#[test]
fn weights_of_ranks_that_start_at_different_times() {
    let report = merged(2, |rank| {
        let mut program = Program::new();
        program.cpu(u64::from(rank) * 9000 * MS);
        program.repeat(32, "layer", |p, _| {
            p.cpu(40 * MS);
            p.allocate(1 << 26);
            p.copy(1 << 26, true);
        });
        program.repeat(100, "decode", |p, _| {
            p.launch(3 * MS);
            p.wait();
        });
        program
    });
    assert_finds(&report, &[]);
}

#[test]
fn memory_that_stops_growing() {
    // Also after a warm-up that is most of the run.
    for warm_up_ns in [0, 10_000 * MS] {
        let program = training(|p, step| {
            p.cpu(if step == 1 { warm_up_ns } else { 0 });
            if step < 24 {
                p.span("grow", |p| _ = p.allocate(1 << 20));
            }
        });
        assert_finds(&program.report(), &[]);
    }
    let mut late = Program::new();
    late.span("compile", |p| p.launch(MS));
    late.cpu(20_000 * MS);
    late.repeat(40, "step", |p, step| {
        _ = (step < 24).then(|| p.allocate(1 << 20));
        p.launch(20 * MS);
        p.wait();
    });
    assert_finds(&late.report(), &[]);
    let mut recent = std::collections::VecDeque::new();
    let queue = training(|p, _| {
        recent.push_back(p.allocate(1 << 20));
        if recent.len() > 22 {
            p.free(recent.pop_front().unwrap(), false);
        }
    });
    assert_finds(&queue.report(), &[]);
    let pool = training(|p, step| _ = [0, 1, 3, 6, 14, 37].contains(&step).then(|| p.allocate(64)));
    assert_finds(&pool.report(), &[]);
}

#[test]
fn a_server_that_mostly_waits() {
    let names = ["", "wait_for_request", "accept", "nextJob", "recv", "Idle"];
    for (name, is_regular) in
        names.into_iter().flat_map(|it| [(it, true), (it, false)]).chain([("next_batch", false)])
    {
        let (mut program, mut arrival) = (Program::new(), arrivals(50 * MS));
        program.span("main", |p| {
            for _ in 0..40 {
                let ns = if is_regular { 50 * MS } else { arrival() };
                if name.is_empty() {
                    p.cpu(ns)
                } else {
                    p.span(name, |p| p.cpu(ns))
                }
                request(p, 3 * MS);
            }
        });
        assert_finds(&program.report(), &[]);
    }
    let (mut engine, mut arrival) = (Program::new(), arrivals(50 * MS));
    engine.repeat(40, "engine_step", |p, _| {
        p.span("poll", |p| p.cpu(arrival()));
        request(p, 3 * MS);
    });
    assert_finds(&engine.report(), &[]);
}

#[test]
fn requests_of_differing_size() {
    for seed in 0..20 {
        let (mut program, mut random) = (Program::new(), fastrand::Rng::with_seed(seed));
        for _ in 0..60 {
            request(&mut program, (20e6 / (1. - random.f64()).powf(0.7)) as u64);
        }
        assert_finds(&program.report(), &[]);
    }
    // One layer of each step is far larger than the others.
    let head =
        training(|p, _| p.repeat(20, "linear", |p, n| p.launch(if n == 19 { 9 * MS } else { MS })));
    assert_finds(&head.report(), &[]);
}

#[test]
fn work_that_the_gpu_hides() {
    let mut program = Program::new();
    program.repeat(40, "step", |p, step| {
        p.launch(400 * MS);
        p.span("load", |p| p.cpu(if step % 10 == 5 { 300 * MS } else { 10 * MS }));
        p.span("reduce", |p| p.all_reduce(1, 80 * MS));
        p.span("optimizer", |p| (0..50).for_each(|_| p.launch(10 * US)));
        p.wait();
    });
    assert_finds(&program.report(), &[]);
}

#[test]
fn ranks_that_are_alike_and_servers_with_their_own_loads() {
    let ranks = merged(4, |rank| training(|p, _| p.launch(u64::from(rank) * 300 * US)));
    assert_finds(&ranks, &[]);
    let one_compiles = merged(4, |rank| {
        training(|p, step| p.cpu(if (rank, step) == (2, 1) { 900 * MS } else { 0 }))
    });
    assert_finds(&one_compiles, &[]);
    let servers = merged(3, |rank| {
        let mut program = Program::new();
        (0..20 << rank).for_each(|_| request(&mut program, 30 * MS));
        program
    });
    assert_finds(&servers, &[]);
}

#[test]
fn inexact_times_give_a_doubtful_finding_or_none() {
    let with_estimates = |steps: u64| {
        let program = training(|p, step| {
            p.cpu(10 * MS);
            p.launch_on(0, RawOp { is_estimate: step < steps, ..kernel("rough", 0, MS) });
        });
        program.report()
    };
    assert!(with_estimates(0).findings[0].message.starts_with("The GPU idles"));
    assert!(with_estimates(2).findings[0].message.starts_with("Uncertain"));
    assert_finds(&with_estimates(40), &[]);

    let mut report = with_estimates(0);
    report.mark_all_incomplete();
    assert!(crate::report::findings::find(&report)[0].message.starts_with("Uncertain"));
    report.stats.unanswered = 40;
    assert_eq!(crate::report::findings::find(&report), []);
}
