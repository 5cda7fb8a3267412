//! A summary takes no memory per instruction executed.
#![cfg(all(target_os = "linux", feature = "thread-trace", not(feature = "disable")))]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[allow(dead_code, reason = "this test uses a part")]
#[path = "it/thread_trace/fixtures.rs"]
mod fixtures;
#[path = "it/support/child.rs"]
mod support;

use fixtures::*;

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_longer_loop_allocates_no_more() {
    let (decoder, table) = (standin(), table());
    let allocated = |turns: u64| {
        let trace =
            trace(&format!("inst 9 0 1 0\ninst 7 1 8 2\nrepeat {turns}\nwave 2 0x160c 0 9"));
        let before = ALLOCATED.get();
        let summary = decoder.summarize(&trace, &table).unwrap();
        assert_eq!(figures(summary.kernels[0].hotspots[0].cost), [turns, 8 * turns, 2 * turns]);
        ALLOCATED.get() - before
    };
    let short = allocated(100);
    assert!(short > 0);
    assert_eq!(allocated(50_000), short);
}
