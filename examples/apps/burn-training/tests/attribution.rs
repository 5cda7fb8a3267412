//! The training loop on burn's ROCm backend, against the simulator's log of runs with no layer.
//!
//! Run it also with `--no-default-features`, which turns fusion off.

#[path = "../../../../tests/it/support/mod.rs"]
#[allow(unused_imports, reason = "these tests use a part")]
mod support;

#[path = "../../tests/rocprofv3.rs"]
mod rocprofv3;
#[path = "../src/training.rs"]
mod training;

use std::collections::BTreeMap;

use burn::prelude::*;
use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

use rocprofv3::PATIENCE;
use support::gpu::{Events, Sim, Source, truth};
use training::Trainer;

const STEPS: usize = 10;
const PARTS: [&str; 4] = ["forward", "loss", "backward", "update"];

/// For each span path, the durations of its kernels in rising order. On the simulator a duration
/// tells a kernel's size.
type Kernels = BTreeMap<String, Vec<u64>>;

fn train(gpu: usize) {
    let device = Device::rocm(gpu).autodiff();
    let mut trainer = Trainer::new(&device);
    (0..STEPS).for_each(|_| trainer.step());
    device.sync().unwrap();
}

/// What the GPU does with no subscriber: in the plain loop, as "whole", and in each part of a step
/// when the program waits for the GPU after every part.
fn reference() -> Option<Kernels> {
    let run = Sim::case(Source::RealRoctracer, "reference").timeout(PATIENCE).run(|| {
        let device = Device::rocm(0).autodiff();
        let mut seen = 0;
        let mut print = |part: &str| {
            device.sync().unwrap();
            let new = truth().split_off(seen);
            seen += new.len();
            new.iter()
                .filter(|it| it.is_kernel)
                .for_each(|it| println!("={part} {}", it.duration_ns));
        };
        let mut trainer = Trainer::new(&device);
        print("warm_up");
        (0..STEPS).for_each(|_| trainer.step());
        print("whole");
        for _ in 0..STEPS {
            let prediction = trainer.forward();
            print("step/forward");
            let loss = trainer.loss(prediction);
            print("step/loss");
            let gradients = trainer.backward(loss);
            print("step/backward");
            trainer.update(gradients);
            print("step/update");
        }
    })?;
    Some(printed(&run.stdout))
}

fn printed(stdout: &str) -> Kernels {
    let lines = stdout.lines().filter_map(|line| line.strip_prefix('=')?.split_once(' '));
    by_path(lines.map(|(path, ns)| (path.into(), ns.parse().unwrap())))
}

fn by_path(kernels: impl Iterator<Item = (String, u64)>) -> Kernels {
    let mut all = Kernels::new();
    for (path, duration_ns) in kernels.filter(|(path, _)| !path.contains("warm_up")) {
        all.entry(path).or_default().push(duration_ns);
    }
    all.values_mut().for_each(|durations| durations.sort_unstable());
    all
}

/// Each of these is a thread that trains a model of its own, on the GPU with that number.
const THREADS: [(&str, usize); 3] = [("first", 0), ("second", 0), ("third", 1)];

fn train_on_threads(threads: &[(&str, usize)]) {
    std::thread::scope(|scope| {
        for &(name, gpu) in threads {
            let span = match name {
                "first" => info_span!("first"),
                "second" => info_span!("second"),
                _ => info_span!("third"),
            };
            scope.spawn(move || {
                tracing_roctx_burn::bind_thread(gpu);
                span.in_scope(|| train(gpu));
            });
        }
    });
}

/// Asserts that each thread has the kernels of the plain loop, each in the part that has it when run
/// alone. Fusion may join the end of one part to the start of the next, which then has fewer.
#[track_caller]
fn assert_like_reference(found: &Kernels, reference: &Kernels, threads: &[(&str, usize)]) {
    println!("alone: {:?}", Vec::from_iter(reference.iter().map(|(path, it)| (path, it.len()))));
    println!("found: {:?}", Vec::from_iter(found.iter().map(|(path, it)| (path, it.len()))));
    assert_eq!(found.len(), threads.len() * PARTS.len());
    for (thread, _) in threads {
        let mut all = Vec::new();
        for part in PARTS {
            let kernels = &found[&format!("{thread}/step/{part}")];
            let mut alone = reference[&format!("step/{part}")].clone();
            for kernel in kernels {
                let position = alone.iter().position(|it| it == kernel);
                alone.remove(
                    position.unwrap_or_else(|| panic!("{part} has no kernel of {kernel} ns")),
                );
            }
            all.extend(kernels.iter().copied());
        }
        all.sort_unstable();
        assert_eq!(all, reference["whole"]);
    }
}

#[test]
#[ignore = "needs TEST_ROCM_DIR, and a hipconfig on the PATH that leads to HIP's headers"]
fn amd_build_has_each_kernel_under_the_span_that_asked_for_it() {
    let reference = reference();
    for source in [Source::RealRoctracer, Source::RealSdk] {
        let run = Sim::case(source, "traced").gpus(2).timeout(PATIENCE).run(|| {
            let ((layer, guard), events) = (ActivityLayer::new(), Events::default());
            let subscriber = tracing_subscriber::registry().with(layer).with(events.clone());
            subscriber.with(tracing_roctx_burn::layer([0, 1])).init();
            train_on_threads(&THREADS);
            guard.flush();
            for op in events.ops().iter().filter(|op| op.text("kind") == "kernel") {
                println!("={} {}", op.text("span_path"), op.text("duration_ns"));
            }
            let report = guard.report();
            for part in PARTS {
                let span = report.span(&format!("first/step/{part}")).unwrap();
                let occurrences = span.occurrences.as_ref().unwrap().count;
                assert_eq!([span.entries, occurrences], [STEPS as u64; 2], "{part}");
            }
        });
        if let Some((run, reference)) = run.zip(reference.as_ref()) {
            assert_like_reference(&printed(&run.stdout), reference, &THREADS);
        }
    }

    // Without fusion, threads that share a GPU cannot be told apart under rocprofv3.
    let threads = &THREADS[if cfg!(feature = "fusion") { 0 } else { 1 }..];
    let kernels = rocprofv3::profile("profiled", || train_on_threads(threads));
    if let Some((kernels, reference)) = kernels.zip(reference) {
        let found = by_path(kernels.into_iter().map(|kernel| (kernel.path, kernel.duration_ns)));
        assert_like_reference(&found, &reference, threads);
    }
}
