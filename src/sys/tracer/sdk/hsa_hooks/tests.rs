//! The hooks over a made-up HSA, for the calls that HIP 6.3 never makes.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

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
    extern "C" fn copy(is_traced: usize, _: u32, _: u32, _: usize) -> c_int {
        if is_traced != 0 {
            requested_id(&LOG, true);
        }
        0
    }
    let table = |entries: &[(usize, *const ())]| {
        let table = vec![std::ptr::null::<()>(); 106].leak();
        table[0] = std::ptr::without_provenance(size_of_val(table) << 32);
        entries.iter().for_each(|&(at, function)| table[2 + at] = function);
        table.as_mut_ptr().cast_const().cast::<()>()
    };
    let core = table(&[(15, store_index as _), (17, swap_index as _), (42, ring as _)]);
    let root = table(&[(0, core), (1, table(&[(BATCH_COPY, copy as _)]))]);
    let kernels = [[2_u64 | 64 << 32; 8]; 4];
    let packets = kernels.as_ptr().expose_provenance();
    let queue =
        HsaQueue { kind: 0, features: 1, packets, doorbell: 7, size: 4, reserved: 0, id: 0 };

    // SAFETY: the tables have HSA's layout, and each function that is called is in them.
    unsafe {
        (0..2).for_each(|_| install(root.cast_mut().cast(), &LOG));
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
