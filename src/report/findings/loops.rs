//! What all kinds of finding share: the program's loops, their time, and the findings so far.

use std::collections::BTreeMap;

use super::stalls::{self, CpuTime, Stalls};
use super::steps::{self, Role};
use super::sums::{part, sum};
use super::thresholds::{INNER_SHARE, MAX_WAITING_RATIO};
use super::tree::SpanTree;
use crate::base::columns::{cut_middle, duration};
use crate::report::model::{Finding, FindingKind, Report, Span};

/// The widest name in a message.
const NAME_COLUMNS: usize = 48;

/// Lists are by a span's place in `tree`.
pub(super) struct Loops<'a> {
    pub(super) report: &'a Report,
    pub(super) tree: SpanTree<'a>,
    pub(super) roles: Vec<Role>,
    pub(super) cpu: Vec<CpuTime>,
    pub(super) waits_for_requests: Vec<bool>,
    /// Those that no finding explains yet.
    pub(super) stalls: Vec<Stalls>,
    /// The stalls of the warm-up and of hiccups.
    pub(super) one_off_stalled_ns: Vec<u64>,
    /// How many devices a process uses.
    pub(super) gpus: u64,
    /// The devices' busy and idle time, without start-up, warm-up and hiccups.
    pub(super) time_ns: u64,
    pub(super) findings: Vec<Finding>,
}

impl<'a> Loops<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let tree = SpanTree::new(report);
        let roles = steps::roles(report, &tree);
        let step_of =
            |place: usize| if let Role::Loop(step) = roles[place] { Some(step) } else { None };
        let cpu = Vec::from_iter(tree.places().map(|place| {
            CpuTime::of(report, tree.spans[place], tree.spans[step_of(place).unwrap_or(place)])
        }));
        let waits_for_requests = Vec::from_iter(tree.places().map(|place| {
            step_of(place).is_some_and(|step| steps::waits_for_requests(&tree, place, step))
        }));
        let devices = sum(report.devices.iter().map(|device| device.processes));
        let gpus = (devices / report.processes.len().max(1) as u64).max(1);
        let (mut stalls, mut one_off_stalled_ns) = (Vec::new(), Vec::new());
        for place in tree.places() {
            let mut usual = stalls::usual(&tree, place, roles[place], &cpu, gpus);
            let mut one_off_ns = tree.spans[place].long_stalled_ns.saturating_sub(usual.long_ns);
            if waits_for_requests[place] {
                (usual.long_ns, one_off_ns) = (0, 0);
            }
            stalls.push(usual);
            one_off_stalled_ns.push(step_of(place).map_or(0, |_| one_off_ns));
        }
        let (time_ns, findings) = (0, Vec::new());
        let loops = Self {
            report,
            tree,
            roles,
            cpu,
            waits_for_requests,
            stalls,
            one_off_stalled_ns,
            gpus,
            time_ns,
            findings,
        };
        Self { time_ns: loops.time_ns(devices), ..loops }
    }

    fn time_ns(&self, devices: u64) -> u64 {
        let (tree, total) = (&self.tree, &self.report.total);
        let start_up = tree.places().filter(|&place| self.roles[place] == Role::StartUp);
        let start_up_ns =
            sum(start_up.map(|place| tree.own(place, |it| tree.spans[it].total.busy_ns)));
        let stalled_ns = sum(self.stalls.iter().map(Stalls::ns));
        let active_ns = total.busy_ns.saturating_sub(start_up_ns).saturating_add(stalled_ns);

        let one_off_ns = sum(self.one_off_stalled_ns.iter().copied());
        let between_steps_ns = self.active_ns().map_or(u64::MAX, |(first_ns, last_ns)| {
            last_ns.saturating_sub(first_ns).saturating_mul(devices).saturating_sub(active_ns)
        });
        let waiting_ns = total.idle_ns.saturating_sub(stalled_ns).min(between_steps_ns);
        let waiting_ns = waiting_ns.saturating_sub(one_off_ns);
        active_ns.saturating_add(waiting_ns.min(active_ns.saturating_mul(MAX_WAITING_RATIO)))
    }

    /// From the first step of any loop to the last.
    pub(super) fn active_ns(&self) -> Option<(u64, u64)> {
        let times = self.steps().into_iter().filter_map(|step| steps::active_ns(&self.tree, step));
        times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub(super) fn span(&self, place: usize) -> &'a Span {
        self.tree.spans[place]
    }

    /// The span of each loop's step.
    pub(super) fn steps(&self) -> Vec<usize> {
        self.tree.places().filter(|&place| self.roles[place] == Role::Loop(place)).collect()
    }

    /// The steps, and the outermost spans after start-up that have no loop in them.
    pub(super) fn steps_and_phases(&self) -> Vec<usize> {
        let steps = self.tree.sums(|place| matches!(self.roles[place], Role::Loop(_)).into());
        let is_phase = |place: usize| self.roles[place] == Role::Other && steps[place] == 0;
        let is_outermost_phase =
            |&place: &usize| self.tree.outwards(place).filter(|&it| is_phase(it)).eq([place]);
        self.steps().into_iter().chain(self.tree.places().filter(is_outermost_phase)).collect()
    }

    /// The span and those inside it, but for start-up.
    pub(super) fn within(&self, place: usize) -> impl Iterator<Item = usize> {
        self.tree.within(place).filter(|&inner| self.roles[inner] != Role::StartUp)
    }

    pub(super) fn is_often(&self, place: usize, times: u64) -> bool {
        steps::is_often(self.report, self.span(place), times)
    }

    pub(super) fn is_costly(&self, cost_ns: u64, share: f64) -> bool {
        cost_ns > 0 && cost_ns >= part(self.time_ns, share)
    }

    /// The innermost span in `step` that has most of the weights, which are each span's own.
    pub(super) fn innermost(
        &self,
        step: usize,
        weights: impl IntoIterator<Item = (usize, u64)>,
    ) -> usize {
        let mut sums = BTreeMap::<usize, u64>::new();
        for (place, weight) in weights {
            for outer in self.tree.outwards(place).take_while(|&outer| outer >= step) {
                let sum = sums.entry(outer).or_default();
                *sum = sum.saturating_add(weight);
            }
        }
        let most = part(sums.get(&step).copied().unwrap_or(0), INNER_SHARE);
        sums.into_iter().rfind(|&(_, sum)| sum > most).map_or(step, |(place, _)| place)
    }

    /// Takes idle time that began in the span at `place` out of its step's stalls, so that no other
    /// finding names it again. The report does not say whose stalls those were: beyond the span's
    /// own, they are taken from the spans whose stalls are nearest in size.
    pub(super) fn explain(&mut self, step: usize, place: usize, idle_ns: u64) {
        let mut left_ns = self.stalls[place].remove(idle_ns);
        let mut others = Vec::from_iter(self.within(step).filter(|_| left_ns > 0));
        others.sort_by_key(|&other| self.stalls[other].ns().abs_diff(left_ns));
        others.into_iter().for_each(|other| left_ns = self.stalls[other].remove(left_ns));
    }

    /// Such as `1.20 s, 48% of the time`.
    pub(super) fn time_and_share(&self, ns: u64) -> String {
        let percent = (ns as f64 / self.time_ns.max(1) as f64).min(1.) * 100.;
        format!("{}, {percent:.0}% of the time", duration(ns))
    }

    /// ` in step/forward`, unless that is the finding's own span.
    pub(super) fn mostly_in(&self, place: usize, heaviest: usize) -> String {
        if place == heaviest {
            return String::new();
        }
        format!(" (most in {})", short(&self.span(heaviest).full_name()))
    }

    pub(super) fn raise(&mut self, kind: FindingKind, span: &Span, cost_ns: u64, message: String) {
        self.findings.push(Finding { kind, span: span.full_name(), cost_ns, message });
    }
}

/// A name that fits into a message.
pub(super) fn short(name: &str) -> String {
    cut_middle(crate::base::text::cut(name, 16 * NAME_COLUMNS), NAME_COLUMNS)
}
