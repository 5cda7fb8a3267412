//! Just enough of HIP for the examples, tests and benchmarks, opened at run time as cubecl does.
//!
//! It stands for the GPU library of a real program, and panics on any error.
#![allow(dead_code, reason = "each program uses a part")]

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use libloading::Library;

/// One of HIP's opaque pointers, which any thread may use.
type Handle = usize;

#[derive(Clone, Copy, Debug)]
pub struct Module(Handle);

#[derive(Clone, Copy, Debug)]
pub struct Kernel(Handle);

#[derive(Clone, Copy, Debug)]
pub struct Stream(pub Handle);

#[derive(Clone, Copy, Debug)]
pub struct Graph(Handle);

/// Memory that is never freed.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub address: usize,
    pub bytes: usize,
}

/// HIP's `hipMemcpyKind`.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    Inferred,
}

impl Stream {
    pub const DEFAULT: Self = Self(0);
}

/// Calls a function by name, with each argument's C type, and gives its status.
macro_rules! status {
    ($library:expr, $name:ident($($value:expr => $type:ty),* $(,)?)) => {{
        let name = concat!(stringify!($name), "\0");
        // SAFETY: the types are those of HIP's headers, and pointers outlive the call.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(name);
            function.expect(name)($($value),*)
        }
    }};
}

macro_rules! call {
    ($library:expr, $name:ident $arguments:tt) => {
        assert_eq!(status!($library, $name $arguments), 0, stringify!($name))
    };
}

type Launch = unsafe extern "C" fn(
    Handle,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    Handle,
    *mut c_void,
    *mut c_void,
) -> c_int;

pub struct Hip {
    library: Library,
    launch: Launch,
}

fn open(name: &str) -> Library {
    let named = std::env::var_os("ROCM_PATH").map(|root| PathBuf::from(root).join("lib"));
    let folders = named.into_iter().chain(["".into(), "/opt/rocm/lib".into()]);
    let mut errors = Vec::new();
    for folder in folders {
        // SAFETY: these are AMD's libraries.
        match unsafe { Library::new(folder.join(name)) } {
            Ok(library) => return library,
            Err(error) => errors.push(error),
        }
    }
    panic!("{name} was not found; set ROCM_PATH: {errors:?}")
}

impl Hip {
    /// Loads HIP for good, and starts it.
    pub fn open() -> &'static Self {
        let library = open("libamdhip64.so");
        call!(library, hipInit(0 => c_uint));
        // SAFETY: `Launch` is the function's type, and the library is never closed.
        let launch = *unsafe { library.get::<Launch>("hipModuleLaunchKernel") }.unwrap();
        Box::leak(Box::new(Self { library, launch }))
    }

    /// Compiles kernels for the current device.
    pub fn compile(&self, source: &str) -> Vec<u8> {
        let rtc = Box::leak(Box::new(open("libhiprtc.so")));
        let source = CString::new(source).unwrap();
        let (mut program, mut size): (Handle, usize) = (0, 0);
        call!(rtc, hiprtcCreateProgram(
            &mut program => *mut Handle,
            source.as_ptr() => *const c_char,
            c"kernels.hip".as_ptr() => *const c_char,
            0 => c_int,
            null() => *const c_void,
            null() => *const c_void,
        ));
        call!(rtc, hiprtcCompileProgram(program => Handle, 0 => c_int, null() => *const c_void));
        call!(rtc, hiprtcGetCodeSize(program => Handle, &mut size => *mut usize));
        let mut code = vec![0; size];
        call!(rtc, hiprtcGetCode(program => Handle, code.as_mut_ptr() => *mut u8));
        call!(rtc, hiprtcDestroyProgram(&mut program => *mut Handle));
        code
    }

    /// Loads compiled kernels on the current device.
    pub fn load(&self, code: Vec<u8>) -> Module {
        let (mut module, code) = (0, code.leak().as_ptr());
        call!(self.library, hipModuleLoadData(&mut module => *mut Handle, code => *const u8));
        Module(module)
    }

    pub fn kernel(&self, module: Module, symbol: &str) -> Kernel {
        let (mut kernel, symbol) = (0, CString::new(symbol).unwrap());
        call!(self.library, hipModuleGetFunction(
            &mut kernel => *mut Handle,
            module.0 => Handle,
            symbol.as_ptr() => *const c_char,
        ));
        Kernel(kernel)
    }

    /// Launches a kernel without parameters, on `groups` workgroups of 100 work-items.
    pub fn launch(&self, kernel: Kernel, groups: u32, stream: Stream) {
        assert_eq!(self.try_launch(kernel, [groups, 1, 1], [100, 1, 1], 0, stream), 0);
    }

    pub fn try_launch(
        &self,
        kernel: Kernel,
        [x, y, z]: [u32; 3],
        [width, height, depth]: [u32; 3],
        lds_bytes: u32,
        stream: Stream,
    ) -> c_int {
        let none = null_mut();
        // SAFETY: the kernel takes no parameters, and HIP checks the rest.
        unsafe {
            (self.launch)(kernel.0, x, y, z, width, height, depth, lds_bytes, stream.0, none, none)
        }
    }

    pub fn set_device(&self, ordinal: i32) {
        call!(self.library, hipSetDevice(ordinal => c_int));
    }

    /// A stream that does not wait for the default one.
    pub fn stream(&self) -> Stream {
        let mut stream = 0;
        call!(self.library, hipStreamCreateWithFlags(&mut stream => *mut Handle, 1 => c_uint));
        Stream(stream)
    }

    pub fn destroy(&self, stream: Stream) {
        call!(self.library, hipStreamDestroy(stream.0 => Handle));
    }

    pub fn wait_for(&self, stream: Stream) {
        call!(self.library, hipStreamSynchronize(stream.0 => Handle));
    }

    pub fn wait_for_device(&self) {
        call!(self.library, hipDeviceSynchronize());
    }

    /// Waits through an event, as cubecl does.
    pub fn wait_by_event(&self, stream: Stream) {
        let mut event: Handle = 0;
        call!(self.library, hipEventCreateWithFlags(&mut event => *mut Handle, 0 => c_uint));
        call!(self.library, hipEventRecord(event => Handle, stream.0 => Handle));
        call!(self.library, hipEventSynchronize(event => Handle));
        call!(self.library, hipEventDestroy(event => Handle));
    }

    pub fn is_done(&self, stream: Stream) -> bool {
        status!(self.library, hipStreamQuery(stream.0 => Handle)) == 0
    }

    pub fn take_last_error(&self) -> c_int {
        status!(self.library, hipGetLastError())
    }

    /// Runs `step` on a thread of HIP's, in its turn on the stream.
    pub fn host_step<F: FnOnce() + Send + 'static>(&self, stream: Stream, step: F) {
        extern "C" fn run<F: FnOnce()>(step: *mut F) {
            // SAFETY: HIP passes the box from below, once.
            (unsafe { Box::from_raw(step) })();
        }
        call!(self.library, hipLaunchHostFunc(
            stream.0 => Handle,
            run::<F> => extern "C" fn(*mut F),
            Box::into_raw(Box::new(step)) => *mut F,
        ));
    }

    pub fn device_memory(&self, bytes: usize) -> Buffer {
        let mut address = 0;
        call!(self.library, hipMalloc(&mut address => *mut usize, bytes => usize));
        Buffer { address, bytes }
    }

    pub fn pinned_memory(&self, bytes: usize) -> Buffer {
        let mut address = 0;
        call!(self.library, hipHostMalloc(&mut address => *mut usize, bytes => usize, 0 => c_uint));
        Buffer { address, bytes }
    }

    pub fn pageable_memory(&self, bytes: usize) -> Buffer {
        Buffer { address: vec![1u8; bytes].leak().as_mut_ptr() as usize, bytes }
    }

    /// Copies as much as both buffers hold.
    pub fn copy(&self, from: Buffer, to: Buffer, route: Route, stream: Stream) {
        call!(self.library, hipMemcpyAsync(
            to.address => usize,
            from.address => usize,
            from.bytes.min(to.bytes) => usize,
            route as c_int => c_int,
            stream.0 => Handle,
        ));
    }

    /// As [`Self::copy`], through the call that has the direction in its name.
    pub fn upload(&self, from: Buffer, to: Buffer, stream: Stream) {
        call!(self.library, hipMemcpyHtoDAsync(
            to.address => usize,
            from.address => usize,
            from.bytes.min(to.bytes) => usize,
            stream.0 => Handle,
        ));
    }

    pub fn zero(&self, buffer: Buffer, stream: Stream) {
        call!(self.library, hipMemsetAsync(
            buffer.address => usize,
            0 => c_int,
            buffer.bytes => usize,
            stream.0 => Handle,
        ));
    }

    /// Makes a graph of what `body` puts on `stream`, without running it.
    pub fn capture(&self, stream: Stream, body: impl FnOnce()) -> Graph {
        let (mut graph, mut runnable): (Handle, Handle) = (0, 0);
        call!(self.library, hipStreamBeginCapture(stream.0 => Handle, 0 => c_int));
        body();
        call!(self.library, hipStreamEndCapture(stream.0 => Handle, &mut graph => *mut Handle));
        call!(self.library, hipGraphInstantiateWithFlags(
            &mut runnable => *mut Handle,
            graph => Handle,
            0 => u64,
        ));
        Graph(runnable)
    }

    pub fn replay(&self, graph: Graph, stream: Stream) {
        call!(self.library, hipGraphLaunch(graph.0 => Handle, stream.0 => Handle));
    }
}
