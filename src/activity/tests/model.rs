//! Random spans, threads, captures, launches and shuffled records, against a plain model.

use std::collections::{BTreeSet, HashMap};

use tracing::{Span, info_span};

use super::*;
use crate::activity::pipeline::Pipeline;
use crate::capture::{self, Capture, Window};

const NAMES: [&str; 3] = ["a", "b", "step"];

const THREADS: usize = 3;

/// Runs one job at a time, each on a chosen thread, so that a seed fixes the interleaving.
struct Threads([tokio::runtime::Runtime; THREADS], Dispatch);

impl Threads {
    fn start(dispatch: &Dispatch) -> Self {
        let runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(1).build();
        Self([(); THREADS].map(|()| runtime().unwrap()), dispatch.clone())
    }

    fn run<R: Send + 'static>(&self, thread: usize, job: impl FnOnce() -> R + Send + 'static) -> R {
        let (runtime, dispatch) = (&self.0[thread], self.1.clone());
        let task = runtime.spawn(async move { tracing::dispatcher::with_default(&dispatch, job) });
        runtime.block_on(task).unwrap()
    }
}

struct ModelSpan {
    handle: Option<Span>,
    id: u64,
    name: &'static str,
    parent: Option<usize>,
    is_chosen: Option<bool>,
}

struct ModelLaunch {
    id: u64,
    /// Outermost first; `None` if it is not to be collected.
    spans: Option<Vec<usize>>,
    /// Device, start and end; `None` if no record ever comes.
    ran: Option<(usize, u64, u64)>,
}

#[derive(Default)]
struct Model {
    spans: Vec<ModelSpan>,
    /// Threads and spans, in the order of entry.
    entries: Vec<(usize, usize)>,
    launches: Vec<ModelLaunch>,
}

impl Model {
    fn path_on(&self, thread: usize) -> Vec<usize> {
        let entered: Vec<usize> =
            self.entries.iter().filter(|it| it.0 == thread).map(|it| it.1).collect();
        let mut path: Vec<usize> =
            std::iter::successors(entered.first().copied(), |&it| self.spans[it].parent).collect();
        path.reverse();
        for span in entered {
            path.extend((!path.contains(&span)).then_some(span));
        }
        path
    }

    fn window_takes(&self, path: &[usize]) -> bool {
        let is_any_entered = self.entries.iter().any(|it| self.spans[it.1].is_chosen == Some(true));
        path.iter().filter_map(|&span| self.spans[span].is_chosen).max().unwrap_or(is_any_entered)
    }

    fn collected(&self) -> impl Iterator<Item = (&ModelLaunch, &[usize])> {
        self.launches.iter().filter_map(|launch| Some((launch, launch.spans.as_deref()?)))
    }

    /// Kernels, unanswered launches, time and busy time.
    fn total(&self, span: usize) -> [u64; 4] {
        let inside: Vec<_> =
            self.collected().filter(|(_, path)| path.contains(&span)).map(|it| it.0.ran).collect();
        let ran = || inside.iter().flatten();
        let instants: BTreeSet<_> = ran()
            .flat_map(|&(device, start, end)| (start..end).map(move |at| (device, at)))
            .collect();
        let time = ran().map(|(_, start, end)| end - start).sum();
        [ran().count() as u64, (inside.len() - ran().count()) as u64, time, instants.len() as u64]
    }
}

fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let setting = [Capture::All, Capture::Regions, Window::new("step").every(2).into()]
        [seed as usize % 3]
        .clone();
    let builder =
        ActivityLayer::builder().with_capture(setting.clone()).with_hold_limit(Duration::MAX);
    let (dispatch, guard, witness) = subscriber(builder);
    let threads = Threads::start(&dispatch);
    let (mut model, mut in_flight) = (Model::default(), Vec::new());
    let (mut region, mut exclusion, mut steps) = (None, None, 0);
    // Far enough ahead that every kernel starts after its launch.
    let mut epoch = now_ns() + 3_600_000_000_000;
    let exit = |model: &Model, span: usize, thread| {
        let span = model.spans[span].handle.clone().unwrap();
        threads.run(thread, move || span.with_subscriber(|(id, dispatch)| dispatch.exit(id)));
    };

    for _ in 0..150 {
        let thread = random.usize(..THREADS);
        let live: Vec<usize> =
            (0..model.spans.len()).filter(|&it| model.spans[it].handle.is_some()).collect();
        let some_span = random.choice(live);
        match (random.u32(..20), some_span) {
            (0..3, _) => {
                let (name, parent) =
                    (NAMES[random.usize(..3)], some_span.filter(|_| random.bool()));
                let parent_id = parent.map(|it| Id::from_u64(model.spans[it].id));
                let span = threads.run(thread, move || match name {
                    "a" => info_span!(parent: parent_id, "a"),
                    "b" => info_span!(parent: parent_id, "b"),
                    _ => info_span!(parent: parent_id, "step"),
                });
                steps += u32::from(name == "step");
                let (id, is_chosen) =
                    (span.id().unwrap().into_u64(), (name == "step").then_some(steps % 2 == 1));
                model.spans.push(ModelSpan { handle: Some(span), id, name, parent, is_chosen });
            }
            (3..7, Some(span)) => {
                let handle = model.spans[span].handle.clone().unwrap();
                threads.run(thread, move || {
                    handle.with_subscriber(|(id, dispatch)| dispatch.enter(id))
                });
                model.entries.push((thread, span));
            }
            (7..10, _) if !model.entries.is_empty() => {
                let entry @ (owner, span) = *random.choice(&model.entries).unwrap();
                model.entries.remove(model.entries.iter().rposition(|it| *it == entry).unwrap());
                // A guard that moved cannot be told from another entry of the same span.
                let may_move = model.entries.iter().all(|it| it.1 != span) && random.bool();
                exit(&model, span, if may_move { thread } else { owner });
                threads.run(owner, crate::activity::Context::current);
            }
            (10, Some(span)) if model.entries.iter().all(|it| it.1 != span) => {
                let handle = model.spans[span].handle.take();
                threads.run(thread, move || drop(handle));
            }
            (11, _) if setting != Capture::All => region = region.is_none().then(capture::region),
            (12, _) => exclusion = (exclusion.is_none() && random.bool()).then(capture::exclude),
            (13, _) => {
                random.shuffle(&mut in_flight);
                let done = in_flight.split_off(random.usize(..=in_flight.len()));
                // Work that is launched from now on cannot start before these have ended.
                epoch = done.iter().map(|&(_, _, _, end)| end).fold(epoch, u64::max);
                finish(done);
                synthetic::join();
            }
            _ => {
                let (id, path) = (threads.run(thread, launch), model.path_on(thread));
                let is_wanted = match setting {
                    Capture::Window(_) => region.is_some() || model.window_takes(&path),
                    Capture::Regions => region.is_some(),
                    Capture::All => true,
                };
                let start = epoch + random.u64(..500);
                let ran = (random.u32(..10) > 0)
                    .then(|| (random.usize(..2), start, start + random.u64(..40)));
                in_flight.extend(ran.map(|(device, start, end)| (id, device, start, end)));
                let is_wanted = is_wanted && exclusion.is_none();
                model.launches.push(ModelLaunch { id, spans: is_wanted.then_some(path), ran });
            }
        }
    }
    for (thread, span) in std::mem::take(&mut model.entries) {
        exit(&model, span, thread);
    }
    let handles: Vec<_> = model.spans.iter_mut().map(|span| span.handle.take()).collect();
    threads.run(0, move || drop(handles));
    finish(in_flight);
    let stats = guard.stats();
    flush::finish(
        Pipeline::get(),
        guard.0.0.as_ref().unwrap(),
        Timeout::Quiet(Duration::ZERO),
        None,
    );

    let heard = witness.heard();
    let seen =
        heard.ops.iter().map(|op| (op.numbers["correlation_id"], op.path.clone(), op.parent));
    let expected =
        model.collected().filter(|(launch, _)| launch.ran.is_some()).map(|(launch, path)| {
            let names: Vec<_> = path.iter().map(|&span| model.spans[span].name).collect();
            (launch.id, names.join("/"), path.last().map(|&span| model.spans[span].id))
        });
    let expected: BTreeSet<_> = expected.collect();
    assert_eq!(seen.collect::<BTreeSet<_>>(), expected, "seed {seed}");

    let (launches, delivered) = (model.collected().count() as u64, expected.len() as u64);
    let unattributed = expected.iter().filter(|op| op.2.is_none()).count() as u64;
    assert_eq!(
        (stats.launches, stats.delivered, stats.unanswered, stats.unattributed),
        (launches, delivered, launches - delivered, unattributed),
        "seed {seed}"
    );
    let numbers = |total: &Seen| {
        ["kernels", "unanswered", "time_ns", "busy_ns"].map(|name| total.numbers[name])
    };
    let seen: HashMap<_, _> =
        heard.totals.iter().map(|total| (total.parent.unwrap(), numbers(total))).collect();
    let expected = (0..model.spans.len()).map(|span| (model.spans[span].id, model.total(span)));
    assert_eq!(seen, expected.filter(|(_, total)| *total != [0; 4]).collect(), "seed {seed}");
    assert_eq!(
        (heard.totals.len(), heard.closed.len()),
        (seen.len(), model.spans.len()),
        "seed {seed}"
    );
}

#[test]
fn any_run_gives_the_models_events_totals_and_counters() {
    let _turn = turn();
    (0..200).for_each(check);
}
