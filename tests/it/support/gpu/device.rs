//! HIP with the tests' kernels.

use super::hip::{Hip, Kernel, Module, Stream};
use super::install::has_real_hip;
use crate::support::cache::{scratch, write_whole};

/// The stand-ins spoil the records of the kernels in the last two lines.
const KERNELS: &str = r#"
#define KERNEL(name) extern "C" __global__ void name() {}
namespace demo { template <int N> __global__ void tile() {} template __global__ void tile<4>(); }
KERNEL(work) KERNEL(other) KERNEL(ncclDevKernel_Generic)
KERNEL(no_id) KERNEL(unknown_id) KERNEL(nameless) KERNEL(withheld) KERNEL(dropped)
KERNEL(no_end) KERNEL(no_times) KERNEL(backwards) KERNEL(instant)
"#;

/// HIP with the tests' kernels loaded on one device.
#[derive(Clone, Copy)]
pub struct Gpu {
    hip: &'static Hip,
    module: Module,
    work: Kernel,
}

impl Gpu {
    pub fn open() -> Self {
        Self::on_device(0)
    }

    /// Also makes that device this thread's current one.
    pub fn on_device(ordinal: i32) -> Self {
        let hip = Hip::open();
        hip.set_device(ordinal);
        // Compiling takes a second, so the children share the result.
        let cache = scratch("kernels", (KERNELS, has_real_hip()));
        let code = std::fs::read(&cache).unwrap_or_else(|_| {
            let code = hip.compile(KERNELS);
            write_whole(&cache, &code);
            code
        });
        let module = hip.load(code);
        Self { hip, module, work: hip.kernel(module, "work") }
    }

    pub fn named(&self, symbol: &str) -> Kernel {
        self.hip.kernel(self.module, symbol)
    }

    /// Launches `work` on the default stream, to take exactly `micros` µs.
    pub fn work(&self, micros: u32) {
        self.work_on(Stream::DEFAULT, micros);
    }

    pub fn work_on(&self, stream: Stream, micros: u32) {
        self.hip.launch(self.work, micros, stream);
    }

    /// Keeps later work on `stream` from starting until the result is dropped.
    pub fn hold(&self, stream: Stream) -> impl Sized + use<> {
        let (release, released) = std::sync::mpsc::channel::<()>();
        self.hip.host_step(stream, move || _ = released.recv());
        release
    }
}

impl std::ops::Deref for Gpu {
    type Target = Hip;

    fn deref(&self) -> &Hip {
        self.hip
    }
}
