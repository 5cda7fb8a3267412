//! Comparisons of seeded runs, made from literal records.

use std::collections::HashMap;

use super::model::{Basis, Diff, Outcome, SpanChange, Verdict};
use crate::record::{Consumer, Record};
use crate::report::Report;
use crate::report::builder::tests::{Feed, kernel, path};

const MS: f64 = 1e6;

/// A program whose kernels run one after another.
pub(crate) struct Run {
    pub(crate) feed: Feed,
    now_ns: u64,
    path: String,
    indexes: HashMap<String, u64>,
    random: fastrand::Rng,
}

impl Run {
    pub(crate) fn new(seed: u64) -> Self {
        let (path, indexes) = Default::default();
        Self { feed: Feed::new(), now_ns: 1, path, indexes, random: fastrand::Rng::with_seed(seed) }
    }

    pub(crate) fn kernel(&mut self, name: &str, ms: f64) {
        let start_ns = self.now_ns;
        self.now_ns += (ms * MS) as u64;
        self.feed.launch(&self.path, start_ns, &kernel(name, start_ns, self.now_ns));
    }

    pub(crate) fn span(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let (outer, start_ns) = (self.path.len(), self.now_ns);
        self.path.extend(["/", name]);
        body(self);
        let index = self.indexes.entry(self.path.clone()).or_default();
        self.feed.entry(&self.path, start_ns, self.now_ns, true);
        self.feed.occurrence(&self.path, *index, Some(self.now_ns - start_ns), 1);
        *index += 1;
        self.path.truncate(outer);
    }

    /// A span with one kernel.
    pub(crate) fn leaf(&mut self, name: &str, ms: f64) {
        self.span(name, |run| run.kernel(&format!("{name}_kernel"), ms));
    }

    /// A factor that is normally distributed around 1, with a deviation of 5%.
    pub(crate) fn noise(&mut self) -> f64 {
        1. + 0.05 * ((0..12).map(|_| self.random.f64()).sum::<f64>() - 6.)
    }
}

/// The report of `count` spans named `step`. `body` gets each one's number.
pub(crate) fn steps(seed: u64, count: u64, body: impl Fn(&mut Run, u64)) -> Report {
    let mut run = Run::new(seed);
    (0..count).for_each(|step| run.span("step", |run| body(run, step)));
    run.feed.report(0)
}

fn noisy(seed: u64, count: u64, ms: impl Fn(u64) -> f64) -> Report {
    steps(seed, count, |run, step| {
        let ms = ms(step) * run.noise();
        run.leaf("forward", ms);
    })
}

fn gate(old: &Report, new: &Report) -> Diff {
    Diff::new(old, new).with_threshold(5.).unwrap()
}

#[track_caller]
fn expect(verdict: Verdict, old: &Report, new: &Report) -> Diff {
    let diff = gate(old, new);
    assert_eq!(diff.verdict, Some(verdict), "\n{diff:#}");
    diff
}

fn row<'a>(diff: &'a Diff, path: &str) -> &'a SpanChange {
    diff.spans.iter().find(|span| span.path.join("/") == path).unwrap()
}

/// As release 0.1.0 saved it.
fn without_occurrences(mut report: Report) -> Report {
    report.spans.iter_mut().for_each(|span| span.occurrences = None);
    report
}

/// `make` takes a seed and how much slower to be.
#[track_caller]
fn check_95_of_100(make: impl Fn(u64, f64) -> Report) {
    let (mut passed, mut failed) = (0, 0);
    let mut old = make(0, 1.);
    for seed in 1..=100 {
        let unchanged = make(seed, 1.);
        passed += u32::from(gate(&old, &unchanged).verdict == Some(Verdict::Passed));
        failed +=
            u32::from(gate(&old, &make(1000 + seed, 1.1)).verdict == Some(Verdict::Regressed));
        old = unchanged;
    }
    println!("{passed} unchanged pairs passed, and {failed} slower ones failed");
    assert!(passed >= 95 && failed >= 95, "{passed} passed, {failed} failed");
}

#[test]
fn noise_passes_and_ten_percent_fails() {
    check_95_of_100(|seed, factor| noisy(seed, 20 + seed % 3 * 15, |_| factor));
}

#[test]
fn so_it_does_for_one_span_of_dozens() {
    check_95_of_100(|seed, factor| {
        steps(seed, 20, |run, _| {
            for layer in 0..36 {
                let ms = if layer == 7 { factor } else { 1. } * run.noise();
                run.leaf(&format!("layer{layer}"), ms);
            }
        })
    });
}

#[test]
fn so_it_does_after_a_warm_up() {
    let warm_up = |step| [40., 3.].get(step as usize).copied().unwrap_or(1.);
    check_95_of_100(|seed, factor| noisy(seed, 20 + seed % 2 * 60, |step| factor * warm_up(step)));
}

#[test]
fn so_it_does_with_a_slow_step_now_and_then() {
    let ms = |seed, step| if step == 6 + seed % 30 { 20. } else { 1. };
    check_95_of_100(|seed, factor| noisy(seed, 40, |step| factor * ms(seed, step)));
}

#[test]
fn so_it_does_without_occurrences() {
    check_95_of_100(|seed, factor| {
        let ms = |step| if step == 0 { 40. } else { factor };
        without_occurrences(noisy(seed, 20 + seed % 2 * 20, ms))
    });
}

#[test]
fn so_it_does_for_merged_ranks() {
    check_95_of_100(|seed, factor| {
        let mut all = Report::default();
        for rank in 0..4 {
            // The ranks share their noise, as those that wait for each other do.
            let mut report =
                noisy(seed, 20 + seed % 2 * 20, |step| if step == 0 { 9. } else { factor });
            report.processes = vec![crate::report::builder::tests::process(rank)];
            all.merge(&report).unwrap();
        }
        all
    });
}

#[test]
fn so_it_does_for_ranks_that_do_different_work() {
    check_95_of_100(|seed, factor| {
        let mut all = Report::default();
        for rank in 0..3 {
            let mut report = noisy(seed * 3 + rank, 20, |_| factor * (1 + rank) as f64);
            report.processes = vec![crate::report::builder::tests::process(rank as u32)];
            all.merge(&report).unwrap();
        }
        all
    });
}

#[test]
fn the_kernels_that_changed_are_named() {
    let model = |count, gemm_ms: f64, casts| {
        steps(0, count, |run, _| {
            run.span("forward", |run| {
                run.kernel("gemm", gemm_ms);
                run.kernel("softmax", 1.);
                (0..casts).for_each(|_| run.kernel("cast", 0.25));
            });
            run.leaf("backward", 5.);
        })
    };
    let diff = expect(Verdict::Regressed, &model(10, 4., 0), &model(30, 6., 2));
    let step = row(&diff, "step");
    assert_eq!((step.old_ns, step.new_ns), (Some(10_000_000), Some(12_500_000)));
    assert_eq!((step.percent(), step.old_count, step.new_count), (Some(25.), Some(10), Some(30)));
    let kernels = step.kernels.iter().map(|it| (&*it.name, it.old_ns, it.new_ns, it.new_count));
    let expected = [("gemm", 4_000_000, 6_000_000, 1.), ("cast", 0, 500_000, 2.)];
    assert_eq!(Vec::from_iter(kernels), expected);
    assert_eq!(row(&diff, "step/backward").outcome, Outcome::WithinNoise);
    assert_eq!(diff.total.percent(), Some(25.));

    let back = expect(Verdict::Passed, &model(30, 6., 2), &model(10, 4., 0));
    assert_eq!(row(&back, "step/forward").outcome, Outcome::Faster);
    assert_eq!(row(&back, "step/forward").kernels[1].old_count, 2.);
}

#[test]
fn a_certain_change_below_the_threshold_passes() {
    let (old, new) =
        (steps(0, 9, |run, _| run.kernel("k", 1.)), steps(0, 9, |run, _| run.kernel("k", 1.04)));
    assert_eq!(row(&expect(Verdict::Passed, &old, &new), "step").outcome, Outcome::Slower);
    assert_eq!(gate(&old, &new).with_threshold(3.).unwrap().verdict, Some(Verdict::Regressed));
    assert_eq!(Diff::new(&old, &new).verdict, None);
    for bad in [-1., f64::NAN, f64::INFINITY] {
        assert!(Diff::new(&old, &new).with_threshold(bad).unwrap_err().is_invalid());
    }
}

#[test]
fn a_span_around_the_whole_run_is_not_slower_for_a_longer_run() {
    for is_open in [false, true] {
        let main = |count: u64, ms: f64| {
            let mut run = Run::new(0);
            let body = |run: &mut Run| {
                run.leaf("load", 30.);
                for _ in 0..count {
                    run.leaf("step", 1.);
                    run.kernel("between_steps", ms);
                }
            };
            if is_open {
                run.path = "/main".into();
                body(&mut run);
            } else {
                run.span("main", body);
            }
            run.feed.report(0)
        };
        for (old, new) in [(20, 200), (200, 20)] {
            let diff = expect(Verdict::Passed, &main(old, 1.), &main(new, 1.));
            assert_eq!((row(&diff, "main").percent(), diff.total.percent()), (Some(0.), Some(0.)));
            assert!(row(&gate(&main(old, 1.), &main(new, 1.5)), "main").regressed);
        }
    }
}

#[test]
fn a_step_that_is_still_open_does_not_count() {
    let mut run = Run::new(0);
    (0..6).for_each(|_| run.span("step", |run| run.kernel("k", 1.)));
    run.path = "/step".into();
    run.kernel("k", 1.);
    let diff =
        expect(Verdict::Passed, &steps(0, 6, |run, _| run.kernel("k", 1.)), &run.feed.report(0));
    assert_eq!(row(&diff, "step").percent(), Some(0.));
}

#[test]
fn a_span_that_runs_twice_as_often_slows_its_step() {
    let layers =
        |count, each| steps(0, count, |run, _| (0..each).for_each(|_| run.leaf("layer", 1.)));
    for (old, new) in [(10, 10), (10, 5), (10, 40)] {
        let diff = expect(Verdict::Regressed, &layers(old, 3), &layers(new, 6));
        assert_eq!(row(&diff, "step/layer").outcome, Outcome::WithinNoise);
        let kernel = &row(&diff, "step").kernels[0];
        assert_eq!((kernel.old_count, kernel.new_count), (3., 6.));
        assert!(
            diff.notes.contains(&"step/layer ran 3.00 times in each step, and now 6.00.".into())
        );
    }
    let [old, new] = [layers(10, 3), layers(20, 6)].map(without_occurrences);
    expect(Verdict::Regressed, &old, &new);
}

#[test]
fn a_new_heavy_span_fails_and_a_light_or_renamed_one_passes() {
    let with = |count, name: &str, ms: f64| {
        let mut run = Run::new(0);
        for _ in 0..count {
            run.leaf("step", 10.);
            if ms > 0. {
                run.leaf(name, ms);
            }
        }
        run.feed.report(0)
    };
    let diff = expect(Verdict::Regressed, &with(10, "", 0.), &with(30, "extra", 3.));
    let extra = row(&diff, "extra");
    assert_eq!(
        (extra.outcome, extra.old_ns, extra.new_ns),
        (Outcome::Added, None, Some(3_000_000))
    );
    assert!(diff.total.regressed && diff.total.kernels[0].path == ["extra"]);
    expect(Verdict::Passed, &with(10, "", 0.), &with(30, "extra", 0.1));
    let diff = expect(Verdict::Passed, &with(10, "before", 3.), &with(30, "after", 3.));
    let before = row(&diff, "before");
    assert_eq!((before.outcome, before.old_ns), (Outcome::Removed, Some(3_000_000)));
    assert_eq!(diff.total.percent(), Some(0.));
}

#[test]
fn slow_steps_that_keep_coming_are_no_warm_up() {
    let every_tenth = |count, ms| {
        steps(0, count, |run, step| run.kernel("k", if step % 10 == 0 { ms } else { 1. }))
    };
    expect(Verdict::Passed, &every_tenth(20, 4.), &every_tenth(400, 4.));
    let diff = expect(Verdict::Regressed, &every_tenth(200, 1.), &every_tenth(200, 4.));
    assert_eq!((row(&diff, "step").basis, row(&diff, "step").percent()), (Basis::Mean, Some(30.)));
}

#[test]
fn too_few_occurrences_neither_pass_nor_fail_a_large_change() {
    let once = |ms| steps(0, 1, |run, _| run.kernel("k", ms));
    let diff = expect(Verdict::Inconclusive, &once(1.), &once(2.));
    assert_eq!((row(&diff, "step").outcome, row(&diff, "step").noise_ns), (Outcome::TooFew, None));
    expect(Verdict::Passed, &once(1.), &once(1.03));
    expect(Verdict::Passed, &once(2.), &once(1.));
    let twice = |ms: [f64; 2]| steps(0, 2, |run, step| run.kernel("k", ms[step as usize]));
    expect(Verdict::Inconclusive, &twice([1., 1.2]), &twice([1.2, 1.6]));

    // The many launches of one occurrence show the noise.
    let many = |ms| steps(0, 1, |run, _| (0..20).for_each(|_| run.kernel("k", ms)));
    expect(Verdict::Regressed, &many(1.), &many(1.1));

    let after_loading = |ms| {
        let mut run = Run::new(0);
        run.leaf("load", ms);
        (0..50).for_each(|_| run.leaf("step", 1.));
        run.feed.report(0)
    };
    expect(Verdict::Passed, &after_loading(1.), &after_loading(1.5));
    expect(Verdict::Inconclusive, &after_loading(1.), &after_loading(20.));
}

#[test]
fn with_no_spans_kernels_are_compared_launch_by_launch() {
    let bare = |count, ms| {
        let mut run = Run::new(0);
        (0..count).for_each(|_| run.kernel("k", ms));
        run.feed.report(0)
    };
    expect(Verdict::Passed, &bare(20, 1.), &bare(20, 1.));
    expect(Verdict::Regressed, &bare(40, 1.), &bare(20, 1.1));
    let diff = expect(Verdict::Inconclusive, &bare(20, 1.), &bare(40, 1.));
    assert!(diff.problems[0].contains("Put a span around each step"));
}

#[test]
fn missing_work_never_passes() {
    let whole = noisy(1, 20, |_| 1.);
    let mut run = Run::new(0);
    (0..20).for_each(|_| run.span("step", |run| run.leaf("forward", 0.5)));
    run.feed.consumer.add(&Record::Missing(path("step/forward").as_ref(), 1));
    let unmeasured = Report { not_measured: Some("no tracer".into()), ..Report::default() };
    let mut other = Run::new(0);
    other.leaf("other", 0.1);
    let mut ranks = whole.clone();
    ranks.merge(&Report { processes: other.feed.report(1).processes, ..whole.clone() }).unwrap();
    for (bad, cause) in [
        (run.feed.report(0), "in step, step/forward"),
        (unmeasured, "not measured: no tracer"),
        (Report::default(), "no GPU work"),
        (ranks, "Of the job's 4 ranks"),
    ] {
        for (old, new) in [(&whole, &bad), (&bad, &whole)] {
            let diff = expect(Verdict::Inconclusive, old, new);
            assert!(diff.problems[0].contains(cause), "{diff}");
        }
    }
    let diff = expect(Verdict::Inconclusive, &whole, &other.feed.report(0));
    assert_eq!(diff.problems, ["The reports have no span in common."]);
}
