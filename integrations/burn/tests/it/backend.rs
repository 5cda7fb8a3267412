//! A burn backend whose kernels take a chosen number of µs.

use std::cell::Cell;
use std::sync::{Arc, Mutex, mpsc};

use burn_backend::{BoolStore, DType, DeviceOps, DeviceSettings, ExecutionError, Shape};
use burn_fusion::client::GlobalFusionClient;
use burn_fusion::stream::{Context, Operation, OrderedExecution, StreamId};
use burn_fusion::{
    FuserProperties, FuserStatus, FusionRuntime, NumOperations, OperationFuser, Optimization,
};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr, TensorStatus};
use cubecl_common::device::{Device, DeviceId, DeviceService, ServerUtilitiesHandle};
use cubecl_common::device_handle::DeviceHandle;
use tracing_roctx::roctx;

use crate::support::gpu::Gpu;
use crate::support::gpu::hip::Stream;

/// The µs of each kernel so far, and the ranges that were open around its launch.
pub static LAUNCHED: Mutex<Vec<(u32, String)>> = Mutex::new(Vec::new());

thread_local! {
    /// Each operation reads the result of the one before, so that fusion keeps their order.
    static LAST: Cell<Option<TensorIr>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TestGpu(pub u16);

impl TestGpu {
    /// Goes straight to the launching thread, as with plain cubecl.
    pub fn launch(self, micros: u32) {
        self.server().submit(move |server| {
            LAUNCHED.lock().unwrap().push((micros, roctx::open_ranges().join("/")));
            server.0.inspect(|gpu| gpu.work(micros));
        });
    }

    /// Goes straight to the launching thread, with fusion or without.
    pub fn upload(self, bytes: usize) {
        self.server().submit(move |server| {
            let gpu = server.0.unwrap();
            gpu.upload(gpu.pinned_memory(bytes), gpu.device_memory(bytes), Stream::DEFAULT);
        });
    }

    /// An operation that fusion joins with those next to it, into a kernel of their summed times.
    pub fn elementwise(self, micros: u32) {
        self.register(format!("elementwise {micros}"), move || self.launch(micros));
    }

    /// An operation that fusion runs alone.
    pub fn matmul(self, micros: u32) {
        self.register("matmul".into(), move || self.launch(micros));
    }

    pub fn register(self, id: String, run: impl Fn() + Send + Sync + 'static) {
        let client = GlobalFusionClient::<Runtime>::load(&self);
        let output = TensorIr::uninit(client.create_empty_handle(), Shape::new([1]), DType::F32);
        let input =
            LAST.replace(Some(TensorIr { status: TensorStatus::ReadOnly, ..output.clone() }));
        let operation = CustomOpIr { id, ..CustomOpIr::new("", input.as_slice(), &[output]) };
        let outputs = client.register(
            StreamId::current(),
            OperationIr::Custom(operation),
            Run(Box::new(run)),
        );
        std::mem::forget(outputs);
    }

    /// Runs what fusion holds back for this stream, and waits for the GPU.
    pub fn sync(self) {
        GlobalFusionClient::<Runtime>::load(&self).sync(move || self.sync_unfused());
    }

    pub fn sync_unfused(self) {
        self.server().submit_blocking(|it| _ = it.0.inspect(|gpu| gpu.wait_for_device())).unwrap();
    }

    /// Keeps the launching thread busy, as compiling a kernel does, until the result is dropped.
    pub fn stall(self) -> impl Sized {
        let ((release, released), (start, started)) = (mpsc::channel::<()>(), mpsc::channel());
        self.server().submit(move |_| _ = (start.send(()), released.recv()));
        self.server().flush_queue();
        started.recv().unwrap();
        release
    }

    fn server(self) -> DeviceHandle<Server> {
        DeviceHandle::new(DeviceId::new(0, self.0))
    }
}

impl Device for TestGpu {
    fn from_id(id: DeviceId) -> Self {
        Self(id.index_id)
    }

    fn to_id(&self) -> DeviceId {
        DeviceId::new(32, self.0)
    }
}

impl DeviceOps for TestGpu {
    fn defaults(&self) -> DeviceSettings {
        DeviceSettings::with_dtypes(DType::F32, DType::I32, DType::Bool(BoolStore::Native))
    }
}

/// It has HIP in a child on the simulator.
struct Server(Option<Gpu>);

impl DeviceService for Server {
    fn init(id: DeviceId) -> Self {
        Self(std::env::var_os("SIMGPU_LOG").map(|_| Gpu::on_device(id.index_id.into())))
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Arc::new(())
    }
}

#[derive(Debug)]
struct Runtime;

impl FusionRuntime for Runtime {
    type OptimizationState = ();
    type Optimization = Sum;
    type FusionHandle = ();
    type FusionDevice = TestGpu;

    fn fusers(gpu: TestGpu) -> Vec<Box<dyn OperationFuser<Sum>>> {
        vec![Box::new(Sum { gpu, ..Sum::default() })]
    }
}

struct Run(Box<dyn Fn() + Send + Sync>);

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Run")
    }
}

impl Operation<Runtime> for Run {
    fn execute(&self, _: &mut HandleContainer<()>) -> Result<(), ExecutionError> {
        (self.0)();
        Ok(())
    }
}

/// Both the search for a run of elementwise operations, and their kernel.
#[derive(Clone, Debug, Default)]
struct Sum {
    gpu: TestGpu,
    micros: u32,
    operations: usize,
    is_closed: bool,
}

impl OperationFuser<Self> for Sum {
    fn fuse(&mut self, operation: &OperationIr) {
        let micros = match operation {
            OperationIr::Custom(custom) => custom.id.strip_prefix("elementwise "),
            _ => None,
        };
        match micros.filter(|_| !self.is_closed) {
            Some(micros) => {
                self.micros += micros.parse::<u32>().unwrap();
                self.operations += 1;
            }
            None => self.is_closed = true,
        }
    }

    fn finish(&mut self) -> Self {
        self.clone()
    }

    fn reset(&mut self) {
        *self = Self { gpu: self.gpu, ..Self::default() };
    }

    fn status(&self) -> FuserStatus {
        if self.is_closed { FuserStatus::Closed } else { FuserStatus::Open }
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties { score: self.operations as u64, ready: self.operations > 0 }
    }

    fn len(&self) -> usize {
        self.operations
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<Self>> {
        Box::new(self.clone())
    }
}

impl NumOperations for Sum {
    fn len(&self) -> usize {
        self.operations
    }

    fn name(&self) -> &'static str {
        "sum"
    }
}

impl Optimization<Runtime> for Sum {
    fn execute(&mut self, _: &mut Context<()>, _: &OrderedExecution<Runtime>) {
        self.gpu.launch(self.micros);
    }

    fn to_state(&self) {}

    fn from_state(&gpu: &TestGpu, (): ()) -> Self {
        Self { gpu, ..Self::default() }
    }
}
