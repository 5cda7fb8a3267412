//! Each span's stalls, without those of the warm-up and of hiccups.

use super::steps::{Role, occurrences, processes};
use super::sums::{part, sum};
use super::thresholds::{HICCUP_SHARE, MAX_ONE_OFF_SHARE, ONE_OFF_RATIO, REPEATS, WARM_UP_STEPS};
use super::tree::SpanTree;
use crate::report::model::{Report, Span};

/// The GPU's idle time that one span causes as a rule. Times are summed over devices.
#[derive(Clone, Copy, Default)]
pub(super) struct Stalls {
    /// In stretches of [`Span::LONG_STALL_NS`] or more: work or waiting on the CPU.
    pub(super) long_ns: u64,
    /// The rest: the time that launching takes.
    pub(super) short_ns: u64,
    /// The most that can be due to the span's own code, as opposed to its calls to HIP.
    pub(super) max_own_ns: u64,
}

impl Stalls {
    pub(super) fn ns(&self) -> u64 {
        self.long_ns.saturating_add(self.short_ns)
    }

    /// Takes out up to `ns`, which has another cause. Returns what remains of `ns`.
    pub(super) fn remove(&mut self, mut ns: u64) -> u64 {
        for stalled_ns in [&mut self.long_ns, &mut self.short_ns] {
            let removed_ns = ns.min(*stalled_ns);
            (*stalled_ns, ns) = (*stalled_ns - removed_ns, ns - removed_ns);
        }
        ns
    }
}

/// The time that threads spent in a span, with the spans inside it.
#[derive(Clone, Copy, Default)]
pub(super) struct CpuTime {
    pub(super) ns: u64,
    /// The part by which its few slowest occurrences exceed the usual ones.
    pub(super) one_off_ns: u64,
    /// The longest of the usual occurrences.
    longest_usual_ns: u64,
}

impl CpuTime {
    pub(super) fn of(report: &Report, span: &Span, step: &Span) -> Self {
        let Some(all) = &span.occurrences else {
            return Self { ns: span.cpu_ns, ..Self::default() };
        };
        let buckets = all.cpu_histogram.buckets();
        let ns = sum(buckets.iter().map(|&(ns, count)| ns.saturating_mul(count))).max(span.cpu_ns);
        if all.count / processes(report, span) < REPEATS {
            return Self { ns, one_off_ns: ns, longest_usual_ns: 0 };
        }
        let steps = occurrences(step).clamp(1, all.count);
        let one_off_steps =
            WARM_UP_STEPS * processes(report, span) + part(steps, HICCUP_SHARE).max(2);
        let share = (one_off_steps as f64 / steps as f64).min(MAX_ONE_OFF_SHARE);
        let usual_ns = all.cpu_histogram.percentile(100 - (share * 100.).ceil() as u128);
        let slow = buckets.iter().filter(|&&(ns, _)| ns / ONE_OFF_RATIO > usual_ns);
        let one_off_ns = sum(slow.map(|&(ns, count)| (ns - usual_ns).saturating_mul(count)));
        Self { ns, one_off_ns, longest_usual_ns: usual_ns.saturating_mul(ONE_OFF_RATIO) }
    }
}

/// `gpus` is how many devices a thread can keep waiting at once.
pub(super) fn usual(
    tree: &SpanTree<'_>,
    place: usize,
    role: Role,
    cpu: &[CpuTime],
    gpus: u64,
) -> Stalls {
    let span = tree.spans[place];
    // Launching takes less than a long stall, so what is more is a delay in the driver.
    let short_ns = span.stalled_ns.unwrap_or(0).saturating_sub(span.long_stalled_ns);
    let short_ns = short_ns.min(span.stalls.saturating_mul(Span::LONG_STALL_NS));
    match role {
        Role::StartUp => return Stalls::default(),
        Role::Other => return Stalls { long_ns: 0, short_ns, max_own_ns: short_ns },
        Role::Loop(_) => {}
    }

    let one_off_ns = tree.own(place, |it| cpu[it].one_off_ns).saturating_mul(gpus);
    let mean_ns = span.long_stalled_ns.checked_div(span.long_stalls).unwrap_or(0);
    // What comes before a device's first operation is not idle time.
    let was_before_work =
        one_off_ns > span.long_stalled_ns && mean_ns <= cpu[place].longest_usual_ns;
    let long_ns = match span.long_stalls {
        ..REPEATS => 0,
        _ if was_before_work => span.long_stalled_ns,
        _ => span.long_stalled_ns.saturating_sub(one_off_ns),
    };

    // An inner span that takes longer than this one runs on other threads.
    let inner = tree.children(place).map(|child| cpu[child].ns);
    let own_ns = inner.fold(cpu[place].ns, |left_ns, ns| {
        if ns > left_ns.saturating_add(cpu[place].ns / 50) {
            left_ns
        } else {
            left_ns.saturating_sub(ns)
        }
    });
    let own_ns = own_ns.saturating_sub(sum(span.calls.iter().map(|call| call.host_ns)));
    Stalls { long_ns, short_ns, max_own_ns: own_ns.saturating_mul(gpus) }
}
