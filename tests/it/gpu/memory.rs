//! Device memory: what each span allocates and still holds, and each device's peak.

use std::ffi::c_uint;

use tracing::info_span;
use tracing_roctx::activity::Report;

use crate::gpu::Traced;
use crate::gpu::host_calls::{calls, span};
use crate::support::gpu::hip::{CaptureMode, Hip, call, status};
use crate::support::gpu::{Gpu, Sim, Source};

on_every_source!(
    every_kind_of_allocation_is_held_until_its_free,
    virtual_memory_is_held_while_it_is_mapped,
    a_failed_call_changes_nothing_and_keeps_its_error,
    memory_is_followed_while_collection_is_off,
    each_device_has_its_own_peak,
    a_reset_frees_the_devices_memory,
    threads_that_reuse_addresses_leave_nothing_held,
);
// HIP takes its pitch from HSA's support for images, which an install for the tracers may lack.
on_stand_ins!(padded_rows_count_whole_and_once);

const MIB: usize = 1 << 20;

fn report(traced: &Traced) -> Report {
    traced.finish();
    traced.guard.report()
}

/// Its allocations, their bytes, and the bytes that it still holds.
#[track_caller]
fn held(report: &Report, path: &str) -> [usize; 3] {
    let total = span(report, path).total;
    [total.allocations, total.allocated_bytes, total.live_bytes].map(|it| it.unwrap() as usize)
}

fn peaks(report: &Report) -> Vec<Option<usize>> {
    report.devices.iter().map(|it| it.peak_bytes.map(|bytes| bytes as usize)).collect()
}

fn every_kind_of_allocation_is_held_until_its_free(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        gpu.work(1);
        let (plain, pooled) = info_span!("allocate").in_scope(|| {
            gpu.pinned_memory(MIB);
            gpu.device_memory(0);
            (
                [gpu.device_memory(1000), gpu.device_memory(2000), gpu.managed_memory(4096)],
                [gpu.async_memory(MIB, stream), gpu.pooled_memory(2 * MIB, 0, stream)],
            )
        });
        let bytes: usize = plain.iter().chain(&pooled).map(|it| it.bytes).sum();
        let before = report(&traced);
        let expected = [
            ("hipMalloc", 2, Some(3000)),
            ("hipMallocAsync", 1, Some(MIB as u64)),
            ("hipMallocFromPoolAsync", 1, Some(2 * MIB as u64)),
            ("hipMallocManaged", 1, Some(4096)),
        ];
        assert_eq!(calls(span(&before, "allocate")), expected);
        assert_eq!(held(&before, "allocate"), [5, bytes, bytes]);

        info_span!("free").in_scope(|| {
            plain[1..].iter().for_each(|&buffer| gpu.free(buffer));
            pooled.into_iter().for_each(|buffer| gpu.free_async(buffer, stream));
        });
        let after = report(&traced);
        assert_eq!(
            (held(&after, "allocate"), peaks(&after)),
            ([5, bytes, 1000], vec![Some(bytes)])
        );
        assert_eq!(span(&after, "free").total.blocking_calls, Some(2));
    });
}

fn padded_rows_count_whole_and_once(source: Source) {
    #[repr(C)]
    struct Extent([usize; 3]);
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, mut made) = (&traced.gpu, [0; 4]);
        info_span!("rows").in_scope(|| {
            gpu.pitched_memory(100, 4);
            // HIP passes this one on to `hipMallocPitch`.
            call!(gpu, hipMemAllocPitch(
                &mut made[0] => *mut usize,
                &mut made[1] => *mut usize,
                200 => usize,
                2 => usize,
                4 => c_uint,
            ));
            call!(gpu, hipMalloc3D(&mut made => *mut [usize; 4], Extent([100, 3, 5]) => Extent));
        });
        assert_eq!(made[1..], [256, 100, 3]);
        let expected = [
            ("hipMalloc3D", 1, Some(15 * 256)),
            ("hipMallocPitch", 1, Some(4 * 256)),
            ("hipMemAllocPitch", 1, Some(2 * 256)),
        ];
        assert_eq!(calls(span(&report(&traced), "rows")), expected);
    });
}

fn virtual_memory_is_held_while_it_is_mapped(source: Source) {
    Sim::new(source).env("SIMGPU_VIRTUAL_MEMORY", "1").run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let [mapped, unmapped] =
            info_span!("create").in_scope(|| [2, 4].map(|it| gpu.physical_memory(it * MIB, 0)));
        let buffer = gpu.map(mapped);
        gpu.release(mapped);
        gpu.release(unmapped);
        assert_eq!(held(&report(&traced), "create"), [2, 6 * MIB, 2 * MIB]);
        gpu.unmap(buffer);
        assert_eq!(held(&report(&traced), "create"), [2, 6 * MIB, 0]);
    });
}

fn a_failed_call_changes_nothing_and_keeps_its_error(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        info_span!("step").in_scope(|| {
            let mut kept = gpu.device_memory(1000);
            // The failure leaves the old address in place.
            let error = status!(gpu, hipMalloc(&mut kept.address => *mut usize, 1 << 50 => usize));
            assert_eq!((error, gpu.take_last_error()), (2, 2));
            assert_eq!(gpu.try_begin_capture(stream, CaptureMode::Global), 0);
            let error = status!(gpu, hipFree(kept.address => usize));
            assert_eq!((error, gpu.take_last_error()), (900, 900));
            assert!(gpu.try_end_capture(stream).is_err());
        });
        assert_eq!(held(&report(&traced), "step"), [1, 1000, 1000]);
    });
}

fn memory_is_followed_while_collection_is_off(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        gpu.work(1);
        let early = info_span!("on").in_scope(|| gpu.device_memory(1000));
        traced.finish();
        traced.guard.set_enabled(false);
        traced.guard.flush();
        info_span!("off").in_scope(|| {
            gpu.free(gpu.device_memory(MIB));
            gpu.free(early);
            gpu.wait_for_device();
        });
        traced.guard.set_enabled(true);
        let report = report(&traced);
        assert_eq!((held(&report, "on"), peaks(&report)), ([1, 1000, 0], vec![Some(MIB + 1000)]));
        assert!(report.host_span("off").is_none(), "{report:#}");
    });
}

fn each_device_has_its_own_peak(source: Source) {
    let sim = Sim::new(source).gpus(3).env("SIMGPU_VIRTUAL_MEMORY", "1");
    sim.env("HIP_VISIBLE_DEVICES", "2,0").run(|| {
        let traced = Traced::start();
        let (first, stream) = (traced.gpu, traced.gpu.stream());
        first.work(1);
        first.device_memory(1000);
        first.wait_for_device();
        let second = Gpu::on_device(1);
        second.work(1);
        second.device_memory(2000);
        second.async_memory(MIB, stream);
        second.pooled_memory(2 * MIB, 1, stream);
        second.physical_memory(4 * MIB, 0);
        let mut report = report(&traced);
        report.devices.sort_by_key(|device| device.ordinal);
        assert_eq!(peaks(&report), [Some(5 * MIB + 1000), Some(2 * MIB + 2000)]);
    });
}

fn a_reset_frees_the_devices_memory(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        for (ordinal, bytes) in [(0, 1000), (1, 2000), (1, 4000)] {
            gpu.set_device(ordinal);
            info_span!("load").in_scope(|| gpu.device_memory(bytes));
        }
        call!(gpu, hipDeviceReset());
        assert_eq!(held(&report(&traced), "load"), [3, 7000, 1000]);
    });
}

fn threads_that_reuse_addresses_leave_nothing_held(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = traced.gpu;
        let churn = || {
            let _span = info_span!("churn").entered();
            (0..100).for_each(|_| gpu.free(gpu.device_memory(4096)));
            gpu.device_memory(4096);
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(churn)));
        assert_eq!(held(&report(&traced), "churn"), [404, 404 * 4096, 4 * 4096]);
    });
}

#[test]
fn there_is_no_peak_if_hip_ran_before_the_layer() {
    Sim::new(Source::Roctracer.most_real()).run(|| {
        let early = Hip::open().device_memory(MIB);
        let traced = Traced::start();
        traced.gpu.work(1);
        info_span!("late").in_scope(|| traced.gpu.device_memory(1000));
        traced.gpu.free(early);
        let report = report(&traced);
        assert_eq!(
            (span(&report, "late").total.allocated_bytes, peaks(&report)),
            (Some(1000), vec![None])
        );
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn an_array_takes_away_the_peak_but_its_copies_count() {
    for source in [Source::Roctracer, Source::Sdk] {
        Sim::new(source.on_real_hip().stand_in()).run(|| {
            let traced = Traced::start();
            let (gpu, mut array) = (&traced.gpu, 0);
            let host = gpu.pageable_memory(256).address;
            info_span!("array").in_scope(|| {
                // One row of 64 elements, each of one 32-bit channel.
                call!(gpu, hipMallocArray(
                    &mut array => *mut usize,
                    &[32, 0, 0, 0, 1] => *const [c_uint; 5],
                    64 => usize,
                    0 => usize,
                    0 => c_uint,
                ));
                call!(gpu, hipMemcpyHtoA(array => usize, 0 => usize, host => usize, 256 => usize));
                call!(gpu, hipFreeArray(array => usize));
                gpu.work(1);
            });
            let report = report(&traced);
            let expected = [("hipFreeArray", 1, None), ("hipMemcpyHtoA", 1, Some(256))];
            assert_eq!(
                (calls(span(&report, "array")), peaks(&report)),
                (expected.into(), vec![None])
            );
        });
    }
}
