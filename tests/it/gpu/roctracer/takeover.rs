//! Other code in the process takes roctracer over, or stops it, after the layer was built.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::info_span;
use tracing_roctx::status;

use crate::gpu::{Traced, wait_until};
use crate::support::gpu::{Sim, Source};

const HIP_OPS: usize = 2;
const HIP_API: usize = 3;

static CALLS_HEARD: AtomicU64 = AtomicU64::new(0);

/// Calls roctracer as another client would.
fn call(name: &str, arguments: [usize; 3]) {
    let file = Source::Roctracer.install().join("lib/libroctracer64.so.4");
    // SAFETY: the layer has loaded the library for good. Its functions take up to three integers or
    // pointers, and ignore further ones.
    unsafe {
        let tracer = libloading::Library::new(file).unwrap();
        let function = tracer.get::<extern "C" fn(usize, usize, usize) -> c_int>(name).unwrap();
        function(arguments[0], arguments[1], arguments[2]);
    }
}

/// Opens a pool, as the default one if `out` is 0.
fn open_pool(out: usize) {
    extern "C" fn ignore() {}
    let properties = [0, 4096, 0, 0, ignore as *const () as usize, 0];
    call("roctracer_open_pool_expl", [properties.as_ptr() as usize, out, 0]);
}

fn take_calls() {
    extern "C" fn count() {
        CALLS_HEARD.fetch_add(1, Relaxed);
    }
    call("roctracer_enable_domain_callback", [HIP_API, count as *const () as usize, 0]);
}

#[test]
fn a_takeover_is_named_and_marks_the_figures() {
    let ways: [(&str, fn()); 3] = [
        ("as Kineto does", || (open_pool(0), take_calls()).1),
        ("calls alone", take_calls),
        ("stop", || call("roctracer_stop", [0; 3])),
    ];
    for (way, take_over) in ways {
        let run = Sim::case(Source::Roctracer, way).run(|| {
            let traced = Traced::start();
            let Traced { gpu, guard, .. } = &traced;
            info_span!("a").in_scope(|| {
                gpu.work(1);
                traced.finish();
                take_over();
                gpu.work(2);
                gpu.wait_for_device();
                wait_until("it is noticed", || status().to_string().contains("taken over"));
            });
            assert!(guard.report().span("a").unwrap().total.incomplete);

            // Switching off and on must not take roctracer from its new client.
            [false, true].into_iter().for_each(|is_enabled| guard.set_enabled(is_enabled));
            let before = CALLS_HEARD.load(Relaxed);
            gpu.work(3);
            assert_eq!(CALLS_HEARD.load(Relaxed) > before, way != "stop");
        });
        let Some(run) = run else { continue };
        run.assert_one_warning(&["no longer collected", "roctracer"]);
    }
}

#[test]
fn records_that_go_to_another_pool_are_named_and_unanswered() {
    Sim::new(Source::Roctracer).run(|| {
        let Traced { gpu, guard, .. } = &Traced::start();
        let mut pool = 0;
        open_pool(&raw mut pool as usize);
        call("roctracer_enable_op_activity_expl", [HIP_OPS, 0, pool]);
        gpu.work(1);
        wait_until("it is noticed", || status().to_string().contains("may be taking its records"));
        assert_eq!(guard.flush_timeout(std::time::Duration::ZERO).unanswered, 1);
    });
}
