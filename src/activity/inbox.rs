//! Where launching threads and AMD's threads leave what they saw, for the joiner to pick up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use thread_local::ThreadLocal;

use super::collector::Collector;
use super::entered::{self, Owner};
use super::path::{Path, Thread};
use super::record::{Expect, Kinds, Record, Sink};
use crate::base::sync::{fork_generation, lock};
use crate::sys;

/// Per buffer. Only a joiner that has been starved for a second or so lets one fill.
const MAX_WAITING: usize = 1 << 18;
/// A tight loop makes spans faster than a timeline takes them, and must leave room for launches.
const MAX_FOR_TIMELINE: usize = MAX_WAITING / 2;

pub(super) struct Launched {
    pub(super) at_ns: u64,
    pub(super) owner: Owner,
    pub(super) thread: Arc<Thread>,
    pub(super) expect: Expect,
}

pub(super) struct Entry {
    pub(super) collector: Arc<Collector>,
    pub(super) path: Arc<Path>,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) has_launched: bool,
}

pub(super) enum Note {
    Launched(u64, Launched),
    Entry(Entry, Arc<Thread>),
}

/// One layer's span entries that found no room, until the joiner books them.
#[derive(Default)]
pub(super) struct MissedEntries {
    pub(super) all: AtomicU64,
    pub(super) with_launches: AtomicU64,
}

impl Note {
    #[cold]
    fn count_as_missed(self) {
        match self {
            // Its record will be unattributed, so the totals of its spans lack it.
            Self::Launched(_, launch) => {
                launch.owner.scope().into_iter().for_each(|scope| scope.count_unanswered());
            }
            Self::Entry(entry, _) => {
                let missed = &entry.collector.missed_entries;
                missed.all.fetch_add(1, Ordering::Relaxed);
                missed.with_launches.fetch_add(entry.has_launched.into(), Ordering::Relaxed);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    born: u32,
    notes: ThreadLocal<Mutex<Vec<Note>>>,
    /// For launches outside spans. They may come from a thread's teardown, where `ThreadLocal` panics.
    shared_notes: Mutex<Vec<Note>>,
    records: Mutex<Vec<Record>>,
    pub(super) lost: AtomicU64,
    pub(super) joiner: OnceLock<std::thread::Thread>,
    pub(super) is_joiner_asleep: AtomicBool,
}

thread_local! {
    static THREAD: Arc<Thread> = this_thread();
}

fn this_thread() -> Arc<Thread> {
    Arc::new(Thread { id: sys::thread_id(), name: sys::thread_name().into() })
}

pub(super) fn thread() -> Arc<Thread> {
    THREAD.try_with(Arc::clone).unwrap_or_else(|_| this_thread())
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { born: fork_generation(), ..Self::default() }
    }

    pub(super) fn is_forked(&self) -> bool {
        self.born != fork_generation()
    }

    pub(super) fn entry(&self, entry: Entry) {
        if !self.is_forked() {
            let room = if entry.has_launched { MAX_WAITING } else { MAX_FOR_TIMELINE };
            self.post(Note::Entry(entry, thread()), true, room);
        }
    }

    #[inline]
    fn post(&self, note: Note, is_in_span: bool, room: usize) {
        let buffer = if is_in_span { self.notes.get_or_default() } else { &self.shared_notes };
        let mut notes = lock(buffer);
        if notes.len() >= room {
            drop(notes);
            return note.count_as_missed();
        }
        notes.push(note);
        drop(notes);
        self.wake_joiner();
    }

    #[inline]
    pub(super) fn wake_joiner(&self) {
        if self.is_joiner_asleep.load(Ordering::SeqCst)
            && self.is_joiner_asleep.swap(false, Ordering::SeqCst)
        {
            self.joiner.get().into_iter().for_each(std::thread::Thread::unpark);
        }
    }

    /// Swaps the waiting records for the empty `records`. Do this before taking the notes: then the
    /// note of each record's launch is sure to be among them.
    pub(super) fn take_records(&self, records: &mut Vec<Record>) {
        std::mem::swap(records, &mut lock(&self.records));
    }

    pub(super) fn take_notes(&self, notes: &mut Vec<Note>) {
        for buffer in self.notes.iter().chain([&self.shared_notes]) {
            let mut buffer = lock(buffer);
            if notes.is_empty() {
                std::mem::swap(notes, &mut buffer);
            } else {
                notes.append(&mut buffer);
            }
        }
    }
}

impl Sink for Inbox {
    fn launched(&self, id: u64, kinds: Kinds, expect: Expect) {
        if self.is_forked() {
            return super::source::detach_in_child();
        }
        let at_ns = sys::now_ns();
        let thread = thread();
        let is_wanted = |collector: &Collector| {
            collector.selection.kinds.overlaps(kinds) && collector.selection.may_collect()
        };
        let mut owner = entered::owner(&thread.name, is_wanted);
        let is_chosen = owner.scope().and_then(|scope| scope.is_chosen);
        if owner.collector().is_some_and(|it| {
            it.selection.kinds.overlaps(kinds) && it.selection.collects(is_chosen)
        }) {
            owner.scope().into_iter().for_each(|scope| scope.note_launch());
        } else {
            owner = Owner::Nobody;
        }
        let is_in_span = owner.scope().is_some();
        let note = Note::Launched(id, Launched { at_ns, owner, thread, expect });
        self.post(note, is_in_span, MAX_WAITING);
    }

    fn finished(&self, records: &mut Vec<Record>) {
        if !self.is_forked() && !records.is_empty() {
            let mut waiting = lock(&self.records);
            let taken = records.len().min(MAX_WAITING.saturating_sub(waiting.len()));
            self.lost((records.len() - taken) as u64);
            records.truncate(taken);
            waiting.append(records);
            drop(waiting);
            self.wake_joiner();
        }
        records.clear();
    }

    fn lost(&self, count: u64) {
        self.lost.fetch_add(count, Ordering::Relaxed);
    }
}
