//! The calls that roctracer's source makes to HIP, to learn what a launch did and to make HIP
//! report finished work. None of them makes one stream wait for another, or spoils a capture.

use std::ffi::c_int;

use rustc_hash::FxHashSet;

use super::install::Hip;
use crate::base::Error;

/// The stream handles that are constants, not addresses. The first two name the same stream.
pub(crate) const DEFAULT_STREAM: usize = 0;
pub(crate) const LEGACY_STREAM: usize = 1;
pub(crate) const PER_THREAD_STREAM: usize = 2;

const NOT_READY: c_int = 600;

/// HIP must have started before any method is called.
///
/// A stream must not be destroyed during a call. The calls overwrite the thread's last error, so on
/// a thread of the program they belong before a call of its own, or after one that succeeded.
pub(crate) struct HipCalls {
    peek_at_last_error: unsafe extern "C" fn() -> c_int,
    /// `hipExtGetLastError`, from HIP 7. Up to HIP 6 the last error is that of the last call.
    take_last_result: Option<unsafe extern "C" fn() -> c_int>,
    exchange_capture_mode: unsafe extern "C" fn(&mut c_int) -> c_int,
    device_of: unsafe extern "C" fn(usize) -> c_int,
    device_count: unsafe extern "C" fn(&mut c_int) -> c_int,
    set_device: unsafe extern "C" fn(c_int) -> c_int,
    is_capturing: unsafe extern "C" fn(usize, &mut c_int) -> c_int,
    query: unsafe extern "C" fn(usize) -> c_int,
    synchronize: unsafe extern "C" fn(usize) -> c_int,
    allocate: unsafe extern "C" fn(&mut usize, usize) -> c_int,
    free: unsafe extern "C" fn(usize) -> c_int,
    driver_version: unsafe extern "C" fn(&mut c_int) -> c_int,
    graphs: Option<GraphCalls>,
}

struct GraphCalls {
    nodes: unsafe extern "C" fn(usize, *mut usize, &mut usize) -> c_int,
    edges: unsafe extern "C" fn(usize, *mut usize, *mut usize, &mut usize) -> c_int,
    node_type: unsafe extern "C" fn(usize, &mut c_int) -> c_int,
    kernel_parameters: unsafe extern "C" fn(usize, &mut [usize; 8]) -> c_int,
}

/// What a graph holds, apart from its child graphs.
#[derive(Debug, Default)]
pub(crate) struct GraphNodes {
    /// The function of each kernel node, each after those that it depends on.
    pub(crate) functions: Vec<usize>,
    /// How many nodes are copies or fills.
    pub(crate) transfers: usize,
    /// No other node brings a record.
    pub(crate) has_only_kernels: bool,
    /// The nodes run one at a time.
    pub(crate) is_chain: bool,
}

impl HipCalls {
    pub(crate) fn bind(hip: &Hip) -> Result<Self, Error> {
        let library = &hip.library;
        // SAFETY: the fields have the types of HIP's headers.
        unsafe {
            let graphs = || {
                Some(GraphCalls {
                    nodes: library.symbol(c"hipGraphGetNodes")?,
                    edges: library.symbol(c"hipGraphGetEdges")?,
                    node_type: library.symbol(c"hipGraphNodeGetType")?,
                    kernel_parameters: library.symbol(c"hipGraphKernelNodeGetParams")?,
                })
            };
            Ok(Self {
                peek_at_last_error: library.required(c"hipPeekAtLastError")?,
                take_last_result: (library.symbol(c"hipExtGetLastError"))
                    .filter(|_| hip.major_version >= Some(7)),
                exchange_capture_mode: library.required(c"hipThreadExchangeStreamCaptureMode")?,
                device_of: library.required(c"hipGetStreamDeviceId")?,
                device_count: library.required(c"hipGetDeviceCount")?,
                set_device: library.required(c"hipSetDevice")?,
                is_capturing: library.required(c"hipStreamIsCapturing")?,
                query: library.required(c"hipStreamQuery")?,
                synchronize: library.required(c"hipStreamSynchronize")?,
                allocate: library.required(c"hipMalloc")?,
                free: library.required(c"hipFree")?,
                driver_version: library.required(c"hipDriverGetVersion")?,
                graphs: graphs(),
            })
        }
    }

    /// Whether this thread's last call failed. What the program can read of that stays the same.
    pub(crate) fn has_failed(&self) -> bool {
        // SAFETY: neither call takes an argument.
        unsafe {
            // HIP 7's peek makes the last error the last result, which puts back what was taken.
            self.take_last_result.is_none_or(|take| take() != 0) && (self.peek_at_last_error)() != 0
        }
    }

    /// HIP's ordinal, or `None` for what is no stream. It leaves the last error as it is.
    #[inline]
    pub(crate) fn device_of(&self, stream: usize) -> Option<u32> {
        // These belong to the current device. Naming the per-thread one could create it.
        let stream = if stream <= PER_THREAD_STREAM { DEFAULT_STREAM } else { stream };
        // SAFETY: HIP looks the handle up in its list of streams before it uses it.
        unsafe { (self.device_of)(stream) }.try_into().ok()
    }

    pub(crate) fn device_count(&self) -> u32 {
        let mut count = 0;
        // SAFETY: the argument is a reference.
        unsafe { (self.device_count)(&mut count) };
        count as u32
    }

    /// Returns whether `device` is now this thread's current one.
    pub(crate) fn set_device(&self, device: u32) -> bool {
        // SAFETY: HIP checks the number.
        unsafe { (self.set_device)(device as c_int) == 0 }
    }

    /// Whether work on `stream` goes into a graph instead of running. `None` if it is no stream.
    pub(crate) fn is_capturing(&self, stream: usize) -> Option<bool> {
        if stream <= LEGACY_STREAM {
            return Some(false);
        }
        self.device_of(stream)?;
        let mut status = 0;
        // SAFETY: HIP has just found the stream. HIP 7's other calls would not check that.
        (unsafe { (self.is_capturing)(stream, &mut status) } == 0).then_some(status != 0)
    }

    /// Returns whether the stream is idle, or `None` if it cannot be asked. HIP then reports the
    /// stream's work as soon as it is done, unless the last thing on the stream is an event.
    ///
    /// A host function would serve in both cases, but it holds the stream until HIP's handler has
    /// run, and while tracing is on that handler can end up waiting for the very same signal.
    pub(crate) fn query(&self, stream: usize) -> Option<bool> {
        // Asked by its other handle, the default stream is made to wait for all blocking streams.
        let stream = stream.max(LEGACY_STREAM);
        if self.is_capturing(stream)? {
            return None;
        }
        // SAFETY: `is_capturing` has checked the stream.
        let status = self.beside_captures(|| unsafe { (self.query)(stream) })?;
        [0, NOT_READY].contains(&status).then_some(status == 0)
    }

    /// Makes a stream that `query` has just found idle report its work, also behind an event. The
    /// default stream is left alone, as waiting for it makes it wait for all blocking streams.
    pub(crate) fn synchronize(&self, stream: usize) {
        if stream > LEGACY_STREAM && self.device_of(stream).is_some() {
            // SAFETY: HIP has just found the stream.
            self.beside_captures(|| unsafe { (self.synchronize)(stream) });
        }
    }

    /// Waits for each stream of the device in turn, HIP's own too, which makes them report their
    /// work. Returns whether it did.
    ///
    /// Freeing memory does that. `hipDeviceSynchronize` would spoil every capture that is open.
    pub(crate) fn wait_for_device(&self, device: u32) -> bool {
        let mut address = 0;
        // SAFETY: the first call takes a reference, and the second frees what the first gave.
        let wait = || unsafe { (self.allocate)(&mut address, 1) == 0 && (self.free)(address) == 0 };
        self.set_device(device) && self.beside_captures(wait) == Some(true)
    }

    /// Makes the call that is known as `Effect::Probe`.
    pub(crate) fn probe(&self) {
        // SAFETY: the argument is a reference.
        unsafe { (self.driver_version)(&mut 0) };
    }

    /// In any capture mode but the relaxed one, a call can spoil the captures of other streams.
    fn beside_captures<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        const RELAXED: c_int = 2;
        let mut mode = RELAXED;
        // SAFETY: the argument is a reference.
        let mut exchange = || unsafe { (self.exchange_capture_mode)(&mut mode) } == 0;
        let result = exchange().then(call)?;
        exchange();
        Some(result)
    }

    /// # Safety
    /// `graph` must be a `hipGraph_t` that nobody changes meanwhile.
    pub(super) unsafe fn nodes_of(&self, graph: usize) -> Option<GraphNodes> {
        const KERNEL: c_int = 0;
        const COPY_AND_FILL: [c_int; 2] = [1, 2];
        /// A host function, an empty node, and waiting for or recording an event.
        const NO_WORK: [c_int; 4] = [3, 5, 6, 7];
        /// The place of `func` among the words of `hipKernelNodeParams`.
        const FUNCTION: usize = 3;
        let calls = self.graphs.as_ref()?;
        let (none, check) = (std::ptr::null_mut(), |status| (status == 0).then_some(()));
        let mut found = GraphNodes { has_only_kernels: true, ..GraphNodes::default() };
        // SAFETY: the caller vouches for the graph, and each array has the length given with it.
        unsafe {
            let (mut node_count, mut edge_count) = (0, 0);
            check((calls.nodes)(graph, none, &mut node_count))?;
            check((calls.edges)(graph, none, none, &mut edge_count))?;
            let [mut nodes, mut from, mut to] =
                [node_count, edge_count, edge_count].map(|n| vec![0; n]);
            check((calls.nodes)(graph, nodes.as_mut_ptr(), &mut node_count))?;
            check((calls.edges)(graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut edge_count))?;
            let edges: FxHashSet<_> = from.into_iter().zip(to).collect();
            found.is_chain = nodes.windows(2).all(|pair| edges.contains(&(pair[0], pair[1])));
            for node in nodes {
                let (mut kind, mut parameters) = (KERNEL, [0; 8]);
                check((calls.node_type)(node, &mut kind))?;
                if kind == KERNEL {
                    check((calls.kernel_parameters)(node, &mut parameters))?;
                    found.functions.push(parameters[FUNCTION]);
                }
                found.transfers += usize::from(COPY_AND_FILL.contains(&kind));
                found.has_only_kernels &= kind == KERNEL || NO_WORK.contains(&kind);
            }
        }
        Some(found)
    }
}
