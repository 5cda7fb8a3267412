//! Allocates, copies and fills memory.

use std::ffi::{c_int, c_uint};

use super::library::{Handle, Hip, call, status};
use super::streams::Stream;

/// Memory that lasts until [`Hip::free`].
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

/// Device memory that has no address yet: HIP's `hipMemGenericAllocationHandle_t`.
#[derive(Clone, Copy, Debug)]
pub struct PhysicalMemory {
    pub handle: Handle,
    pub bytes: usize,
}

impl Hip {
    pub fn device_memory(&self, bytes: usize) -> Buffer {
        let mut address = 0;
        call!(self, hipMalloc(&mut address => *mut usize, bytes => usize));
        Buffer { address, bytes }
    }

    pub fn try_device_memory(&self, bytes: usize) -> Result<Buffer, c_int> {
        let mut address = 0;
        match status!(self, hipMalloc(&mut address => *mut usize, bytes => usize)) {
            0 => Ok(Buffer { address, bytes }),
            error => Err(error),
        }
    }

    /// Rows of at least `width` bytes, which HIP pads.
    pub fn pitched_memory(&self, width: usize, height: usize) -> Buffer {
        let (mut address, mut pitch) = (0, 0);
        call!(self, hipMallocPitch(
            &mut address => *mut usize,
            &mut pitch => *mut usize,
            width => usize,
            height => usize,
        ));
        Buffer { address, bytes: pitch * height }
    }

    /// Memory that moves between the host and the device by itself.
    pub fn managed_memory(&self, bytes: usize) -> Buffer {
        const ATTACH_GLOBAL: c_uint = 1;
        let mut address = 0;
        call!(self, hipMallocManaged(
            &mut address => *mut usize,
            bytes => usize,
            ATTACH_GLOBAL => c_uint,
        ));
        Buffer { address, bytes }
    }

    /// Device memory for the later work on `stream`. See [`Self::free_async`].
    pub fn async_memory(&self, bytes: usize, stream: Stream) -> Buffer {
        let mut address = 0;
        call!(self, hipMallocAsync(&mut address => *mut usize, bytes => usize, stream.0 => Handle));
        Buffer { address, bytes }
    }

    /// As [`Self::async_memory`], from the default pool of the device with that ordinal.
    pub fn pooled_memory(&self, bytes: usize, ordinal: i32, stream: Stream) -> Buffer {
        let (mut address, mut pool) = (0, 0);
        call!(self, hipDeviceGetDefaultMemPool(&mut pool => *mut Handle, ordinal => c_int));
        call!(self, hipMallocFromPoolAsync(
            &mut address => *mut usize,
            bytes => usize,
            pool => Handle,
            stream.0 => Handle,
        ));
        Buffer { address, bytes }
    }

    /// `bytes` must be a multiple of the page size.
    pub fn physical_memory(&self, bytes: usize, ordinal: i32) -> PhysicalMemory {
        // A `hipMemAllocationProp` that says "pinned, on this device".
        let (mut handle, properties) = (0, [1, 0, 1, ordinal, 0, 0, 0, 0]);
        call!(self, hipMemCreate(
            &mut handle => *mut Handle,
            bytes => usize,
            &properties => *const [c_int; 8],
            0 => u64,
        ));
        PhysicalMemory { handle, bytes }
    }

    /// Gives the memory an address, which keeps it alive until [`Self::unmap`].
    pub fn map(&self, PhysicalMemory { handle, bytes }: PhysicalMemory) -> Buffer {
        let mut address = 0;
        call!(self, hipMemAddressReserve(
            &mut address => *mut usize,
            bytes => usize,
            0 => usize,
            0 => usize,
            0 => u64,
        ));
        call!(self, hipMemMap(
            address => usize,
            bytes => usize,
            0 => usize,
            handle => Handle,
            0 => u64,
        ));
        Buffer { address, bytes }
    }

    pub fn unmap(&self, buffer: Buffer) {
        call!(self, hipMemUnmap(buffer.address => usize, buffer.bytes => usize));
    }

    pub fn release(&self, memory: PhysicalMemory) {
        call!(self, hipMemRelease(memory.handle => Handle));
    }

    /// Pins pageable memory, until [`Self::unregister`].
    pub fn register(&self, buffer: Buffer) {
        call!(self, hipHostRegister(buffer.address => usize, buffer.bytes => usize, 0 => c_uint));
    }

    pub fn unregister(&self, buffer: Buffer) {
        call!(self, hipHostUnregister(buffer.address => usize));
    }

    pub fn pinned_memory(&self, bytes: usize) -> Buffer {
        let mut address = 0;
        call!(self, hipHostMalloc(&mut address => *mut usize, bytes => usize, 0 => c_uint));
        Buffer { address, bytes }
    }

    pub fn pageable_memory(&self, bytes: usize) -> Buffer {
        Buffer { address: vec![1u8; bytes].leak().as_mut_ptr() as usize, bytes }
    }

    /// Copies as much as both buffers hold.
    pub fn copy(&self, from: Buffer, to: Buffer, route: Route, stream: Stream) {
        call!(self, hipMemcpyAsync(
            to.address => usize,
            from.address => usize,
            from.bytes.min(to.bytes) => usize,
            route as c_int => c_int,
            stream.0 => Handle,
        ));
    }

    /// As [`Self::copy`], through the call that has the direction in its name.
    pub fn upload(&self, from: Buffer, to: Buffer, stream: Stream) {
        call!(self, hipMemcpyHtoDAsync(
            to.address => usize,
            from.address => usize,
            from.bytes.min(to.bytes) => usize,
            stream.0 => Handle,
        ));
    }

    pub fn zero(&self, buffer: Buffer, stream: Stream) {
        call!(self, hipMemsetAsync(
            buffer.address => usize,
            0 => c_int,
            buffer.bytes => usize,
            stream.0 => Handle,
        ));
    }

    /// As [`Self::copy`], on the default stream, and returns when the copy is done.
    pub fn copy_blocking(&self, from: Buffer, to: Buffer, route: Route) {
        call!(self, hipMemcpy(
            to.address => usize,
            from.address => usize,
            from.bytes.min(to.bytes) => usize,
            route as c_int => c_int,
        ));
    }

    /// As [`Self::copy`], and returns when the copy is done.
    pub fn copy_blocking_on(&self, from: Buffer, to: Buffer, route: Route, stream: Stream) {
        call!(self, hipMemcpyWithStream(
            to.address => usize,
            from.address => usize,
            from.bytes.min(to.bytes) => usize,
            route as c_int => c_int,
            stream.0 => Handle,
        ));
    }

    /// Frees device memory, for which HIP first waits for the device.
    pub fn free(&self, buffer: Buffer) {
        call!(self, hipFree(buffer.address => usize));
    }

    /// Frees pinned memory, for which HIP waits as for [`Self::free`].
    pub fn free_pinned(&self, buffer: Buffer) {
        call!(self, hipHostFree(buffer.address => usize));
    }

    /// Gives memory back to its pool in its turn on the stream, without waiting.
    pub fn free_async(&self, buffer: Buffer, stream: Stream) {
        call!(self, hipFreeAsync(buffer.address => usize, stream.0 => Handle));
    }
}
