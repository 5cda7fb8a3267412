//! Stands in front of the HSA calls that fill a queue, to tie each kernel to the thread that wrote
//! its packet. [`Slots`] says why and how.
//!
//! The SDK reads packets as a handler of HSA's intercept queue, where ours runs just before it. From
//! 1.3.2 it can read them inside the doorbell call instead, which ours encloses.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::client::{Client, UNWANTED_ID};
use super::hip_hooks::current_stream;
use super::idle::{self, Epoch};
use super::queues::{Found, HsaQueue, Queue, Queues};
use super::slots::{Caller, Packet, Slots};
use super::table::{Originals, Table};
use crate::base::sync::fork_generation;
use crate::sys::contain;

/// Far longer than a loaded machine keeps a thread from running.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(2);

// Positions in HSA's core table, and then in its table of AMD's extensions.
const QUEUE_DESTROY: usize = 9;
const LOAD_WRITE_INDEX: usize = 14;
const ASYNC_FUNCTION: usize = 8;
const INTERCEPT_REGISTER: usize = 38;
const BATCH_COPY: usize = 78;

static CORE: Originals<104> = Originals::new();
static EXTENSIONS: Originals<79> = Originals::new();
static HOOKS: OnceLock<Hooks> = OnceLock::new();

thread_local! {
    static THREAD: ThreadState =
        const { ThreadState { queue: Cell::new(None), unfollowed: Cell::new(0), has_copy_id: Cell::new(false) } };
}

struct ThreadState {
    /// The queue whose packets the SDK is reading on this thread.
    queue: Cell<Option<*const Queue>>,
    /// How many of the kernels that it reads next were launched while the queue was idle.
    unfollowed: Cell<u64>,
    /// Set whenever the SDK asks for a copy's id.
    has_copy_id: Cell<bool>,
}

struct Hooks {
    client: &'static dyn Client,
    fork_generation: u32,
    queues: Queues,
    /// How many threads may be in one of the SDK's handlers.
    threads_in_sdk: AtomicU32,
}

type Writer = unsafe extern "C" fn(*const c_void, u64);
type Interceptor = unsafe extern "C" fn(*const c_void, u64, u64, usize, Writer);

/// # Safety
/// `root` must be HSA's root table.
pub(super) unsafe fn install(root: *mut c_void, client: &'static dyn Client) {
    HOOKS.get_or_init(|| Hooks {
        client,
        fork_generation: fork_generation(),
        queues: Queues::default(),
        threads_in_sdk: AtomicU32::new(0),
    });
    // HSA can be started again with its queues never destroyed.
    idle::forget_all();
    // SAFETY: the root's first pointers are those two tables, and each hook has the type of the
    // functions at its positions, which differ only in memory order.
    unsafe {
        let table = |at| Table::of_hsa(root).pointer(at).map(|table| Table::of_hsa(table));
        let (Some(core), Some(extensions)) = (table(0), table(1)) else { return };
        macro_rules! hook {
            ($hook:ident at $($at:literal),+) => { $(CORE.replace(core, $at, $hook::<$at> as _);)+ };
        }
        EXTENSIONS.note(extensions, ASYNC_FUNCTION);
        EXTENSIONS.note(extensions, INTERCEPT_REGISTER);
        EXTENSIONS.replace(extensions, BATCH_COPY, batch_copy as _);
        CORE.note(core, LOAD_WRITE_INDEX);
        CORE.replace(core, QUEUE_DESTROY, destroy_queue as _);
        hook!(store_signal at 41, 42, 102, 103);
        hook!(store_write_index at 15, 16);
        hook!(compare_and_swap_write_index at 17, 18, 19, 20);
        hook!(add_write_index at 21, 22, 23, 24);
    }
}

/// Answers the SDK's request for the id of a kernel or copy. 0 if its launch is unknown.
#[inline(always)]
pub(super) fn requested_id(client: &dyn Client, is_copy: bool) -> u64 {
    THREAD.with(|thread| {
        thread.has_copy_id.set(thread.has_copy_id.get() || is_copy);
        if !is_copy && thread.unfollowed.replace(thread.unfollowed.get().saturating_sub(1)) > 0 {
            return UNWANTED_ID;
        }
        // SAFETY: the pointer is set only inside `while_sdk_reads`, which borrows the queue.
        match thread.queue.get().filter(|_| !is_copy).map(|queue| unsafe { &*queue }) {
            Some(queue) => queue.slots.take_next_kernel(queue).unwrap_or(0),
            // A copy engine's work has no packet, and is asked about by the thread that starts it.
            None => client.launching(is_copy, current_stream()),
        }
    })
}

/// Waits a little for the threads on which the SDK is beginning or ending a record.
///
/// Its exit handler does not wait for those, and from ROCm 7.13 aborts if it meets one.
pub(super) fn wait_for_sdk_handlers() {
    extern "C" fn leave(hooks: &Hooks) {
        hooks.threads_in_sdk.fetch_sub(1, Ordering::Release);
    }
    type RunLater = Option<unsafe extern "C" fn(extern "C" fn(&Hooks), &'static Hooks) -> c_int>;
    let Some(hooks) = hooks() else { return };
    // HSA's thread ends records, and runs this function after those that it has in hand.
    hooks.threads_in_sdk.fetch_add(1, Ordering::SeqCst);
    // SAFETY: that is the function's type, and it fails if HSA has been shut down.
    if unsafe {
        EXTENSIONS.get::<RunLater>(ASYNC_FUNCTION).is_none_or(|run| run(leave, hooks) != 0)
    } {
        leave(hooks);
    }
    let deadline = Instant::now() + SCHEDULING_TIMEOUT;
    while hooks.threads_in_sdk.load(Ordering::SeqCst) != 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// `None` in a forked child, which may have inherited a held lock.
#[inline]
fn hooks() -> Option<&'static Hooks> {
    HOOKS.get().filter(|hooks| hooks.fork_generation == fork_generation())
}

impl Hooks {
    /// A queue becomes known at its first reservation, and so before its first packet.
    #[inline]
    fn find_or_add(&self, hsa: &HsaQueue) -> Found {
        type Register = Option<unsafe extern "C" fn(&HsaQueue, Interceptor, usize) -> c_int>;
        self.queues.find_or_add(hsa, |address| {
            // SAFETY: that is the function's type. It refuses any queue but an intercept queue.
            let is_intercept_queue = unsafe {
                let register = EXTENSIONS.get::<Register>(INTERCEPT_REGISTER);
                register.is_some_and(|register| register(hsa, on_packets, address as usize) == 0)
            };
            let slots = Slots::new(SCHEDULING_TIMEOUT);
            Queue { address, hsa: *hsa, client: self.client, slots, is_intercept_queue }
        })
    }
}

/// The SDK's first `unfollowed` requests are for kernels that the queue's slots do not have.
#[inline]
fn while_sdk_reads(queue: Option<&Queue>, unfollowed: u64, read: impl FnOnce()) {
    THREAD.with(|thread| {
        let queue = queue.map(std::ptr::from_ref);
        let outer = (thread.queue.replace(queue), thread.unfollowed.replace(unfollowed));
        read();
        thread.queue.set(outer.0);
        thread.unfollowed.set(outer.1);
    });
}

impl Caller for Queue {
    fn thread(&self) -> usize {
        THREAD.with(|thread| std::ptr::from_ref(thread).addr())
    }

    fn packet(&self, index: u64) -> Packet {
        const PACKET_BYTES: usize = 64;
        let slot = (index & u64::from(self.hsa.size - 1)) as usize;
        let address = self.hsa.packets + slot * PACKET_BYTES;
        // SAFETY: the slot is in the ring, which lives while the program uses the queue.
        let start = unsafe { &*std::ptr::with_exposed_provenance::<AtomicU64>(address) };
        packet_starting_with(start.load(Ordering::Acquire).to_le_bytes())
    }

    fn launch(&self) -> u64 {
        contain(|| self.client.launching(false, current_stream())).unwrap_or(0)
    }

    fn untraced(&self, id: u64) {
        contain(|| self.client.untraced(id));
    }
}

fn packet_starting_with([kind, _, vendor_format, _, width @ .., _, _]: [u8; 8]) -> Packet {
    const VENDOR_SPECIFIC: u8 = 0;
    const INVALID: u8 = 1;
    const KERNEL_DISPATCH: u8 = 2;
    const EXTENDED_DISPATCH: u8 = 3;
    let is_kernel = match kind {
        // Taking a packet clears only its header. A kernel's workgroup width is never 0, and a
        // barrier must have 0 in that place.
        INVALID => width != [0, 0],
        VENDOR_SPECIFIC => vendor_format == EXTENDED_DISPATCH,
        kind => kind == KERNEL_DISPATCH,
    };
    Packet { is_valid: kind != INVALID, is_kernel }
}

/// Runs `advance` once. It returns the slots that it reserved.
#[inline]
fn reserve(queue: Option<&HsaQueue>, advance: impl FnOnce() -> Range<u64>) {
    const RUNS_KERNELS: u32 = 1;
    let queue = queue.filter(|queue| queue.features & RUNS_KERNELS != 0 && queue.size != 0);
    let Some(queue) = hooks().zip(queue).map(|(hooks, queue)| hooks.find_or_add(queue)) else {
        advance();
        return;
    };
    let epoch = Epoch::now();
    if queue.slots.reserve(queue.thread(), epoch.is_tracing(), advance) {
        idle::remember(queue.address, queue.hsa.doorbell, epoch);
    }
}

type AddWriteIndex = unsafe extern "C" fn(Option<&HsaQueue>, u64) -> u64;

unsafe extern "C" fn add_write_index<const AT: usize>(queue: Option<&HsaQueue>, count: u64) -> u64 {
    let address = queue.map_or(0, |queue| std::ptr::from_ref(queue).addr() as u64);
    // SAFETY: the arguments are the program's own, for this function.
    let add = move || unsafe { CORE.get::<AddWriteIndex>(AT)(queue, count) };
    let Some(epoch) = idle::recall(address) else { return add_to_any_queue(queue, count, add) };
    let first = add();
    if Epoch::now() != epoch {
        note_unless_idle(address, first..first.saturating_add(count));
    }
    first
}

#[inline(never)]
fn add_to_any_queue(queue: Option<&HsaQueue>, count: u64, add: impl FnOnce() -> u64) -> u64 {
    let mut first = 0;
    reserve(queue, || {
        first = add();
        first..first.saturating_add(count)
    });
    first
}

#[cold]
fn note_unless_idle(address: u64, slots: Range<u64>) {
    if let Some(queue) = hooks().and_then(|hooks| hooks.queues.find(address)) {
        queue.slots.note_unless_idle(queue.thread(), slots);
    }
}

unsafe extern "C" fn compare_and_swap_write_index<const AT: usize>(
    queue: Option<&HsaQueue>,
    expected: u64,
    new: u64,
) -> u64 {
    type Original = unsafe extern "C" fn(Option<&HsaQueue>, u64, u64) -> u64;
    let mut found = 0;
    reserve(queue, || {
        // SAFETY: the arguments are the program's own, for this function.
        found = unsafe { CORE.get::<Original>(AT)(queue, expected, new) };
        if found == expected { found..new } else { 0..0 }
    });
    found
}

unsafe extern "C" fn store_write_index<const AT: usize>(queue: Option<&HsaQueue>, new: u64) {
    type Original = unsafe extern "C" fn(Option<&HsaQueue>, u64);
    type Load = Option<unsafe extern "C" fn(Option<&HsaQueue>) -> u64>;
    // SAFETY: those are the functions' types, and the arguments are the program's own.
    reserve(queue, || unsafe {
        let old = CORE.get::<Load>(LOAD_WRITE_INDEX).map_or(new, |load| load(queue));
        CORE.get::<Original>(AT)(queue, new);
        old..new
    });
}

/// A doorbell is rung by storing to it as to any other signal.
unsafe extern "C" fn store_signal<const AT: usize>(signal: u64, value: u64) {
    type Original = unsafe extern "C" fn(u64, u64);
    // SAFETY: the arguments are the program's own, for this function.
    let store = |signal, value| unsafe { CORE.get::<Original>(AT)(signal, value) };
    if idle::recall(signal).is_some() { store(signal, value) } else { ring(signal, value, store) }
}

#[inline(never)]
fn ring(signal: u64, value: u64, store: impl FnOnce(u64, u64)) {
    let store = || store(signal, value);
    let Some(queue) = hooks().and_then(|hooks| hooks.queues.find(signal)) else { return store() };
    let queue: &Queue = &queue;
    let written_end = queue.slots.ring(queue, value);
    if queue.is_intercept_queue {
        store();
    } else {
        while_sdk_reads(Some(queue), 0, store);
        queue.slots.passed(queue, written_end);
    }
}

/// An intercept queue calls it under its lock, on any thread. `write` leads to the SDK.
unsafe extern "C" fn on_packets(
    packets: *const c_void,
    count: u64,
    first_index: u64,
    address: usize,
    write: Writer,
) {
    // SAFETY: HSA gave all three for this.
    let write = move || unsafe { write(packets, count) };
    if idle::recall(address as u64).is_some() {
        while_sdk_reads(None, count, write);
    } else {
        pass_packets(address as u64, first_index, count, write);
    }
}

#[inline(never)]
fn pass_packets(address: u64, first_index: u64, count: u64, write: impl FnOnce()) {
    let Some(hooks) = hooks() else { return write() };
    let Some(queue) = hooks.queues.find(address) else { return write() };
    let (queue, end): (&Queue, _) = (&queue, first_index.saturating_add(count));
    let followed_from = queue.slots.followed_from();
    let is_followed = followed_from < end;
    if !is_followed && !idle::is_tracing() {
        return while_sdk_reads(None, count, write);
    }
    let kernels_before = || (first_index..followed_from).filter(|&it| queue.packet(it).is_kernel);
    let unfollowed = if is_followed { kernels_before().count() as u64 } else { count };
    hooks.threads_in_sdk.fetch_add(1, Ordering::SeqCst);
    while_sdk_reads(Some(queue), unfollowed, write);
    hooks.threads_in_sdk.fetch_sub(1, Ordering::Release);
    if is_followed {
        queue.slots.passed(queue, end);
        if !idle::is_tracing() {
            queue.slots.idle_if_empty();
        }
    }
}

unsafe extern "C" fn destroy_queue(address: usize) -> c_int {
    let known = hooks().and_then(|hooks| Some((hooks, hooks.queues.find(address as u64)?)));
    idle::forget_all();
    // SAFETY: the argument is the program's own, for this function.
    let status =
        unsafe { CORE.get::<unsafe extern "C" fn(usize) -> c_int>(QUEUE_DESTROY)(address) };
    if let Some((hooks, queue)) = known.filter(|_| status == 0) {
        hooks.queues.remove(&queue);
        queue.slots.passed(&**queue, u64::MAX);
    }
    status
}

/// SDKs before 1.4.2 do not see a batch of copies, which must not leave its span looking whole.
unsafe extern "C" fn batch_copy(copies: usize, count: u32, waits: u32, signals: usize) -> c_int {
    type Original = unsafe extern "C" fn(usize, u32, u32, usize) -> c_int;
    THREAD.with(|thread| thread.has_copy_id.set(false));
    // SAFETY: the arguments are the program's own, for this function.
    let status = unsafe { EXTENSIONS.get::<Original>(BATCH_COPY)(copies, count, waits, signals) };
    let is_unseen = status == 0 && count != 0 && !THREAD.with(|thread| thread.has_copy_id.get());
    if let Some(Hooks { client, .. }) = hooks().filter(|_| is_unseen) {
        contain(|| client.untraced(client.launching(true, current_stream())));
    }
    status
}

#[cfg(test)]
mod tests;
