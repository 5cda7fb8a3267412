//! Waits for records and for their delivery, and winds a collector up.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::hub::Hub;
use super::waiting::Flush;
use crate::sys;

/// How long to wait.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    Until(Instant),
    /// For as long as something arrives this often.
    WhileMoving(Duration),
}

impl Patience {
    pub(super) const USUAL: Self = Self::WhileMoving(Duration::from_secs(2));

    pub(super) fn at_most(limit: Duration) -> Self {
        Instant::now().checked_add(limit).map_or(Self::WhileMoving(limit), Self::Until)
    }

    pub(super) fn brief() -> Self {
        Self::at_most(Duration::from_millis(200))
    }

    fn wait(self, mut left: impl FnMut() -> u64) {
        let (mut least, mut moved) = (u64::MAX, Instant::now());
        let mut nap = Duration::from_micros(50);
        loop {
            let left = left();
            if left < least {
                (least, moved) = (left, Instant::now());
            }
            let is_over = match self {
                Self::Until(deadline) => Instant::now() >= deadline,
                Self::WhileMoving(limit) => moved.elapsed() >= limit,
            };
            if left == 0 || is_over {
                return;
            }
            std::thread::sleep(nap);
            nap = (nap * 2).min(Duration::from_millis(2));
        }
    }
}

/// AMD's own flush misses records that are on their way, so this asks until all have come.
pub(super) fn records(hub: &Hub, collector: &Collector, patience: Patience) {
    poll(hub, collector, patience, Hub::nudge);
}

fn poll(hub: &Hub, collector: &Collector, patience: Patience, if_missing: fn(&Hub)) {
    let flush = Flush { collector, until_ns: sys::now_ns(), gives_up: false };
    patience.wait(|| {
        let awaited = hub.round(true, Some(flush)).awaited;
        if awaited > 0 {
            if_missing(hub);
        }
        awaited
    });
    collector.publish_advice();
}

pub(super) fn events(collector: &Collector, patience: Patience) {
    patience.wait(collector.delivery.watch_backlog());
}

pub(super) fn finish(hub: &Hub, collector: &Collector) {
    if !collector.selection.is_finished.swap(true, Ordering::SeqCst) {
        records(hub, collector, Patience::USUAL);
        wind_up(hub, collector);
    }
}

/// HIP's thread-locals are gone by now, so it cannot be asked for work that it has not reported.
pub(super) fn finish_at_exit(hub: &Hub, collector: &Collector) {
    if !collector.selection.is_finished.swap(true, Ordering::SeqCst) {
        poll(hub, collector, Patience::WhileMoving(Duration::from_millis(250)), |_| ());
        wind_up(hub, collector);
    }
}

pub(super) fn wind_up(hub: &Hub, collector: &Collector) {
    hub.round(false, Some(Flush { collector, until_ns: u64::MAX, gives_up: true }));
    hub.remove(collector);
    events(collector, Patience::USUAL);
    collector.delivery.close();
    collector.write_reports(true);
}
