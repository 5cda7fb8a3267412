//! A training loop with one fault or none, and two more healthy programs.

use std::sync::mpsc::sync_channel;
use std::thread::{self, sleep};
use std::time::Duration;

use tracing::info_span;

use super::hip::{Buffer, Hip, Kernel, Route, Stream};

/// The last stands for the kernel of RCCL, AMD's library of collectives.
pub const KERNELS: &str = r#"
extern "C" __global__ void matmul() {}
extern "C" __global__ void scale() {}
extern "C" __global__ void ncclDevKernel_Generic() {}
"#;

const STEPS: u32 = 16;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Loader,
    Sync,
    Free,
    TinyKernels,
    Outlier,
    Leak,
    Pageable,
    AllReduce,
    Straggler,
    Training,
    Pipelined,
    Server,
}

/// On the simulated GPU, a kernel takes a microsecond for each of its workgroups.
#[derive(Clone, Copy)]
pub struct Gpu {
    hip: &'static Hip,
    /// How many times as long as usual the work on the GPU and the CPU takes.
    slowdown: u32,
    stream: Stream,
    matmul: Kernel,
    scale: Kernel,
    all_reduce: Kernel,
}

impl Gpu {
    /// `code` is compiled from [`KERNELS`].
    pub fn new(hip: &'static Hip, code: Vec<u8>, slowdown: u32) -> Self {
        let module = hip.load(code);
        let names = ["matmul", "scale", "ncclDevKernel_Generic"];
        let [matmul, scale, all_reduce] = names.map(|name| hip.kernel(module, name));
        Self { hip, slowdown, stream: hip.stream(), matmul, scale, all_reduce }
    }

    fn matmul(&self, millis: u32) {
        self.hip.launch(self.matmul, 1000 * millis * self.slowdown, self.stream);
    }

    /// Stands for work on the CPU.
    fn compute(&self, micros: u64) {
        sleep(Duration::from_micros(micros) * self.slowdown);
    }
}

impl Program {
    pub const ALL: [(&str, Self, &str); 12] = [
        ("loader", Self::Loader, "each step first decodes its batch on the CPU"),
        ("sync", Self::Sync, "each layer waits for the GPU"),
        ("free", Self::Free, "each layer allocates and frees its workspace"),
        ("tiny-kernels", Self::TinyKernels, "each step launches 100 kernels of 5 µs"),
        ("outlier", Self::Outlier, "one step takes a far slower kernel"),
        ("leak", Self::Leak, "each step keeps a buffer"),
        ("pageable", Self::Pageable, "each batch is copied from pageable memory"),
        ("all-reduce", Self::AllReduce, "gradients are reduced with nothing beside them"),
        ("straggler", Self::Straggler, "RANK=1 has more work: merge the reports of several ranks"),
        ("training", Self::Training, "healthy: the same loop with no fault"),
        ("pipelined", Self::Pipelined, "healthy: another thread loads the next batch"),
        ("server", Self::Server, "healthy: requests of differing size, now and then"),
    ];

    pub fn run(self, gpu: Gpu) {
        load_weights(gpu);
        match self {
            Self::Pipelined => pipelined(gpu),
            Self::Server => serve(gpu),
            _ => self.train(gpu),
        }
    }

    fn train(self, gpu: Gpu) {
        let Gpu { hip, stream, .. } = gpu;
        let batch = match self {
            Self::Pageable => hip.pageable_memory(32 * MIB),
            _ => hip.pinned_memory(MIB),
        };
        let input = hip.device_memory(batch.bytes);
        for step in 0..STEPS {
            let _step = info_span!("train_step", step).entered();
            if self == Self::Loader {
                info_span!("load_batch").in_scope(|| gpu.compute(40_000));
            }
            info_span!("upload").in_scope(|| hip.copy(batch, input, Route::HostToDevice, stream));
            if self == Self::TinyKernels {
                let _span = info_span!("normalize").entered();
                for _ in 0..100 * gpu.slowdown {
                    sleep(Duration::from_micros(200));
                    hip.launch(gpu.scale, 5, stream);
                }
            }
            info_span!("forward").in_scope(|| self.forward(gpu, step));
            info_span!("backward").in_scope(|| self.backward(gpu, step));
            if self == Self::AllReduce {
                info_span!("all_reduce")
                    .in_scope(|| hip.launch(gpu.all_reduce, 25_000 * gpu.slowdown, stream));
            }
            hip.wait_for(stream);
        }
    }

    fn forward(self, gpu: Gpu, step: u32) {
        let Gpu { hip, stream, .. } = gpu;
        // Like a real framework, it compiles in the first step, and its cache of buffers grows at first.
        gpu.compute(if step == 0 { 100_000 } else { 0 });
        if step < 6 || self == Self::Leak {
            hip.device_memory(4 * MIB);
        }
        for _ in 0..3 {
            let workspace = (self == Self::Free).then(|| hip.device_memory(MIB));
            gpu.matmul(12);
            if self == Self::Sync {
                hip.wait_for(stream);
            }
            workspace.into_iter().for_each(|buffer| hip.free(buffer));
            // Preparing the next layer costs nothing as long as the GPU has work.
            gpu.compute(6000);
        }
    }

    fn backward(self, gpu: Gpu, step: u32) {
        gpu.matmul(match self {
            Self::Outlier if step == 11 => 300,
            Self::Straggler if std::env::var("RANK").is_ok_and(|rank| rank == "1") => 60,
            _ => 24,
        });
    }
}

/// It stalls the GPU, copies pageable memory and keeps what it allocates, but only at the start.
fn load_weights(gpu: Gpu) {
    let hip = gpu.hip;
    let (_span, file) = (info_span!("load_weights").entered(), hip.pageable_memory(MIB));
    for _ in 0..6 {
        let _layer = info_span!("layer").entered();
        gpu.compute(5000);
        hip.copy_blocking(file, hip.device_memory(MIB), Route::HostToDevice);
    }
}

fn pipelined(gpu: Gpu) {
    let hip = gpu.hip;
    let (loaded, batches) = sync_channel::<Buffer>(2);
    let loader = thread::spawn(move || {
        let (stream, batch) = (hip.stream(), hip.pinned_memory(MIB));
        let inputs = [(); 4].map(|()| hip.device_memory(MIB));
        for input in inputs.into_iter().cycle().take(STEPS as usize) {
            info_span!("load_batch").in_scope(|| {
                info_span!("decode").in_scope(|| gpu.compute(20_000));
                hip.copy(batch, input, Route::HostToDevice, stream);
                hip.wait_for(stream);
            });
            loaded.send(input).unwrap();
        }
    });
    for step in 0..STEPS {
        let _step = info_span!("train_step", step).entered();
        info_span!("next_batch").in_scope(|| batches.recv().unwrap());
        info_span!("forward").in_scope(|| gpu.matmul(36));
        info_span!("backward").in_scope(|| gpu.matmul(24));
        hip.wait_for(gpu.stream);
    }
    loader.join().unwrap();
}

fn serve(gpu: Gpu) {
    let hip = gpu.hip;
    let (send, requests) = sync_channel::<u32>(8);
    thread::spawn(move || {
        let tokens = [4, 9, 3, 30, 6, 12, 2, 5, 16, 7, 3, 10];
        for (tokens, pause_millis) in tokens.into_iter().zip([90, 20, 160, 60].into_iter().cycle())
        {
            gpu.compute(1000 * pause_millis);
            send.send(tokens).unwrap();
        }
    });
    let (logits, answer) = (hip.device_memory(256), hip.pageable_memory(256));
    while let Ok(tokens) = info_span!("wait_for_request").in_scope(|| requests.recv()) {
        let _request = info_span!("request", tokens).entered();
        info_span!("tokenize").in_scope(|| gpu.compute(500));
        info_span!("generate").in_scope(|| gpu.matmul(2 * tokens));
        hip.copy_blocking_on(logits, answer, Route::DeviceToHost, gpu.stream);
    }
}
