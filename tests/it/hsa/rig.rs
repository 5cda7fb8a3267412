//! A GPU with a queue and kernels, driven with no HIP.

use std::ffi::c_void;
use std::fmt::Debug;
use std::time::Duration;

use tracing_roctx::activity::{self, Watch};
use tracing_roctx::hsa::{Agent, AgentKind, Kernel, Queue, Runtime, Signal};

use crate::support::driver::{self, Buffer, Driver};
use crate::support::gpu::{Sim, scratch};
use crate::support::required_path;

pub const TIMEOUT: Duration = Duration::from_secs(120);

const KERNELS: &str = r#"
__device__ int not_a_kernel;
extern "C" __global__ void work() {}
namespace demo {
__global__ void share(int *out, long at) { __shared__ volatile int lds[256]; lds[at] = 1; *out = lds[3]; }
}
"#;

/// A child whose install has HSA and the compiler, but no HIP runtime and no tracer.
pub fn sim(case: impl Debug) -> Sim {
    let lib = required_path("TEST_HIP_DIR").join("lib");
    let root = scratch("hsa-only", &lib);
    std::fs::create_dir_all(root.join("lib")).unwrap();
    for entry in lib.read_dir().unwrap().flatten() {
        if !entry.file_name().to_string_lossy().starts_with("libamdhip64") {
            // If this fails, the link is there already.
            let _ =
                std::os::unix::fs::symlink(entry.path(), root.join("lib").join(entry.file_name()));
        }
    }
    Sim::bare(case).env("ROCM_PATH", root)
}

pub fn agents_of(runtime: &Runtime, kind: AgentKind) -> Vec<Agent> {
    runtime.agents().unwrap().into_iter().filter(|agent| agent.kind() == kind).collect()
}

pub fn is_mapped(library: &str) -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains(library)
}

pub struct Rig {
    pub runtime: Runtime,
    pub driver: Driver,
    pub cpu: Agent,
    pub gpu: Agent,
    pub queue: Queue,
    pub kernels: Vec<Kernel>,
    queue_address: usize,
    arguments: Buffer,
}

impl Rig {
    pub fn new() -> Self {
        Self::on_gpu(0)
    }

    pub fn on_gpu(index: usize) -> Self {
        let mut rig = Self::unprofiled(index);
        rig.queue.enable_profiling().unwrap();
        rig.runtime.enable_copy_profiling().unwrap();
        rig
    }

    pub fn unprofiled(index: usize) -> Self {
        let runtime = Runtime::start().unwrap();
        let cpu = agents_of(&runtime, AgentKind::Cpu).remove(0);
        let gpu = agents_of(&runtime, AgentKind::Gpu).remove(index);
        let driver = Driver::new(&runtime);
        let executable = driver.load(&gpu, code_for(&gpu));
        let raw_queue = driver.queue(&gpu);
        // SAFETY: the driver destroys neither.
        let (kernels, queue) = unsafe {
            (gpu.kernels(executable).unwrap(), Queue::from_raw(&gpu, raw_queue).unwrap())
        };
        let (queue_address, arguments) = (raw_queue as usize, driver.allocate(&cpu, 4096));
        Self { runtime, driver, cpu, gpu, queue, kernels, queue_address, arguments }
    }

    pub fn signal(&self) -> Signal {
        Signal::new(&self.runtime, 1).unwrap()
    }

    /// Runs `work` for exactly `micros` µs.
    pub fn dispatch(&self, micros: u32, signal: &Signal) {
        let work = self.kernels.iter().find(|kernel| kernel.name == "work").unwrap();
        let queue = self.queue_address as *mut c_void;
        // SAFETY: the queue is the driver's, and `work` takes no arguments.
        unsafe { self.driver.dispatch(queue, work, &self.arguments, micros, signal.raw()) };
    }

    pub fn work(&self, micros: u32) -> Watch {
        self.work_with(micros, self.signal())
    }

    pub fn work_with(&self, micros: u32, signal: Signal) -> Watch {
        self.dispatch(micros, &signal);
        activity::watch_dispatch(&self.queue, signal, "work")
    }

    /// Copies once the signals in `after` are complete. 10,000 bytes take 1 µs.
    pub fn copy(&self, from: &Agent, to: &Agent, bytes: usize, after: &[u64]) -> Watch {
        let [source, target] = [from, to].map(|owner| self.driver.allocate(owner, bytes));
        let signal = self.signal();
        self.driver.copy(&source, &target, after, signal.raw());
        activity::watch_copy(from, to, bytes, signal, "transfer")
    }

    pub fn upload(&self, bytes: usize) -> Watch {
        self.copy(&self.cpu, &self.gpu, bytes, &[])
    }
}

/// Waits for the work, and gives its signal back.
pub fn finish(watch: Watch) -> Signal {
    wait(&watch);
    watch.into_signal()
}

pub fn wait(watch: &Watch) {
    assert_eq!(watch.signal().wait(TIMEOUT), Some(0));
}

/// Compiling takes a second, so the children share the result.
fn code_for(gpu: &Agent) -> Vec<u8> {
    let cache = scratch("hsa-kernels", KERNELS);
    if !cache.exists() {
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::write(&file, driver::compile(KERNELS, gpu)).unwrap();
        file.persist(&cache).unwrap();
    }
    std::fs::read(cache).unwrap()
}
