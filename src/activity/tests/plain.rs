//! Operations that make no event take a shorter way through the joiner, to the same figures.

use tracing::dispatcher::with_default;
use tracing::info_span;

use super::*;
use crate::activity::pipeline::Pipeline;
use crate::activity::source::Expect;
use crate::record::{DeviceId, Kinds, Name, OperationKind, RawOp};

/// Far enough ahead that all work starts after its launch.
const EPOCH_NS: u64 = u64::MAX / 2;

struct Program {
    random: fastrand::Rng,
    in_flight: Vec<RawOp>,
    clock_ns: u64,
}

impl Program {
    fn run(&mut self, depth: u32) {
        for _ in 0..self.random.u32(1..6) {
            match self.random.u32(..20) {
                0..7 if depth < 4 => info_span!("a").in_scope(|| self.run(depth + 1)),
                7..14 => info_span!("b").in_scope(|| self.launch()),
                14 => self.finish_some(),
                _ => self.launch(),
            }
        }
    }

    fn launch(&mut self) {
        use OperationKind::*;
        let (id, random) = (1 << 40 | self.clock_ns, &mut self.random);
        Pipeline::get().sink().launched(id, Kinds::ALL, Expect::One);
        self.clock_ns += random.u64(1..30);
        let start_ns = if random.u32(..50) == 0 { 0 } else { EPOCH_NS + self.clock_ns };
        let kind = [Kernel, Kernel, Copy, Fill][random.usize(..4)];
        let name = Name::new(["x", "y", "z"][random.usize(..3)]);
        self.in_flight.push(RawOp {
            launch: id,
            device: DeviceId(random.u32(1..3)),
            bytes: random.bool().then_some(64),
            is_estimate: random.u32(..10) == 0,
            ..RawOp::new(kind, name, start_ns, start_ns + random.u64(..40))
        });
    }

    fn finish_some(&mut self) {
        let count = self.random.usize(..=self.in_flight.len());
        Pipeline::get().sink().finished(&mut self.in_flight.drain(..count).collect());
        synthetic::join();
    }
}

/// All figures that do not depend on the CPU's times.
fn figures(seed: u64, has_op_events: bool) -> Vec<String> {
    let builder = ActivityLayer::builder().with_op_events(has_op_events);
    let (dispatch, guard, witness) = subscriber(builder);
    let random = fastrand::Rng::with_seed(seed);
    let mut program = Program { random, in_flight: Vec::new(), clock_ns: 0 };
    with_default(&dispatch, || (0..20).for_each(|_| program.run(0)));
    Pipeline::get().sink().finished(&mut program.in_flight);
    deliver(&guard);
    let (report, heard) = (guard.report(), witness.heard());
    assert_eq!(heard.ops.is_empty(), !has_op_events);
    let rows = report.spans.iter().chain([&report.unattributed]).map(|span| {
        let total = crate::report::model::Totals { wait_ns: 0, max_wait_ns: 0, ..span.total };
        let occurrences = span.occurrences.as_ref().map(|it| (it.count, it.gpu_ns, it.extent_ns));
        format!("{:?} {} {total:?} {occurrences:?}", span.path, span.entries)
    });
    let totals = heard.totals.iter().map(|it| format!("{} {:?}", it.path, it.numbers));
    let mut figures: Vec<_> = rows.chain(totals).chain([format!("{:?}", report.stats)]).collect();
    figures.sort();
    figures
}

#[test]
fn a_layer_has_the_same_figures_without_events_for_its_operations() {
    let _turn = turn();
    for seed in 0..30 {
        assert_eq!(figures(seed, false), figures(seed, true), "seed {seed}");
    }
}
