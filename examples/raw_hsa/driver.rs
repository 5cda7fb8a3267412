//! What a program that owns its HSA queues does by itself: loading code, allocating memory and
//! writing packets. It panics on any error, and frees nothing.
#![allow(dead_code, reason = "the tests use more of it than the example")]

use std::ffi::{CString, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use libloading::Library;
use tracing_roctx::hsa::{Agent, Kernel, Runtime};

/// Calls a function by name. Each argument must have its C type already.
macro_rules! call {
    (@inferred $value:expr) => { _ };
    ($library:expr, $name:ident($($value:expr),*) -> $result:ty) => {{
        let name = stringify!($name);
        // SAFETY: the types are those of AMD's headers, and pointers outlive the call.
        unsafe {
            let function =
                $library.get::<unsafe extern "C" fn($(call!(@inferred $value)),*) -> $result>(name);
            function.expect(name)($($value),*)
        }
    }};
    ($library:expr, $name:ident $arguments:tt) => {
        assert_eq!(call!($library, $name $arguments -> u32), 0, stringify!($name))
    };
}

const NULL: *const c_void = null();
const PACKETS: u32 = 4096;
const WORKGROUP_SIZE: u16 = 100;

/// `hsa_kernel_dispatch_packet_t`.
#[repr(C)]
struct Packet {
    header_and_dimensions: u32,
    workgroup: [u16; 4],
    grid: [u32; 3],
    scratch_bytes: u32,
    lds_bytes: u32,
    kernel_object: u64,
    arguments: usize,
    reserved: u64,
    completion_signal: u64,
}
const _: () = assert!(size_of::<Packet>() == 64);
const _: () = assert!(std::mem::offset_of!(Packet, kernel_object) == 32);

/// The start of `hsa_queue_t`.
#[repr(C)]
struct QueueHeader {
    kind_and_features: [u32; 2],
    packets: *mut Packet,
    doorbell: u64,
}
const _: () = assert!(std::mem::offset_of!(QueueHeader, doorbell) == 16);

/// Memory, and the agent that it belongs to.
pub struct Buffer {
    pub address: usize,
    pub bytes: usize,
    pub owner: Agent,
}

pub struct Driver {
    hsa: Library,
    agents: Vec<u64>,
}

impl Driver {
    pub fn new(runtime: &Runtime) -> Self {
        // SAFETY: `runtime` has loaded the library already.
        let hsa = unsafe { Library::new("libhsa-runtime64.so.1") }.unwrap();
        Self { hsa, agents: runtime.agents().unwrap().iter().map(Agent::raw).collect() }
    }

    /// Loads a code object, and gives the handle of its executable.
    pub fn load(&self, gpu: &Agent, code: Vec<u8>) -> u64 {
        const FULL_PROFILE: u32 = 1;
        let (code, mut reader, mut executable) = (code.leak(), 0u64, 0u64);
        let (start, length) = (code.as_ptr(), code.len());
        call!(self.hsa, hsa_code_object_reader_create_from_memory(start, length, &raw mut reader));
        call!(self.hsa, hsa_executable_create_alt(FULL_PROFILE, 0u32, NULL, &raw mut executable));
        let gpu = gpu.raw();
        call!(self.hsa, hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
        call!(self.hsa, hsa_executable_freeze(executable, NULL));
        executable
    }

    /// Creates an `hsa_queue_t` for any number of producers.
    pub fn queue(&self, gpu: &Agent) -> *mut c_void {
        let (mut queue, gpu, any) = (null_mut::<c_void>(), gpu.raw(), u32::MAX);
        call!(self.hsa, hsa_queue_create(gpu, PACKETS, 0u32, NULL, NULL, any, any, &raw mut queue));
        queue
    }

    /// Memory of `owner` that every agent can reach. A CPU's can hold kernel arguments.
    pub fn allocate(&self, owner: &Agent, bytes: usize) -> Buffer {
        let mut pools = owner.memory_pools().unwrap();
        pools.retain(|pool| pool.granule.is_some());
        let pool = pools.iter().find(|pool| pool.holds_kernel_arguments).unwrap_or(&pools[0]).raw;
        let mut address = 0usize;
        call!(self.hsa, hsa_amd_memory_pool_allocate(pool, bytes, 0u32, &raw mut address));
        let (count, agents) = (self.agents.len() as u32, self.agents.as_ptr());
        call!(self.hsa, hsa_amd_agents_allow_access(count, agents, NULL, address));
        Buffer { address, bytes, owner: owner.clone() }
    }

    /// Starts a copy, which waits for the signals in `after`.
    pub fn copy(&self, from: &Buffer, to: &Buffer, after: &[u64], signal: u64) {
        assert!(from.bytes <= to.bytes);
        call!(
            self.hsa,
            hsa_amd_memory_async_copy(
                to.address,
                to.owner.raw(),
                from.address,
                from.owner.raw(),
                from.bytes,
                after.len() as u32,
                if after.is_empty() { null() } else { after.as_ptr() },
                signal
            )
        );
    }

    /// Runs `groups` workgroups of 100. On the simulator each takes 1 µs.
    ///
    /// # Safety
    /// `queue` must come from [`Self::queue`], and `arguments` must suit `kernel`.
    pub unsafe fn dispatch(
        &self,
        queue: *mut c_void,
        kernel: &Kernel,
        arguments: &Buffer,
        groups: u32,
        signal: u64,
    ) {
        const INVALID: u32 = 1;
        /// A dispatch in one dimension, behind a barrier, with system-wide fences.
        const DISPATCH: u32 = 2 | 1 << 8 | 2 << 9 | 2 << 11 | 1 << 16;

        let index = call!(self.hsa, hsa_queue_add_write_index_relaxed(queue, 1u64) -> u64);
        let read = || call!(self.hsa, hsa_queue_load_read_index_scacquire(queue) -> u64);
        while index - read() >= PACKETS.into() {
            std::thread::yield_now();
        }
        // SAFETY: the slot at `index` is ours until its header is written, which comes last.
        let doorbell = unsafe {
            let queue = &*queue.cast::<QueueHeader>();
            let slot = queue.packets.add(index as usize % PACKETS as usize);
            slot.write(Packet {
                header_and_dimensions: INVALID,
                workgroup: [WORKGROUP_SIZE, 1, 1, 0],
                grid: [groups * u32::from(WORKGROUP_SIZE), 1, 1],
                scratch_bytes: kernel.scratch_bytes,
                lds_bytes: kernel.lds_bytes,
                kernel_object: kernel.object,
                arguments: arguments.address,
                reserved: 0,
                completion_signal: signal,
            });
            AtomicU32::from_ptr(slot.cast()).store(DISPATCH, Ordering::Release);
            queue.doorbell
        };
        call!(self.hsa, hsa_signal_store_screlease(doorbell, index) -> ());
    }

    /// Creates a signal without the crate's help.
    pub fn create_signal(&self, value: i64) -> u64 {
        let mut signal = 0u64;
        call!(self.hsa, hsa_signal_create(value, 0u32, NULL, &raw mut signal));
        signal
    }

    pub fn destroy_signal(&self, signal: u64) {
        call!(self.hsa, hsa_signal_destroy(signal));
    }

    pub fn is_started(&self) -> bool {
        let mut major_version = 0u16;
        call!(self.hsa, hsa_system_get_info(0u32, &raw mut major_version) -> u32) == 0
    }
}

/// Makes a code object with hiprtc, which is only a compiler and does not bring in HIP's runtime.
pub fn compile(source: &str, gpu: &Agent) -> Vec<u8> {
    let root = std::env::var_os("ROCM_PATH").map_or("/opt/rocm".into(), PathBuf::from);
    // SAFETY: this is AMD's library.
    let rtc = unsafe { Library::new(root.join("lib/libhiprtc.so")) };
    let rtc = Box::leak(Box::new(rtc.expect("hiprtc, under ROCM_PATH")));
    let source = CString::new(source).unwrap();
    let target = CString::new(format!("--offload-arch={}", gpu.name().unwrap())).unwrap();
    let (mut program, mut size) = (0usize, 0usize);
    call!(rtc, hiprtcCreateProgram(&raw mut program, source.as_ptr(), NULL, 0i32, NULL, NULL));
    let options = [target.as_ptr()];
    call!(rtc, hiprtcCompileProgram(program, 1i32, options.as_ptr()));
    call!(rtc, hiprtcGetCodeSize(program, &raw mut size));
    let mut code = vec![0u8; size];
    call!(rtc, hiprtcGetCode(program, code.as_mut_ptr()));
    code
}
