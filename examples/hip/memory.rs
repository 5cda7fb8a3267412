//! Allocates, copies and fills memory.

use std::ffi::{c_int, c_uint};

use super::library::{Handle, Hip, call};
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

impl Hip {
    pub fn device_memory(&self, bytes: usize) -> Buffer {
        let mut address = 0;
        call!(self, hipMalloc(&mut address => *mut usize, bytes => usize));
        Buffer { address, bytes }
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
}
