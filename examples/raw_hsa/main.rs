//! Times a copy and a kernel that go straight to the HSA runtime, with no HIP.
//!
//! `cargo run --example raw_hsa`, or with no GPU: `tests/simgpu/run cargo run --example raw_hsa`.

mod driver;

use std::error::Error;
use std::time::Duration;

use driver::Driver;
use tracing::info_span;
use tracing_roctx::hsa::{AgentKind, Queue, Runtime, Signal};
use tracing_roctx::{ActivityLayer, activity};
use tracing_subscriber::prelude::*;

const SOURCE: &str = "__global__ void twice(float *x) {
    x[__builtin_amdgcn_workgroup_id_x() * 100 + __builtin_amdgcn_workitem_id_x()] *= 2;
}";
const GROUPS: u32 = 2_500;
const BYTES: usize = GROUPS as usize * 100 * size_of::<f32>();
const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> Result<(), Box<dyn Error>> {
    let (layer, guard) = ActivityLayer::new();
    tracing_subscriber::registry().with(layer).with(tracing_subscriber::fmt::layer()).init();

    let runtime = Runtime::start()?;
    let agents = runtime.agents()?;
    let first = |kind| agents.iter().find(|agent| agent.kind() == kind).ok_or("there is no GPU");
    let (cpu, gpu) = (first(AgentKind::Cpu)?, first(AgentKind::Gpu)?);

    let driver = Driver::new(&runtime);
    let executable = driver.load(gpu, driver::compile(SOURCE, gpu));
    // SAFETY: the executable is frozen, and is never destroyed.
    let kernel = unsafe { gpu.kernels(executable) }?.pop().ok_or("there is no kernel")?;
    let (on_host, on_gpu) = (driver.allocate(cpu, BYTES), driver.allocate(gpu, BYTES));
    let arguments = driver.allocate(cpu, kernel.argument_bytes as usize);
    // SAFETY: the buffer is host memory, with room for the kernel's one pointer.
    unsafe { (arguments.address as *mut usize).write(on_gpu.address) };

    let raw_queue = driver.queue(gpu);
    // SAFETY: the queue was made on `gpu`, and is never destroyed.
    let mut queue = unsafe { Queue::from_raw(gpu, raw_queue) }?;
    queue.enable_profiling()?;
    runtime.enable_copy_profiling()?;

    let signal = Signal::new(&runtime, 1)?;
    let upload = info_span!("upload").in_scope(|| {
        driver.copy(&on_host, &on_gpu, &[], signal.raw());
        activity::watch_copy(cpu, gpu, BYTES, signal, "input")
    });
    upload.signal().wait(TIMEOUT).ok_or("the copy did not finish")?;

    // The watch owns the signal until its times are read. `into_signal` reads them and returns it.
    let signal = upload.into_signal();
    signal.store(1);
    let compute = info_span!("compute").in_scope(|| {
        // SAFETY: the queue is the driver's, and the arguments were written above.
        unsafe { driver.dispatch(raw_queue, &kernel, &arguments, GROUPS, signal.raw()) };
        activity::watch_dispatch(&queue, signal, &kernel.name)
    });
    compute.signal().wait(TIMEOUT).ok_or("the kernel did not finish")?;

    guard.flush();
    println!("{}", guard.report());
    Ok(())
}
