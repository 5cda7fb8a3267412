//! Ties each record to its launch, and adds it to totals and to the events that are due.

use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard, Weak};

use tracing::level_filters::LevelFilter;
use tracing::span::Id;

use super::books::Books;
use super::collector::Collector;
use super::delivery::Op;
use super::entered::Owner;
use super::inbox::{Inbox, MissedEntries, Note};
use super::path::{Path, Thread};
use super::record::{Expect, Record};
use super::report::Launch;
use super::scope::{self, Scope};
use super::tally::Work;
use super::waiting::{Flush, Pending, Review, Waiting};
use crate::base::sync::lock;
use crate::sys;

/// Reviews walk all pending launches, so they are spaced out.
const REVIEW_EVERY_NS: u64 = 20_000_000;

#[derive(Default)]
pub(super) struct Joiner {
    waiting: Waiting,
    notes: Vec<Note>,
    records: Vec<Record>,
    work: Work,
    outer_work: Work,
    ops: Vec<Op>,
    reviewed_ns: u64,
    /// No record of a pending or later launch starts before this.
    watermark_ns: u64,
}

impl Joiner {
    /// Takes in all that has arrived. Returns whether anything had.
    pub(super) fn take_in(&mut self, inbox: &Inbox, collectors: &[Arc<Collector>]) -> bool {
        inbox.take_records(&mut self.records);
        inbox.take_notes(&mut self.notes);
        let now_ns = sys::now_ns();
        let has_news = !self.records.is_empty() || !self.notes.is_empty();
        let lost = inbox.lost.swap(0, Ordering::Relaxed);
        let mut desk = Desk {
            collectors,
            open: None,
            run: None,
            ended_runs: Vec::new(),
            work: &mut self.work,
            outer_work: &mut self.outer_work,
            ops: &mut self.ops,
            wants_ops: LevelFilter::current() >= LevelFilter::DEBUG,
            watermark_ns: self.watermark_ns,
        };
        for collector in collectors {
            let MissedEntries { all, with_launches } = &collector.missed_entries;
            let [all, with_launches] = [all, with_launches].map(|it| it.swap(0, Ordering::Relaxed));
            if lost + all + with_launches > 0 {
                desk.with_books(collector, |books| {
                    books.count(now_ns, |stats| stats.lost += lost);
                    books.ledger.miss_entries(all, with_launches);
                });
            }
        }
        self.notes.drain(..).for_each(|note| desk.note(&mut self.waiting, note));
        self.records.drain(..).for_each(|record| desk.record(&mut self.waiting, record, now_ns));
        desk.settle();
        has_news
    }

    /// Call it after [`Self::take_in`], with a time from before it. `None` if it was not due.
    pub(super) fn review(
        &mut self,
        collectors: &[Arc<Collector>],
        now_ns: u64,
        flush: Option<Flush<'_>>,
    ) -> Option<Review> {
        let is_due = now_ns.saturating_sub(self.reviewed_ns) >= REVIEW_EVERY_NS;
        if !is_due && flush.is_none() && !self.waiting.is_overfull() && self.has_pending() {
            return None;
        }
        let review = self.waiting.review(now_ns, flush);
        (self.reviewed_ns, self.watermark_ns) = (now_ns, review.oldest_ns.unwrap_or(now_ns));
        for collector in collectors {
            lock(&collector.books).ledger.settle(self.watermark_ns);
        }
        if let Some(flush) = flush.filter(|flush| flush.gives_up) {
            self.waiting.forget(flush.collector);
        }
        Some(review)
    }

    /// How long the oldest wanted launch had waited at the last review.
    pub(super) fn longest_wait(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.reviewed_ns.saturating_sub(self.watermark_ns))
    }

    fn has_pending(&self) -> bool {
        !self.waiting.pending.is_empty()
    }
}

/// One round of joining. Neighbouring records mostly share a collector and a scope, so it keeps the
/// one's books locked and adds up the other's work until they change.
struct Desk<'a> {
    collectors: &'a [Arc<Collector>],
    open: Option<(&'a Collector, MutexGuard<'a, Books>)>,
    /// The scope that `work` is for.
    run: Option<Arc<Scope>>,
    /// Dropping a scope releases its span, which must come after its events.
    ended_runs: Vec<Arc<Scope>>,
    work: &'a mut Work,
    /// For the spans around the last of `ended_runs`, which its neighbours mostly share.
    outer_work: &'a mut Work,
    /// For the open collector.
    ops: &'a mut Vec<Op>,
    wants_ops: bool,
    watermark_ns: u64,
}

/// What is known of a record's launch.
struct Origin<'a> {
    parent: Option<Id>,
    path: Option<&'a Arc<Path>>,
    thread: &'a Arc<Thread>,
    at_ns: u64,
}

impl Desk<'_> {
    /// `None` if the collector has finished.
    #[inline]
    fn with_books<R>(
        &mut self,
        collector: &Collector,
        body: impl FnOnce(&mut Books) -> R,
    ) -> Option<R> {
        if !self.open.as_ref().is_some_and(|(open, _)| std::ptr::eq(*open, collector)) {
            self.close_books();
            let listed =
                self.collectors.iter().find(|listed| std::ptr::eq(&***listed, collector))?;
            self.open = Some((listed, lock(&listed.books)));
        }
        self.open.as_mut().map(|(_, books)| body(books))
    }

    fn close_books(&mut self) {
        if let Some((collector, books)) = self.open.take() {
            drop(books);
            collector.delivery.send_ops(self.ops);
        }
    }

    fn end_run(&mut self) {
        let Some(scope) = self.run.take() else { return };
        let parent_of = |scope: &Arc<Scope>| scope.parent.as_ref().map(Arc::as_ptr);
        if self.ended_runs.last().map(parent_of) != Some(parent_of(&scope)) {
            self.move_outer_work();
        }
        self.outer_work.add_all(self.work);
        self.work.move_to(scope.tallies().take(1), self.watermark_ns);
        self.ended_runs.push(scope);
    }

    fn move_outer_work(&mut self) {
        if let Some(scope) = self.ended_runs.last() {
            self.outer_work.move_to(scope.tallies().skip(1), self.watermark_ns);
        }
    }

    fn settle(mut self) {
        self.end_run();
        self.move_outer_work();
        self.close_books();
        scope::drop_all(self.ended_runs);
    }

    #[inline]
    fn note(&mut self, waiting: &mut Waiting, note: Note) {
        match note {
            Note::Launched(id, mut launch) => {
                let is_counted = launch.expect != Expect::Maybe;
                let count = |books: &mut Books| {
                    books.count(launch.at_ns, |stats| {
                        stats.launches += u64::from(is_counted);
                        stats.unanswered += u64::from(is_counted);
                        stats.pending += u64::from(is_counted);
                    });
                };
                if launch.owner.collector().and_then(|it| self.with_books(it, count)).is_none() {
                    launch.owner = Owner::Nobody;
                }
                let quiet_since_ns = launch.at_ns;
                waiting
                    .pending
                    .insert(id, Pending { launch, has_record: false, is_counted, quiet_since_ns });
            }
            Note::Entry(entry, thread) => {
                self.with_books(&entry.collector, |books| {
                    books.ledger.entry(
                        &entry.path,
                        &thread,
                        entry.start_ns,
                        entry.end_ns,
                        entry.has_launched,
                    );
                });
            }
        }
    }

    #[inline]
    fn record(&mut self, waiting: &mut Waiting, record: Record, now_ns: u64) {
        let Entry::Occupied(mut slot) = waiting.pending.entry(record.launch) else {
            return self.record_not_pending(waiting, record);
        };
        let pending = slot.get_mut();
        pending.quiet_since_ns = now_ns;
        let is_wanted = pending
            .launch
            .owner
            .collector()
            .is_some_and(|it| it.selection.kinds.contains(record.kind));
        self.answer(pending, is_wanted);
        let launch = &pending.launch;
        let scope = launch.owner.scope();
        if scope.map(Arc::as_ptr) != self.run.as_ref().map(Arc::as_ptr) {
            self.end_run();
            self.run = scope.cloned();
        }
        if let Some(collector) = launch.owner.collector().filter(|_| is_wanted) {
            if scope.is_some() && record.has_good_times() {
                self.work.add(&record);
            }
            let origin = Origin {
                parent: scope.and_then(|scope| scope.held_id()),
                path: scope.map(|scope| &scope.path),
                thread: &launch.thread,
                at_ns: launch.at_ns,
            };
            self.book(collector, record, Some(origin));
        }
        if launch.expect == Expect::One {
            slot.remove();
        }
    }

    /// Counts a launch as answered. It stays among the launches only if it brought wanted work.
    #[inline]
    fn answer(&mut self, pending: &mut Pending, is_wanted: bool) {
        let answered = u64::from(pending.is_unanswered());
        let was_counted = pending.is_counted;
        pending.is_counted = is_wanted || pending.has_record && was_counted;
        pending.has_record = true;
        let Some(collector) = pending.launch.owner.collector() else { return };
        self.with_books(collector, |books| {
            books.count(pending.launch.at_ns, |stats| {
                stats.unanswered = stats.unanswered.saturating_sub(answered);
                stats.pending = stats.pending.saturating_sub(answered);
                stats.launches = (stats.launches + u64::from(pending.is_counted))
                    .saturating_sub(was_counted.into());
            });
        });
    }

    #[cold]
    fn record_not_pending(&mut self, waiting: &mut Waiting, record: Record) {
        let Some(released) = waiting.released.get_mut(&record.launch) else {
            for collector in self.collectors {
                if collector.selection.kinds.contains(record.kind)
                    && collector.selection.collects(None)
                {
                    self.book(collector, record.clone(), None);
                }
            }
            return;
        };
        let Some(collector) = &released.collector else { return };
        let is_wanted = collector.selection.kinds.contains(record.kind);
        let answered = std::mem::take(&mut released.is_unanswered);
        let was_counted = released.is_counted;
        released.is_counted = is_wanted || was_counted && !answered;
        self.with_books(collector, |books| {
            books.count(released.at_ns, |stats| {
                stats.unanswered = stats.unanswered.saturating_sub(answered.into());
                stats.launches = (stats.launches + u64::from(released.is_counted))
                    .saturating_sub(was_counted.into());
            });
        });
        // Spans that are still open for other reasons get it in their totals.
        let mut work = Work::default();
        work.sums.unanswered = -i64::from(answered);
        if is_wanted && record.has_good_times() {
            work.add(&record);
        }
        work.move_to(released.tallies.iter().filter_map(Weak::upgrade), 0);
        if is_wanted {
            let (path, thread, at_ns) = (released.path.as_ref(), &released.thread, released.at_ns);
            self.book(collector, record, Some(Origin { parent: None, path, thread, at_ns }));
        }
    }

    #[inline]
    fn book(&mut self, collector: &Collector, record: Record, origin: Option<Origin<'_>>) {
        if !record.has_good_times() {
            let at_ns = origin.map_or(u64::MAX, |origin| origin.at_ns);
            self.with_books(collector, |books| books.count(at_ns, |stats| stats.bad_times += 1));
            return;
        }
        let launch = origin.as_ref().map(|&Origin { path, thread, at_ns, .. }| {
            (Launch { path: path.map(|path| &**path), thread, at_ns }, thread)
        });
        if self.with_books(collector, |books| books.add(&record, launch)).is_some()
            && self.wants_ops
        {
            let (parent, path) = origin.map_or((None, None), |it| (it.parent, it.path.cloned()));
            self.ops.push(Op { record, parent, path });
        }
    }
}
