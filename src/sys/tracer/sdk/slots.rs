//! Remembers who wrote each packet of one HSA queue, until rocprofiler-sdk asks for its id.
//!
//! A thread reserves a slot, writes a packet to it and rings the queue's doorbell. The SDK then
//! asks for an id for every kernel that is ready, in the order of the slots, whoever wrote it. If
//! the hardware's queue is full, it asks later, on a thread of HSA's. So the asking thread tells
//! nothing. Instead the writer notes its launch at its own ring, and requests take those in order.
//!
//! While nothing is traced the queue is idle: it notes no slot and takes no lock.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::idle;
use crate::base::sync::lock;

/// HIP's queues have 16,384 slots, and only a thread that never rings leaves many reserved.
const MAX_RESERVED: usize = 1 << 17;
const MAX_LATE_THREADS: usize = 1024;

/// What a slot holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    /// False before the packet is written, and again once HSA or the SDK has taken it.
    pub(super) is_valid: bool,
    /// Has a meaning only once the packet has been written.
    pub(super) is_kernel: bool,
}

/// The thread that is calling, and the queue as it sees it.
pub(super) trait Caller {
    /// Differs between live threads.
    fn thread(&self) -> usize;

    fn packet(&self, index: u64) -> Packet;

    /// Notes a launch of this thread, and returns its id.
    fn launch(&self) -> u64;

    /// No record will come with this id.
    fn untraced(&self, id: u64);
}

pub(super) struct Slots {
    state: Mutex<State>,
    rung: Condvar,
    /// It and `followed_from` change only under the lock of `state`.
    is_idle: AtomicBool,
    /// Every slot from this index on is noted, and no earlier one. `u64::MAX` if there is none yet.
    followed_from: AtomicU64,
    /// How long a request waits for a thread that has written its packet but not yet rung.
    ring_timeout: Duration,
}

/// Both lists are in the order of the slots.
#[derive(Default)]
struct State {
    /// The index and thread of each slot whose thread has not rung yet.
    reserved: VecDeque<(u64, usize)>,
    /// The index and launch id of each kernel that the SDK has not asked about yet.
    kernels: VecDeque<(u64, u64)>,
    /// The index after the last slot that was noted.
    end: u64,
    /// Threads that lost a kernel to `ring_timeout`, and have not rung since.
    late_threads: Vec<usize>,
    is_request_waiting: bool,
}

impl Slots {
    pub(super) fn new(ring_timeout: Duration) -> Self {
        let (state, rung, is_idle, followed_from) = Default::default();
        Self { state, rung, is_idle, followed_from, ring_timeout }
    }

    /// `reserve` moves the write index, and returns the new slots. Returns whether the queue was idle.
    #[inline]
    pub(super) fn reserve(
        &self,
        thread: usize,
        is_tracing: bool,
        reserve: impl FnOnce() -> Range<u64>,
    ) -> bool {
        if !is_tracing && self.is_idle.load(SeqCst) {
            self.note_unless_idle(thread, reserve());
            return true;
        }
        let mut state = lock(&self.state);
        if self.is_idle.load(Relaxed) {
            self.is_idle.store(false, SeqCst);
            idle::forget_all();
        }
        let slots = reserve();
        if self.followed_from() == u64::MAX && !slots.is_empty() {
            self.followed_from.store(slots.start, Release);
        }
        self.note(&mut state, thread, slots);
        false
    }

    /// For slots that were reserved after the queue was found idle. Another thread may have begun to
    /// follow it meanwhile, from an earlier slot than these.
    #[inline]
    pub(super) fn note_unless_idle(&self, thread: usize, slots: Range<u64>) {
        if !self.is_idle.load(SeqCst) {
            self.note(&mut lock(&self.state), thread, slots);
        }
    }

    #[inline(always)]
    fn note(&self, State { reserved, end, .. }: &mut State, thread: usize, slots: Range<u64>) {
        if !slots.is_empty() {
            *end = slots.end;
        }
        let slots = slots.start.max(self.followed_from())..slots.end;
        for index in slots.take(MAX_RESERVED) {
            insert_in_order(reserved, (index, thread));
            if reserved.len() > MAX_RESERVED {
                reserved.pop_front();
            }
        }
    }

    #[inline]
    pub(super) fn followed_from(&self) -> u64 {
        self.followed_from.load(Acquire)
    }

    /// Call it while nothing is traced, and the SDK is not reading the queue.
    pub(super) fn idle_if_empty(&self) {
        let state = lock(&self.state);
        if state.reserved.is_empty() && state.kernels.is_empty() && state.late_threads.is_empty() {
            self.followed_from.store(u64::MAX, Release);
            self.is_idle.store(true, SeqCst);
        }
    }

    /// Notes the caller's kernels as launches, just before it rings the doorbell with `last`.
    ///
    /// Returns the index below which every packet is known to be written.
    #[inline(always)]
    pub(super) fn ring(&self, caller: &impl Caller, last: u64) -> u64 {
        if self.is_idle.load(Acquire) {
            return 0;
        }
        let mut state = lock(&self.state);
        let State { reserved, kernels, late_threads, .. } = &mut *state;
        let thread = caller.thread();
        // Each goes round once, so those that stay keep their order.
        for _ in 0..reserved.len() {
            let Some((index, owner)) = reserved.pop_front() else { break };
            // HIP 7 rings with the first index of a batch, not the last.
            if owner != thread || index > last && !caller.packet(index).is_valid {
                reserved.push_back((index, owner));
            } else if caller.packet(index).is_kernel {
                insert_in_order(kernels, (index, caller.launch()));
            }
        }
        if let Some(at) = late_threads.iter().position(|&late| late == thread) {
            late_threads.swap_remove(at);
            caller.untraced(caller.launch());
        }
        if state.is_request_waiting {
            self.rung.notify_all();
        }
        state.reserved.front().map_or(state.end, |&(index, _)| index)
    }

    /// The launch id of the next kernel, which the SDK is asking about. `None` if it is unknown.
    #[inline(always)]
    pub(super) fn take_next_kernel(&self, caller: &impl Caller) -> Option<u64> {
        let mut state = lock(&self.state);
        if state.reserved.is_empty() {
            return state.kernels.pop_front().map(|(_, id)| id);
        }
        self.take_among_reserved(state, caller)
    }

    #[cold]
    fn take_among_reserved(
        &self,
        mut state: MutexGuard<'_, State>,
        caller: &impl Caller,
    ) -> Option<u64> {
        let mut first_wait = None;
        loop {
            let next_kernel = state.kernels.front().map_or(u64::MAX, |&(index, _)| index);
            // The SDK has reached such a slot, so it is written.
            let Some(&(index, owner)) = state.reserved.front().filter(|slot| slot.0 < next_kernel)
            else {
                return state.kernels.pop_front().map(|(_, id)| id);
            };
            if !caller.packet(index).is_kernel {
                state.reserved.pop_front();
                continue;
            }
            if owner == caller.thread() {
                state.reserved.pop_front();
                return Some(caller.launch());
            }
            // The owner is a few instructions from its ring, and needs no lock that we hold.
            let waited = first_wait.get_or_insert_with(Instant::now).elapsed();
            let is_known_late = state.late_threads.contains(&owner);
            if is_known_late || waited >= self.ring_timeout {
                if !is_known_late && state.late_threads.len() < MAX_LATE_THREADS {
                    state.late_threads.push(owner);
                }
                state.reserved.pop_front();
                return None;
            }
            state.is_request_waiting = true;
            let woken = self.rung.wait_timeout(state, self.ring_timeout - waited);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
            state.is_request_waiting = false;
        }
    }

    /// The SDK has seen every packet below `end`, so a kernel that it did not ask about is untraced.
    #[inline(always)]
    pub(super) fn passed(&self, caller: &impl Caller, end: u64) {
        let mut state = lock(&self.state);
        while state.reserved.front().is_some_and(|&(index, _)| index < end) {
            state.reserved.pop_front();
        }
        while let Some(&(_, id)) = state.kernels.front().filter(|&&(index, _)| index < end) {
            state.kernels.pop_front();
            caller.untraced(id);
        }
    }
}

#[inline]
fn insert_in_order<T>(slots: &mut VecDeque<(u64, T)>, slot: (u64, T)) {
    if slots.back().is_none_or(|last| last.0 < slot.0) {
        slots.push_back(slot);
    } else {
        slots.insert(slots.partition_point(|other| other.0 < slot.0), slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOREVER: Duration = Duration::from_secs(600);

    /// Sees a queue of `K` (kernel), `B` (barrier) and `k` (a kernel that is taken or stale).
    /// Its launch ids are its number times 100, plus 1, 2 and so on.
    struct Thread {
        number: usize,
        packets: &'static str,
        launches: Mutex<u64>,
        untraced: Mutex<Vec<u64>>,
    }

    impl Caller for Thread {
        fn thread(&self) -> usize {
            self.number
        }

        fn packet(&self, index: u64) -> Packet {
            let letter = self.packets.as_bytes()[index as usize];
            Packet { is_valid: letter != b'k', is_kernel: letter != b'B' }
        }

        fn launch(&self) -> u64 {
            let mut launches = lock(&self.launches);
            *launches += 1;
            self.number as u64 * 100 + *launches
        }

        fn untraced(&self, id: u64) {
            lock(&self.untraced).push(id);
        }
    }

    /// A queue in which thread `owners[i]` has reserved slot `i`, and threads 0 to 2.
    fn queue(timeout: Duration, packets: &'static str, owners: &[usize]) -> (Slots, [Thread; 3]) {
        let slots = Slots::new(timeout);
        (0..).zip(owners).for_each(|(at, &owner)| _ = slots.reserve(owner, true, || at..at + 1));
        let (launches, untraced) = (Mutex::default, Mutex::default);
        let thread =
            |number| Thread { number, packets, launches: launches(), untraced: untraced() };
        (slots, [0, 1, 2].map(thread))
    }

    #[test]
    fn requests_get_the_writers_ids_in_the_order_of_the_slots() {
        let (slots, [hsa, one, two]) = queue(FOREVER, "KBKK", &[1, 1, 2, 1]);
        assert_eq!(slots.ring(&two, 2), 0);
        assert_eq!(slots.ring(&one, 3), 4);
        let ids = [(); 4].map(|()| slots.take_next_kernel(&hsa));
        assert_eq!(ids, [Some(101), Some(201), Some(102), None]);
    }

    #[test]
    fn a_request_waits_for_the_writer_of_a_kernel_but_not_of_a_barrier() {
        let (slots, [_, one, two]) = queue(FOREVER, "BkK", &[0, 1, 2]);
        slots.ring(&two, 2);
        std::thread::scope(|scope| {
            let ids = scope.spawn(|| [(); 2].map(|()| slots.take_next_kernel(&two)));
            while !lock(&slots.state).is_request_waiting {
                std::thread::yield_now();
            }
            slots.ring(&one, 1);
            assert_eq!(ids.join().unwrap(), [Some(101), Some(201)]);
        });
    }

    #[test]
    fn a_writer_that_rings_too_late_loses_only_its_own_kernels_and_is_told() {
        let (slots, [_, one, two]) = queue(Duration::from_millis(1), "KKK", &[1, 1, 2]);
        slots.ring(&two, 2);
        assert_eq!([(); 3].map(|()| slots.take_next_kernel(&two)), [None, None, Some(201)]);
        slots.ring(&one, 1);
        slots.ring(&one, 1);
        assert_eq!(*lock(&one.untraced), [101]);
    }

    #[test]
    fn a_ring_takes_in_a_whole_batch_but_no_slot_that_is_still_to_be_written() {
        let (slots, [_, one, _]) = queue(FOREVER, "KKk", &[1, 1, 1]);
        assert_eq!((slots.ring(&one, 0), *lock(&one.launches)), (2, 2));
        let ids = [(); 3].map(|()| slots.take_next_kernel(&one));
        assert_eq!(ids, [Some(101), Some(102), Some(103)]);
    }

    #[test]
    fn a_kernel_that_the_sdk_skips_is_untraced_and_shifts_no_id() {
        let (slots, [hsa, one, _]) = queue(FOREVER, "KK", &[1, 1]);
        slots.ring(&one, 1);
        slots.passed(&hsa, 1);
        assert_eq!(slots.take_next_kernel(&hsa), Some(102));
        assert_eq!(*lock(&hsa.untraced), [101]);
    }

    #[test]
    fn an_idle_queue_notes_nothing_until_a_traced_launch_and_everything_after_it() {
        let (slots, [hsa, one, two]) = queue(FOREVER, "KKKKK", &[1]);
        slots.idle_if_empty();
        slots.ring(&one, 0);
        assert_eq!(slots.take_next_kernel(&hsa), Some(101));
        slots.idle_if_empty();
        assert!(slots.reserve(1, false, || 1..2));
        slots.ring(&one, 1);
        assert_eq!((slots.followed_from(), *lock(&one.launches)), (u64::MAX, 1));
        // Thread 1 finds the queue idle. Thread 2 then takes the slots on both sides of its own.
        slots.reserve(1, false, || {
            slots.reserve(2, true, || 2..3);
            slots.reserve(2, true, || 4..5);
            3..4
        });
        slots.ring(&two, 4);
        slots.ring(&one, 3);
        let ids = [(); 4].map(|()| slots.take_next_kernel(&hsa));
        assert_eq!((slots.followed_from(), ids), (2, [Some(201), Some(102), Some(202), None]));
    }

    #[test]
    fn reservations_are_bounded() {
        let slots = Slots::new(FOREVER);
        (0..3).for_each(|n| _ = slots.reserve(1, true, || n << 40..(n + 1) << 40));
        assert_eq!(lock(&slots.state).reserved.len(), MAX_RESERVED);
    }
}
