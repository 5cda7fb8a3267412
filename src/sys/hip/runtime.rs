//! Streams, events, kernels, copies and graphs, on HIP's first device.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::ptr::null;

use super::call::{Handle, call, library};
use super::compiler::compile;
use crate::base::Error;
use crate::sys::{Library, environment, find};

pub(crate) struct Runtime(Library);

#[derive(Clone, Copy)]
pub(crate) struct Stream(Handle);

#[derive(Clone, Copy)]
pub(crate) struct Event(Handle);

#[derive(Clone, Copy)]
pub(crate) struct Kernel(Handle);

/// A `hipGraphExec_t`.
#[derive(Clone, Copy)]
pub(crate) struct Graph(Handle);

/// Pinned host memory and device memory of one size.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    host: usize,
    device: usize,
    bytes: usize,
}

impl Runtime {
    /// Loads HIP without starting it.
    pub(crate) fn load() -> Result<Self, Error> {
        environment::restoring(|| find::anywhere(&[library("libamdhip64.so")], Ok)).map(Self)
    }

    /// Starts HIP, and gives its version.
    pub(crate) fn start(&self) -> Result<String, Error> {
        let (mut devices, mut version) = (0, 0);
        // SAFETY: the types are those of hip_runtime_api.h, and the pointers are references.
        unsafe {
            call!(self.0, c"hipInit"(0 => c_uint))
                .and_then(|()| call!(self.0, c"hipGetDeviceCount"(&mut devices => *mut c_int)))
                .map_err(|error| Error::unavailable(format!("HIP finds no GPU: {error}")))?;
            call!(self.0, c"hipRuntimeGetVersion"(&mut version => *mut c_int))?;
        }
        Ok(format!("{}.{}.{}", version / 10_000_000, version / 100_000 % 100, version % 100_000))
    }

    /// Compiles kernels of these names. Each work-item does the same arithmetic, and uses no memory.
    pub(crate) fn kernels<const N: usize>(&self, names: [&str; N]) -> Result<[Kernel; N], Error> {
        // The empty `asm` keeps the compiler from dropping the loop, on any AMD architecture.
        const BODY: &str = r#"unsigned x = 1;
            for (int i = 0; i < 20000; i++) { x = x * 1664525u + 1013904223u; asm volatile("" : "+v"(x)); }"#;
        let terminated = |text: String| CString::new(text).unwrap_or_default();
        let source =
            names.map(|name| format!("extern \"C\" __global__ void {name}() {{ {BODY} }}"));
        let code = compile(&terminated(source.join("\n")))?.leak();
        let (mut module, mut kernels) = (0, [Kernel(0); N]);
        // SAFETY: the types are those of hip_runtime_api.h, the code is hiprtc's and is never
        // freed, and the names are terminated.
        unsafe {
            call!(self.0, c"hipModuleLoadData"(&mut module => *mut Handle, code.as_ptr() => *const u8))?;
            for (kernel, name) in kernels.iter_mut().zip(names.map(|it| terminated(it.into()))) {
                call!(self.0, c"hipModuleGetFunction"(
                    &mut kernel.0 => *mut Handle,
                    module => Handle,
                    name.as_ptr() => *const c_char,
                ))?;
            }
        }
        Ok(kernels)
    }

    /// A stream that does not take turns with the default one.
    pub(crate) fn stream(&self) -> Result<Stream, Error> {
        const NON_BLOCKING: c_uint = 1;
        let mut stream = 0;
        // SAFETY: the types are those of hip_runtime_api.h, and the pointer is a reference.
        unsafe {
            call!(self.0, c"hipStreamCreateWithFlags"(
                &mut stream => *mut Handle,
                NON_BLOCKING => c_uint,
            ))?;
        }
        Ok(Stream(stream))
    }

    pub(crate) fn buffers(&self, bytes: usize) -> Result<Buffers, Error> {
        let (mut host, mut device) = (0, 0);
        // SAFETY: the types are those of hip_runtime_api.h, and the pointers are references.
        unsafe {
            call!(self.0, c"hipHostMalloc"(&mut host => *mut usize, bytes => usize, 0 => c_uint))?;
            call!(self.0, c"hipMalloc"(&mut device => *mut usize, bytes => usize))?;
        }
        Ok(Buffers { host, device, bytes })
    }

    /// Launches `groups` workgroups of 256 work-items, which every AMD GPU allows.
    pub(crate) fn launch(&self, kernel: Kernel, groups: u32, stream: Stream) -> Result<(), Error> {
        // SAFETY: the types are those of hip_runtime_api.h, and the kernel takes no parameters.
        unsafe {
            call!(self.0, c"hipModuleLaunchKernel"(
                kernel.0 => Handle,
                groups => c_uint,
                1 => c_uint,
                1 => c_uint,
                256 => c_uint,
                1 => c_uint,
                1 => c_uint,
                0 => c_uint,
                stream.0 => Handle,
                &0 => *const usize,
                null() => *const usize,
            ))
        }
    }

    /// Copies the host's buffer to the device's, and back.
    pub(crate) fn copy_both_ways(&self, buffers: Buffers, stream: Stream) -> Result<(), Error> {
        const HOST_TO_DEVICE: c_int = 1;
        const DEVICE_TO_HOST: c_int = 2;
        let Buffers { host, device, bytes } = buffers;
        for (to, from, kind) in [(device, host, HOST_TO_DEVICE), (host, device, DEVICE_TO_HOST)] {
            // SAFETY: the types are those of hip_runtime_api.h, and both buffers have that size.
            unsafe {
                call!(self.0, c"hipMemcpyAsync"(
                    to => usize,
                    from => usize,
                    bytes => usize,
                    kind => c_int,
                    stream.0 => Handle,
                ))?;
            }
        }
        Ok(())
    }

    /// A new event, which happens when the work now on `stream` is done.
    pub(crate) fn record(&self, stream: Stream) -> Result<Event, Error> {
        let mut event = 0;
        // SAFETY: the types are those of hip_runtime_api.h, and the pointer is a reference.
        unsafe {
            call!(self.0, c"hipEventCreateWithFlags"(&mut event => *mut Handle, 0 => c_uint))?;
            call!(self.0, c"hipEventRecord"(event => Handle, stream.0 => Handle))?;
        }
        Ok(Event(event))
    }

    /// The time between two events that have happened.
    pub(crate) fn elapsed_ns(&self, start: Event, end: Event) -> Result<u64, Error> {
        let mut ms = 0.0;
        // SAFETY: the types are those of hip_runtime_api.h, and the pointer is a reference.
        unsafe {
            call!(self.0, c"hipEventElapsedTime"(
                &mut ms => *mut f32,
                start.0 => Handle,
                end.0 => Handle,
            ))?;
        }
        Ok((f64::from(ms) * 1e6) as u64)
    }

    /// Makes later work on `stream` wait for the work now on `earlier`.
    pub(crate) fn order_after(&self, stream: Stream, earlier: Stream) -> Result<(), Error> {
        let event = self.record(earlier)?;
        // SAFETY: the types are those of hip_runtime_api.h.
        unsafe {
            call!(self.0, c"hipStreamWaitEvent"(stream.0 => Handle, event.0 => Handle, 0 => c_uint))
        }
    }

    pub(crate) fn wait_for(&self, stream: Stream) -> Result<(), Error> {
        // SAFETY: the type is that of hip_runtime_api.h.
        unsafe { call!(self.0, c"hipStreamSynchronize"(stream.0 => Handle)) }
    }

    /// Makes a graph of what `body` puts on `stream`, without running it.
    pub(crate) fn capture(
        &self,
        stream: Stream,
        body: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Graph, Error> {
        const GLOBAL: c_int = 0;
        let (mut template, mut graph) = (0, 0);
        // SAFETY: the types are those of hip_runtime_api.h, and the pointers are references.
        unsafe {
            call!(self.0, c"hipStreamBeginCapture"(stream.0 => Handle, GLOBAL => c_int))?;
            let captured = body();
            let ended = call!(self.0, c"hipStreamEndCapture"(stream.0 => Handle, &mut template => *mut Handle));
            captured.and(ended)?;
            call!(self.0, c"hipGraphInstantiateWithFlags"(
                &mut graph => *mut Handle,
                template => Handle,
                0 => u64,
            ))?;
        }
        Ok(Graph(graph))
    }

    pub(crate) fn replay(&self, graph: Graph, stream: Stream) -> Result<(), Error> {
        // SAFETY: the types are those of hip_runtime_api.h.
        unsafe { call!(self.0, c"hipGraphLaunch"(graph.0 => Handle, stream.0 => Handle)) }
    }
}
