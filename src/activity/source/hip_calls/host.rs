//! Passes on the calls that block their thread, or that allocate or free device memory.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::captures::Captures;
use super::held_memory::HeldMemory;
use crate::activity::source::device;
use crate::activity::source::tracer::Sink;
use crate::base::os;
use crate::base::sync::ForkSafeMutex;
use crate::record::{Allocation, CallKind, Coverage, DeviceId, DeviceInfo, RawCall};
use crate::sys::tracer::functions::Topic;
use crate::sys::tracer::hip::{self, HipCalls, Memory};
use crate::sys::tracer::watched::{Begun, CopyRequest, HostOutcome, Returned, WatchedCall};

pub(crate) struct HostCalls {
    sink: &'static dyn Sink,
    hip: HipCalls,
    pub(crate) is_on: AtomicBool,
    /// Memory may have been allocated or freed unseen.
    pub(crate) has_missed: AtomicBool,
    held: ForkSafeMutex<HeldMemory>,
    devices: OnceLock<Vec<(DeviceId, DeviceInfo)>>,
}

impl HostCalls {
    pub(crate) fn new(sink: &'static dyn Sink, hip: HipCalls) -> Self {
        Self {
            sink,
            hip,
            is_on: AtomicBool::new(false),
            has_missed: AtomicBool::new(false),
            held: ForkSafeMutex::default(),
            devices: OnceLock::new(),
        }
    }

    /// For a tracer that hears of HIP's calls.
    pub(crate) fn coverage(&self) -> Coverage {
        let all_memory = !self.has_missed.load(Relaxed);
        Coverage { host_calls: true, sizes: true, all_memory, ..Coverage::default() }
    }

    /// Before HIP does the call. `None` if there is no need for [`Self::end`].
    pub(crate) fn begin(&self, call: &WatchedCall<'_>, is_tracing: bool) -> Option<Begun> {
        let is_wanted = match call.function.topic() {
            _ if hip::is_own_call() => false,
            Topic::Memory if !self.is_on.load(Relaxed) => {
                self.has_missed.store(true, Relaxed);
                false
            }
            Topic::Memory => true,
            Topic::Blocking => is_tracing && self.is_on.load(Relaxed),
            Topic::Capture | Topic::Graph => false,
        };
        let is_pageable = match is_wanted.then(|| call.copy())? {
            Some(copy) => self.is_pageable_if_blocking(&copy)?,
            None => None,
        };
        Some(Begun { start_ns: os::now_ns(), is_pageable })
    }

    /// `None` if the copy does not block.
    ///
    /// HIP is asked, as it also knows memory that was pinned unseen, shared by another process or
    /// allocated through HSA.
    fn is_pageable_if_blocking(&self, copy: &CopyRequest) -> Option<Option<bool>> {
        use Memory::{Device, Pageable};
        if copy.bytes == Some(0) {
            return None;
        }
        match copy.ends.map(|end| end.map(|address| self.hip.memory_at(address))) {
            // HIP waits for the stream and copies by itself, so pinning would not help.
            [Some(Some(Pageable)), Some(Some(Pageable))] => Some(None),
            ends if ends.contains(&Some(Some(Pageable))) => Some(Some(true)),
            _ if copy.stream.is_some() => None,
            // No form of copy within a device waits for its end.
            [Some(Some(Device(to))), Some(Some(Device(from)))] if to == from => None,
            ends => Some((!ends.contains(&Some(None))).then_some(false)),
        }
    }

    pub(crate) fn end(&self, returned: &Returned<'_>, begun: Begun, captures: &Captures) {
        let (name, time) = (returned.call.function.name, begun.start_ns..os::now_ns());
        let send = |kind| self.sink.called(RawCall { name, kind, time: time.clone() });
        // The call's time counts once, however much it frees.
        let send_all = |freed: Vec<usize>| {
            for (index, address) in freed.into_iter().enumerate() {
                let kind = CallKind::Free { address: Some(address as u64), is_blocking: false };
                let start = if index == 0 { time.start } else { time.end };
                self.sink.called(RawCall { name, kind, time: start..time.end });
            }
        };
        let is_captured = |stream: Option<usize>| stream.is_some_and(|it| captures.is_captured(it));
        match returned.host_outcome(&self.hip) {
            HostOutcome::Nothing | HostOutcome::CopyFailed { is_async: true } => {}
            HostOutcome::Waited => send(CallKind::Wait),
            HostOutcome::Copied(copy) if is_captured(copy.stream) => {}
            HostOutcome::Copied(CopyRequest { bytes, .. }) => {
                send(CallKind::Copy { bytes, is_pageable: begun.is_pageable });
            }
            HostOutcome::CopyFailed { .. } => {
                send(CallKind::Copy { bytes: None, is_pageable: None })
            }
            HostOutcome::AllocatedUnseen => self.has_missed.store(true, Relaxed),
            // The graph will allocate it at each launch, which no call shows.
            HostOutcome::Allocated { stream, .. } if is_captured(stream) => {
                self.has_missed.store(true, Relaxed);
            }
            HostOutcome::Allocated { memory, .. } => send(CallKind::Allocate(memory.map(|new| {
                if let Some(ordinal) = new.ordinal {
                    self.with_held(|held| held.allocate(new.address, ordinal));
                }
                let device = self.device_id(new.ordinal);
                Allocation { address: new.address as u64, bytes: new.bytes, device }
            }))),
            HostOutcome::Freed { address: Some(_), stream } if is_captured(stream) => {}
            HostOutcome::Freed { address, stream } => {
                address.into_iter().for_each(|address| self.with_held(|held| held.free(address)));
                let (address, is_blocking) = (address.map(|it| it as u64), stream.is_none());
                send(CallKind::Free { address, is_blocking });
            }
            HostOutcome::Retained(handle) => self.with_held(|held| held.retain(handle)),
            HostOutcome::Mapped { address, handle } => self.with_held(|it| it.map(address, handle)),
            HostOutcome::Released(handle) => {
                send_all(Vec::from_iter(self.with_held(|it| it.release(handle)).then_some(handle)));
            }
            HostOutcome::Unmapped(addresses) => send_all(self.with_held(|it| it.unmap(addresses))),
            HostOutcome::Reset { ordinal } => send_all(self.with_held(|it| it.reset(ordinal))),
        }
    }

    fn with_held<R>(&self, change: impl FnOnce(&mut HeldMemory) -> R) -> R {
        let mut held = self.held.lock();
        if held.is_full() {
            self.has_missed.store(true, Relaxed);
        }
        change(&mut held)
    }

    fn device_id(&self, ordinal: Option<u32>) -> DeviceId {
        let mut devices = self.devices.get_or_init(device::describe_all).iter();
        let found = devices.find(|(_, info)| ordinal.is_some() && info.ordinal == ordinal);
        found.map_or(DeviceId::UNKNOWN, |&(id, _)| id)
    }
}
