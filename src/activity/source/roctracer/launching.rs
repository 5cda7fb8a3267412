//! Notes each call that queues GPU work, and tells the sink of it. This runs on the program's threads.

use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::calls::Calls;
use super::copies::{LastWork, StatedCopy};
use super::listener::Listener;
use super::notes::{KernelCall, LaunchCall, Note, Place};
use super::streams::{Stream, StreamId};
use crate::activity::source::tracer::{End, Expect};
use crate::record::Kinds;
use crate::sys::tracer::arguments::Arguments;
use crate::sys::tracer::calls::{self, Work};
use crate::sys::tracer::hip::{DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM};

impl Listener {
    /// Handles a kernel's launch that continues a series. Returns whether it was one.
    #[inline(always)]
    pub(super) fn launch_in_series(&self, id: u64, arguments: &Arguments<'_>) -> bool {
        let Some((function, handle)) = arguments.kernel_and_stream() else { return false };
        let stream = match handle {
            DEFAULT_STREAM | LEGACY_STREAM => StreamId::Default { device: self.current_device() },
            PER_THREAD_STREAM => return false,
            _ => StreamId::Created(handle),
        };
        let switches = self.switches.load(Relaxed);
        let is_added =
            self.calls.lock().continue_series(stream, KernelCall { id, function }, &self.in_call);
        if is_added {
            self.announce(id, Kinds::KERNELS, Expect::One, switches);
        }
        is_added
    }

    /// Handles the return of a series' launch, if one like it has succeeded. Returns whether it has.
    #[inline(always)]
    pub(super) fn return_in_series(&self, id: u64, arguments: &Arguments<'_>) -> bool {
        let hash = arguments.launch_hash();
        hash.is_some_and(|hash| self.good_launch(hash).load(Relaxed) == hash)
            && self.in_call.end(id)
    }

    #[inline(always)]
    fn good_launch(&self, hash: u64) -> &AtomicU64 {
        &self.good_launches[hash as usize % self.good_launches.len()]
    }

    /// `switches` is from before the launch was noted.
    #[inline(always)]
    fn announce(&self, id: u64, kinds: Kinds, expect: Expect, switches: u64) {
        self.sink.launched(id, kinds, expect);
        // A stop meanwhile may have ended the launch before the sink knew of it.
        if self.switches.load(Relaxed) != switches && !self.is_tracing.load(Relaxed) {
            self.sink.ended(id, End::Incomplete);
        }
    }

    pub(super) fn launch(&self, id: u64, work: Work, arguments: &Arguments<'_>) {
        let (size, copy_kind) = (arguments.size(), arguments.copy_kind());
        if size == Some(0) {
            return;
        }
        let switches = self.switches.load(Relaxed);
        let mut call = LaunchCall {
            copy: StatedCopy::new(size, copy_kind),
            ..LaunchCall::new(work, arguments.handle(), Place { stream: None, device: None })
        };
        // Within one GPU HIP copies with a kernel, whose times are exact.
        let is_within_gpu = copy_kind == Some(calls::DEVICE_TO_DEVICE)
            && *self.device_count.get_or_init(|| self.hip.device_count()) == 1;
        let calls = match arguments.stream() {
            Some(handle) => self.put_on_stream(id, handle, &mut call),
            None => {
                call.may_be_empty = true;
                call.place.device = (work != Work::Kernels).then(|| self.current_device());
                Some(self.calls())
            }
        };
        let Some(mut calls) = calls else { return };
        call.may_start_early &= !is_within_gpu;
        let is_usual = work == Work::Kernel && !call.may_be_empty && call.handle.is_some();
        match call.place.stream.filter(|_| is_usual) {
            Some(stream) => calls.begin_series(id, stream, call, &self.in_call),
            None => calls.notes.list.push(Note::Launched(id, call)),
        }
        self.unlock(calls);
        let (kinds, expect) = match work {
            Work::Kernel => (Kinds::KERNELS, Expect::One),
            Work::Kernels => (Kinds::KERNELS, Expect::Several),
            Work::Copy | Work::Fill => (Kinds::COPIES, Expect::One),
            Work::Transfers => (Kinds::COPIES, Expect::Several),
            Work::Graph => (Kinds::ALL, Expect::Several),
            Work::Unknown => (Kinds::ALL, Expect::Maybe),
        };
        self.announce(id, kinds, expect, switches);
    }

    /// Fills in what the stream says about `call`. `None` if the call only adds to a capture.
    #[inline]
    fn put_on_stream(
        &self,
        launch: u64,
        handle: usize,
        call: &mut LaunchCall,
    ) -> Option<MutexGuard<'_, Calls>> {
        let (mut calls, id) = self.stream_id(handle);
        let thread = calls.streams.this_thread();
        call.place.stream = Some(id);
        call.may_be_empty |=
            handle <= LEGACY_STREAM && self.may_capture_by_default_handle.load(Relaxed);
        if let Some(stream) = calls.streams.get(id).filter(|stream| stream.runs_on.is_some()) {
            call.place.device = stream.runs_on;
            add_to_stream(stream, launch, thread, call);
            return Some(calls);
        }
        drop(calls);
        // Asking would erase an error that a captured call leaves for the program to read.
        let may_ask = handle <= LEGACY_STREAM || !self.hip.has_failed();
        let is_capturing = may_ask.then(|| self.hip.is_capturing(handle)).flatten();
        // HIP 6 runs a graph that is launched into a capture, and HIP 7 captures it.
        if is_capturing == Some(true) && call.work != Work::Graph {
            return None;
        }
        let own_device = self.hip.device_of(handle);
        let runs_on = own_device.filter(|_| is_capturing == Some(false));
        call.may_be_empty |= runs_on.is_none();
        call.place.device = Some(own_device.unwrap_or_else(|| self.current_device()));
        calls = self.calls();
        if let Some(stream) = own_device.and_then(|_| calls.streams.get_or_add(id)) {
            stream.runs_on = runs_on;
        }
        calls.streams.get(id).into_iter().for_each(|it| add_to_stream(it, launch, thread, call));
        Some(calls)
    }

    pub(super) fn launch_returned(&self, id: u64, work: Work, arguments: &Arguments<'_>) {
        let has_failed = self.has_failed(work, arguments);
        if has_failed || !self.in_call.end(id) {
            self.note(self.calls(), Note::Returned { id, has_failed });
        }
    }

    #[inline]
    fn has_failed(&self, work: Work, arguments: &Arguments<'_>) -> bool {
        let Some(hash) = arguments.launch_hash() else {
            return matches!(work, Work::Kernel | Work::Graph) && self.hip.has_failed();
        };
        let good = self.good_launch(hash);
        if good.load(Relaxed) == hash {
            return false;
        }
        let has_failed = self.hip.has_failed();
        if !has_failed {
            good.store(hash, Relaxed);
        }
        has_failed
    }
}

#[inline]
fn add_to_stream(stream: &mut Stream, launch: u64, thread: u64, call: &mut LaunchCall) {
    let (previous, by) = std::mem::replace(&mut stream.last_launch, (launch, thread));
    (call.stream_number, call.previous_launch) = (Some(stream.number), previous);
    call.may_start_early = call.work != Work::Copy
        || call.copy.may_start_early(stream.last_work)
        || previous != 0 && by != thread;
    stream.last_work = match call.work {
        Work::Copy => call.copy.as_last_work(),
        Work::Graph => LastWork::Graph,
        _ => LastWork::Kernel,
    };
    stream.launches += 1;
    stream.has_new_work = true;
}
