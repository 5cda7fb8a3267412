//! The calls that block a thread: which count, under what name, and with what size.

use std::ffi::{c_char, c_int};

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::report::{Report, Span};

use crate::gpu::Traced;
use crate::support::gpu::hip::{Buffer, CaptureMode, Handle, Route, Stream, Wait, call};
use crate::support::gpu::{self, Sim, Source};

on_every_source!(
    each_wait_counts_once_and_lasts_until_the_work_is_done,
    a_copy_counts_only_if_it_blocks,
    captured_calls_do_not_count,
    the_layers_own_calls_do_not_count,
    host_calls_can_be_switched_off,
);
on_real_hip!(every_form_of_copy_has_its_size);

/// With or without GPU work.
#[track_caller]
pub fn span<'a>(report: &'a Report, path: &str) -> &'a Span {
    let found = report.span(path).or_else(|| report.host_span(path));
    found.unwrap_or_else(|| panic!("no {path} in {report:#}"))
}

/// Each call's name, count and bytes, in the order of the names.
pub fn calls(span: &Span) -> Vec<(&str, u64, Option<u64>)> {
    let mut calls = Vec::from_iter(span.calls.iter().map(|it| (&*it.name, it.count, it.bytes)));
    calls.sort_unstable();
    calls
}

/// The name, size and pageability that each event under the span has, in order.
fn described(traced: &Traced, parent: &str) -> Vec<String> {
    let events = traced.events.host_calls().into_iter().filter(|event| event.is_under(parent));
    let fields = ["name", "bytes", "pageable"];
    events.map(|event| fields.map(|it| event.get(it).unwrap_or("-")).join(" ")).collect()
}

fn each_wait_counts_once_and_lasts_until_the_work_is_done(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let (memory, pinned) = (gpu.device_memory(4096), gpu.pinned_memory(4096));
        let on_own_stream = || call!(gpu, hipStreamSynchronize_spt(0 => Handle));
        let waits: [(Stream, &dyn Fn()); 6] = [
            (stream, &|| gpu.wait_by(Wait::Stream, stream)),
            (stream, &|| gpu.wait_by(Wait::Device, stream)),
            (stream, &|| gpu.wait_by(Wait::Event, stream)),
            (Stream::PER_THREAD, &on_own_stream),
            (stream, &|| gpu.free(memory)),
            (stream, &|| gpu.free_pinned(pinned)),
        ];
        for (tag, (stream, wait)) in waits.into_iter().enumerate() {
            let _step = info_span!("step", tag).entered();
            gpu.work_on(stream, 5000);
            info_span!("wait", tag).in_scope(wait);
        }
        info_span!("poll").in_scope(|| {
            gpu.work_on(stream, 1000);
            gpu.wait_by(Wait::PollEvent, stream);
            gpu.free(Buffer { address: 0, bytes: 0 });
        });
        traced.finish();

        let report = traced.guard.report();
        let waited = span(&report, "step/wait");
        let expected = [
            ("hipDeviceSynchronize", 1, None),
            ("hipEventSynchronize", 1, None),
            ("hipFree", 1, Some(4096)),
            ("hipHostFree", 1, None),
            ("hipStreamSynchronize", 2, None),
        ];
        assert_eq!(calls(waited), expected);
        assert_eq!(span(&report, "step").total.blocking_calls, Some(6));
        assert_eq!(span(&report, "poll").total.blocking_calls, Some(0));

        let (ops, events) = (traced.events.ops(), traced.events.host_calls());
        let end = |event: &gpu::Event| event.number("start_ns") + event.number("duration_ns");
        let mut blocked_ns = 0;
        for tag in 0..6 {
            let kernel = ops.iter().find(|op| op.is_under(&format!("step{tag}"))).unwrap();
            let wait = events.iter().find(|it| it.is_under(&format!("wait{tag}"))).unwrap();
            assert!(end(wait) >= end(kernel), "{wait:?} {kernel:?}");
            blocked_ns += wait.number("duration_ns");
        }
        assert_eq!(waited.total.blocked_ns, Some(blocked_ns));
    });
}

fn a_copy_counts_only_if_it_blocks(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let [device, other] = [(); 2].map(|()| gpu.device_memory(1 << 20));
        let (pinned, pageable) = (gpu.pinned_memory(100_000), gpu.pageable_memory(200_000));
        let registered = gpu.pageable_memory(300_000);
        gpu.register(registered);
        info_span!("free").in_scope(|| {
            gpu.copy(pinned, device, Route::HostToDevice, stream);
            gpu.copy(device, registered, Route::Inferred, stream);
            gpu.upload(registered, device, stream);
            gpu.copy(device, other, Route::DeviceToDevice, stream);
            gpu.copy_blocking(device, other, Route::DeviceToDevice);
            gpu.copy_blocking(Buffer { bytes: 0, ..pageable }, device, Route::HostToDevice);
        });
        info_span!("blocked").in_scope(|| {
            gpu.copy_blocking(pinned, device, Route::HostToDevice);
            gpu.copy_blocking_on(device, pageable, Route::DeviceToHost, stream);
            gpu.copy(device, pageable, Route::DeviceToHost, stream);
            gpu.upload(pageable, device, stream);
            gpu.unregister(registered);
            gpu.copy(device, registered, Route::Inferred, stream);
            call!(gpu, hipMemcpy_spt(
                pinned.address => usize,
                device.address => usize,
                50_000 => usize,
                Route::Inferred as c_int => c_int,
            ));
        });
        traced.finish();
        let expected = [
            "hipMemcpy 100000 false",
            "hipMemcpyWithStream 200000 true",
            "hipMemcpyAsync 200000 true",
            "hipMemcpyHtoDAsync 200000 true",
            "hipHostUnregister - -",
            "hipMemcpyAsync 300000 true",
            "hipMemcpy 50000 false",
        ];
        assert_eq!(described(&traced, "blocked"), expected);
        let report = traced.guard.report();
        assert_eq!(span(&report, "free").total.blocking_calls, Some(0));
        assert_eq!(calls(span(&report, "blocked"))[2], ("hipMemcpyAsync", 2, Some(500_000)));
    });
}

fn every_form_of_copy_has_its_size(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let module = gpu.load(gpu.compile("__device__ char table[64];"));
        let (mut symbol, mut size) = (0, 0);
        call!(gpu, hipModuleGetGlobal(
            &mut symbol => *mut usize,
            &mut size => *mut usize,
            module.0 => Handle,
            c"table".as_ptr() => *const c_char,
        ));
        let (device, host) = (gpu.device_memory(1 << 16).address, gpu.pageable_memory(1 << 16).address);
        gpu.set_device(1);
        let peer = gpu.device_memory(4096).address;
        gpu.set_device(0);
        let to_host = Route::DeviceToHost as usize;
        // A `hip_Memcpy2D`, a `HIP_MEMCPY3D` and a `hipMemcpy3DParms`, each from device to host.
        let rows = [0, 0, 2, 0, device, 0, 256, 0, 0, 1, host, 0, 0, 256, 100, 4];
        let planes = [[0, 0, 0, 0, 2, 0, device, 0, 256, 8], [0, 0, 0, 0, 1, host, 0, 0, 256, 8]];
        let planes = [planes.as_flattened(), &[100, 3, 2]].concat();
        let volume = [device, host].map(|address| [0, 0, 0, 0, address, 256, 256, 8]);
        let volume = [volume.as_flattened(), &[100, 4, 2, to_host]].concat();
        info_span!("copies").in_scope(|| {
            call!(gpu, hipMemcpyHtoD(symbol => usize, host => usize, size => usize));
            call!(gpu, hipMemcpyDtoH(host => usize, device => usize, 100 => usize));
            call!(gpu, hipMemcpyPeer(peer => usize, 1 => c_int, device => usize, 0 => c_int, 200 => usize));
            call!(gpu, hipMemcpy2DAsync(
                host => usize,
                256 => usize,
                device => usize,
                256 => usize,
                100 => usize,
                3 => usize,
                to_host as c_int => c_int,
                stream.0 => Handle,
            ));
            call!(gpu, hipMemcpyParam2DAsync(rows.as_ptr() => *const usize, stream.0 => Handle));
            call!(gpu, hipDrvMemcpy3DAsync(planes.as_ptr() => *const usize, stream.0 => Handle));
            call!(gpu, hipMemcpy3DAsync(volume.as_ptr() => *const usize, stream.0 => Handle));
        });
        traced.guard.flush();
        let expected = [
            "hipMemcpyHtoD 64 true",
            "hipMemcpyDtoH 100 true",
            "hipMemcpyPeer 200 false",
            "hipMemcpy2DAsync 300 true",
            "hipMemcpyParam2DAsync 400 true",
            "hipDrvMemcpy3DAsync 600 true",
            "hipMemcpy3DAsync 800 true",
        ];
        assert_eq!(described(&traced, "copies"), expected);
    });
}

fn captured_calls_do_not_count(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let (device, pageable) = (gpu.device_memory(4096), gpu.pageable_memory(4096));
        info_span!("capture").in_scope(|| {
            gpu.work(1);
            gpu.capture_template(stream, CaptureMode::Global, || {
                gpu.copy(device, pageable, Route::DeviceToHost, stream);
                gpu.free_async(gpu.async_memory(4096, stream), stream);
            });
        });
        traced.finish();
        let report = traced.guard.report();
        assert_eq!(calls(span(&report, "capture")), []);
        assert_eq!(report.devices[0].peak_bytes, None, "the graph allocates unseen");
    });
}

fn the_layers_own_calls_do_not_count(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let memory = gpu.device_memory(4096);
        // With roctracer, the layer waits for the stream, and for the device by a `hipFree`.
        gpu.replay(gpu.capture(stream, || gpu.zero(memory, stream)), stream);
        gpu.wait_by(Wait::PollEvent, stream);
        assert_eq!(traced.guard.flush_timeout(crate::gpu::PATIENCE).unanswered, 0);
        traced.guard.flush();
        let report = traced.guard.report();
        assert_eq!(calls(&report.unattributed), [("hipMalloc", 1, Some(4096))]);
        assert_eq!(report.devices[0].peak_bytes, Some(4096));
    });
}

fn assert_has_no_host_calls(traced: &Traced) {
    info_span!("step").in_scope(|| {
        traced.gpu.work(7);
        traced.gpu.free(traced.gpu.device_memory(4096));
    });
    traced.finish();
    let report = traced.guard.report();
    let total = report.span("step").unwrap().total;
    assert_eq!((total.gpu_ns, total.blocked_ns, total.allocations), (7000, None, None));
    assert_eq!((report.devices[0].peak_bytes, traced.events.host_calls().len()), (None, 0));
}

fn host_calls_can_be_switched_off(source: Source) {
    Sim::new(source).run(|| {
        let builder = ActivityLayer::builder().with_host_calls(false);
        assert_has_no_host_calls(&Traced::with(builder.build()));
    });
}

#[test]
fn a_roctracer_that_cannot_name_calls_gives_no_figures_of_them() {
    let sim = Sim::new(Source::Roctracer).env("STANDIN_FAIL", "roctracer_op_string");
    sim.run(|| assert_has_no_host_calls(&Traced::start()));
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn an_sdk_that_does_not_hear_hip_gives_no_figures_of_its_calls() {
    let sim = Sim::new(Source::Sdk.on_real_hip().stand_in()).env("BRIDGE_HSA_ONLY", "1");
    sim.run(|| assert_has_no_host_calls(&Traced::start()));
}
