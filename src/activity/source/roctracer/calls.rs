//! What the program's threads leave for the reader of roctracer's records, under one lock.
//!
//! Most calls are kernels that one thread launches on one stream, one after the other. Such a
//! *series* looks its stream up once and has one note.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::notes::{KernelCall, LaunchCall, Note, Notes};
use super::streams::{StreamId, Streams};
use crate::base::os;
use crate::base::sync::thread_number;

/// A thread that adds this many notes or kernels before anyone reads them reads them itself.
const MAX_NOTES: usize = 32 * 1024;

/// End the series before using any field. What each launch needs comes first, beside the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct Calls {
    series: Option<Series>,
    pub(super) notes: Notes,
    pub(super) streams: Streams,
}

struct Series {
    thread: u64,
    stream: StreamId,
    /// The id of its last launch. The others have succeeded.
    latest: u64,
}

/// The id of the series' last launch until that has succeeded, and otherwise 0. It is apart from
/// [`Calls`], so that the return of a launch needs no lock.
#[derive(Default)]
pub(super) struct InCall(AtomicU64);

impl InCall {
    /// Notes that a launch has succeeded. Returns whether it was the series' last.
    #[inline(always)]
    pub(super) fn end(&self, id: u64) -> bool {
        self.0.compare_exchange(id, 0, AcqRel, Acquire).is_ok()
    }
}

impl Calls {
    pub(super) fn is_full(&self) -> bool {
        self.notes.list.len().max(self.notes.kernels.len()) >= MAX_NOTES
    }

    /// Notes a kernel's launch that its stream knows of already, and that is sure to run.
    pub(super) fn begin_series(
        &mut self,
        id: u64,
        stream: StreamId,
        call: LaunchCall,
        in_call: &InCall,
    ) {
        self.notes.kernels.push(KernelCall { id, function: call.handle.unwrap_or(0) });
        let first = self.notes.kernels.len() - 1;
        self.notes.list.push(Note::Series { call, kernels: first..first + 1, has_returned: false });
        self.series = Some(Series { thread: thread_number(), stream, latest: id });
        in_call.0.store(id, Relaxed);
    }

    /// Returns whether the launch could be added to the series.
    #[inline(always)]
    pub(super) fn continue_series(
        &mut self,
        stream: StreamId,
        kernel: KernelCall,
        in_call: &InCall,
    ) -> bool {
        let kernels = &mut self.notes.kernels;
        let fits = |it: &&mut Series| {
            (it.stream, it.thread, in_call.0.load(Relaxed)) == (stream, thread_number(), 0)
        };
        let Some(series) = self.series.as_mut().filter(fits).filter(|_| kernels.len() < MAX_NOTES)
        else {
            return false;
        };
        series.latest = kernel.id;
        in_call.0.store(kernel.id, Relaxed);
        kernels.push(kernel);
        // Another core has read that memory last, and the lock after a push would wait for it.
        os::prefetch(kernels.as_ptr_range().end.wrapping_add(8));
        true
    }

    pub(super) fn end_series(&mut self, in_call: &InCall) {
        let Some(series) = self.series.take() else { return };
        let has_last_returned = in_call.0.swap(0, AcqRel) == 0;
        if let Some(Note::Series { kernels, has_returned, .. }) = self.notes.list.last_mut() {
            (kernels.end, *has_returned) = (self.notes.kernels.len(), has_last_returned);
            if kernels.len() > 1
                && let Some(stream) = self.streams.get(series.stream)
            {
                stream.launches += kernels.len() as u64 - 1;
                stream.last_launch.0 = series.latest;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activity::source::roctracer::notes::Place;
    use crate::sys::tracer::calls::Work;

    const STREAM: StreamId = StreamId::Created(100);

    #[test]
    fn a_series_takes_only_its_threads_next_kernel_on_its_stream() {
        let (mut calls, in_call) = (Calls::default(), InCall::default());
        calls.streams.get_or_add(STREAM).unwrap().launches = 1;
        let place = Place { stream: Some(STREAM), device: Some(0) };
        calls.begin_series(1, STREAM, LaunchCall::new(Work::Kernel, Some(7), place), &in_call);
        let kernel = |id| KernelCall { id, function: 8 };
        assert!(!calls.continue_series(STREAM, kernel(2), &in_call), "the first has not returned");
        assert!(!in_call.end(2) && in_call.end(1));
        assert!(!calls.continue_series(StreamId::Created(200), kernel(3), &in_call));
        let elsewhere = || calls.continue_series(STREAM, kernel(4), &in_call);
        assert!(!std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap()));
        assert!(calls.continue_series(STREAM, kernel(5), &in_call));

        calls.end_series(&in_call);
        assert!(!in_call.end(5), "it needs a note of its own now");
        let stream = calls.streams.get(STREAM).unwrap();
        assert_eq!((stream.launches, stream.last_launch.0), (2, 5));
        let [Note::Series { kernels, has_returned: false, .. }] = &calls.notes.list[..] else {
            panic!("no series")
        };
        let noted = calls.notes.kernels[kernels.clone()].iter().map(|it| (it.id, it.function));
        assert_eq!(Vec::from_iter(noted), [(1, 7), (5, 8)]);
    }
}
