//! The hooks over a made-up HSA, for calls that HIP 6.3 never makes and for orders that only a race gives.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::*;
use crate::base::sync::lock;
use crate::sys::tracer::sdk::records::{RegisterCounts, Traced};

#[test]
fn kernels_are_told_from_barriers_before_and_after_they_are_taken() {
    let kernels = [[2, 0x15, 3, 0, 0, 1, 1, 0], [0, 0x15, 3, 1, 64, 0, 1, 0]];
    let barriers = [[3, 0x15, 0, 0, 0, 0, 0, 0], [0, 0x15, 2, 0, 0, 0, 0, 0]];
    for (packets, is_kernel) in [(kernels, true), (barriers, false)] {
        for mut bytes in packets {
            let written = packet_starting_with(bytes);
            bytes[..2].copy_from_slice(&[1, 0]);
            let taken = packet_starting_with(bytes);
            assert_eq!([written.is_valid, taken.is_valid], [true, false]);
            assert_eq!([written.is_kernel, taken.is_kernel], [is_kernel; 2]);
        }
    }
}

/// Notes each call. A launch's id is its place in the log, from 1.
struct Log(Mutex<Vec<String>>);

static LOG: Log = Log(Mutex::new(Vec::new()));

impl Client for Log {
    fn found_gpu(&self, _: u64, _: u32, _: &[u8]) {}
    fn loaded_code(&self, _: u64, _: &[u8]) {}
    fn unloaded_code(&self, _: u64) {}
    fn loaded_kernel(&self, _: u64, _: u64, _: &[u8], _: RegisterCounts) {}
    fn unloaded_kernel(&self, _: u64) {}
    fn finished(&self, _: Option<Traced>) {}

    fn launching(&self, is_copy: bool, _: Option<usize>) -> u64 {
        let mut log = lock(&self.0);
        log.push(if is_copy { "copy" } else { "kernel" }.into());
        log.len() as u64
    }

    fn untraced(&self, id: u64) {
        lock(&self.0).push(format!("untraced {id}"));
    }
}

/// The hooks are process-wide, so a test keeps the result until it ends.
fn install_over(
    core: &[(usize, *const ())],
    extensions: &[(usize, *const ())],
) -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = lock(&TURN);
    let table = |entries: &[(usize, *const ())]| {
        let table = vec![std::ptr::null::<()>(); 106].leak();
        table[0] = std::ptr::without_provenance(size_of_val(table) << 32);
        entries.iter().for_each(|&(at, function)| table[2 + at] = function);
        table.as_mut_ptr().cast_const().cast::<()>()
    };
    let root = table(&[(0, table(core)), (1, table(extensions))]);
    // SAFETY: the tables have HSA's layout.
    (0..2).for_each(|_| unsafe { install(root.cast_mut().cast(), &LOG) });
    lock(&LOG.0).clear();
    turn
}

fn queue_of_kernels(doorbell: u64) -> HsaQueue {
    static KERNELS: [[AtomicU64; 8]; 4] =
        [const { [const { AtomicU64::new(2 | 64 << 32) }; 8] }; 4];
    let packets = KERNELS.as_ptr().expose_provenance();
    HsaQueue { kind: 0, features: 1, packets, doorbell, size: 4, reserved: 0, id: 0 }
}

#[test]
fn other_ways_to_reserve_slots_and_batches_of_copies_are_followed() {
    static WRITE_INDEX: AtomicU64 = AtomicU64::new(0);
    extern "C" fn store_index(_: usize, new: u64) {
        WRITE_INDEX.store(new, SeqCst);
    }
    extern "C" fn swap_index(_: usize, expected: u64, new: u64) -> u64 {
        WRITE_INDEX.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
    }
    extern "C" fn ring(_: u64, _: u64) {
        let id = requested_id(&LOG, false);
        lock(&LOG.0).push(format!("request {id}"));
    }
    extern "C" fn register(_: usize, _: usize, _: usize) -> c_int {
        1
    }
    extern "C" fn copy(is_traced: usize, _: u32, _: u32, _: usize) -> c_int {
        if is_traced != 0 {
            requested_id(&LOG, true);
        }
        0
    }
    extern "C" fn load_index(_: usize) -> u64 {
        WRITE_INDEX.load(SeqCst)
    }
    let core =
        [(14, load_index as _), (15, store_index as _), (17, swap_index as _), (42, ring as _)];
    let _turn =
        install_over(&core, &[(INTERCEPT_REGISTER, register as _), (BATCH_COPY, copy as _)]);
    let queue = queue_of_kernels(7);

    // SAFETY: each function that is called is in the tables.
    unsafe {
        store_write_index::<15>(Some(&queue), 1);
        store_signal::<42>(7, 0);
        assert_eq!(compare_and_swap_write_index::<17>(Some(&queue), 0, 4), 1);
        assert_eq!(compare_and_swap_write_index::<17>(Some(&queue), 1, 3), 1);
        store_signal::<42>(7, 2);
        assert_eq!([1, 0].map(|is_traced| batch_copy(is_traced, 2, 0, 0)), [0, 0]);
    }
    let kernels = ["kernel", "request 1", "kernel", "kernel", "request 3", "untraced 4"];
    assert_eq!(*lock(&LOG.0), [&kernels[..], &["copy", "copy", "untraced 8"]].concat());
}

#[test]
fn tracing_may_begin_at_any_point_of_a_launch_on_an_idle_queue() {
    static QUEUE: LazyLock<HsaQueue> = LazyLock::new(|| queue_of_kernels(8));
    static WRITE_INDEX: AtomicU64 = AtomicU64::new(0);
    static READ_INDEX: AtomicU64 = AtomicU64::new(0);
    type Work = fn();
    /// What another thread does just before the next reservation, and before the next request.
    static MEANWHILE: [Mutex<Option<Work>>; 2] = [const { Mutex::new(None) }; 2];
    fn interrupt(at: usize) {
        let work = lock(&MEANWHILE[at]).take();
        work.into_iter().for_each(|work| std::thread::spawn(work).join().unwrap());
    }
    extern "C" fn add_index(_: usize, count: u64) -> u64 {
        interrupt(0);
        WRITE_INDEX.fetch_add(count, SeqCst)
    }
    extern "C" fn sdk(_: *const c_void, _: u64) {
        interrupt(1);
        let id = Some(requested_id(&LOG, false)).filter(|&id| id != UNWANTED_ID);
        lock(&LOG.0).push(format!("request {id:?}"));
    }
    extern "C" fn ring(_: u64, _: u64) {
        let (first, address) =
            (READ_INDEX.fetch_add(1, SeqCst), std::ptr::from_ref(&*QUEUE).addr());
        // SAFETY: `sdk` ignores the packets.
        unsafe { on_packets(std::ptr::null(), 1, first, address, sdk) };
    }
    extern "C" fn register(_: usize, _: usize, _: usize) -> c_int {
        0
    }
    fn launch() {
        // SAFETY: both functions are in the table.
        unsafe { store_signal::<42>(8, add_write_index::<24>(Some(&QUEUE), 1)) };
    }
    let core = [(24, add_index as _), (42, ring as _)];
    let _turn = install_over(&core, &[(INTERCEPT_REGISTER, register as _)]);
    let log_after_idling = |act: fn()| {
        idle::set_tracing(false);
        (0..2).for_each(|_| launch());
        assert!(idle::recall(8).is_some());
        lock(&LOG.0).clear();
        act();
        launch();
        lock(&LOG.0).join(", ")
    };
    assert_eq!(log_after_idling(|| ()), "request None");
    assert_eq!(log_after_idling(|| idle::set_tracing(true)), "kernel, request Some(1)");
    let before_request = || *lock(&MEANWHILE[1]) = Some(|| idle::set_tracing(true));
    assert_eq!(log_after_idling(before_request), "request None");
    // The other thread has the queue followed, and tracing is off again before this one goes on.
    let before_reservation = || {
        *lock(&MEANWHILE[0]) = Some(|| {
            idle::set_tracing(true);
            launch();
            idle::set_tracing(false);
        });
    };
    let both = "kernel, request Some(1), kernel, request Some(3)";
    assert_eq!(log_after_idling(before_reservation), both);
}
