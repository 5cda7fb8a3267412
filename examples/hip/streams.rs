//! Streams, events, and the ways to wait for them.

use std::ffi::{c_int, c_uint};
use std::time::Duration;

use super::library::{Handle, Hip, call, status};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stream(pub Handle);

impl Stream {
    pub const DEFAULT: Self = Self(0);
    /// `hipStreamLegacy`: another name of the default stream.
    pub const LEGACY: Self = Self(1);
    /// `hipStreamPerThread`: a stream that HIP makes for the calling thread and its device.
    pub const PER_THREAD: Self = Self(2);
}

#[derive(Clone, Copy, Debug)]
pub struct Event(pub Handle);

/// A way to wait until a stream's work is done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Stream,
    /// The calling thread's device must be the stream's.
    Device,
    Event,
    PollStream,
    PollEvent,
    /// For a function that HIP calls in its turn on the stream.
    HostStep,
}

impl Wait {
    pub const ALL: [Self; 6] = [
        Self::Stream,
        Self::Device,
        Self::Event,
        Self::PollStream,
        Self::PollEvent,
        Self::HostStep,
    ];
}

impl Hip {
    /// A stream that does not wait for the default one.
    pub fn stream(&self) -> Stream {
        self.stream_with_flags(1)
    }

    /// A stream that takes turns with the default one.
    pub fn blocking_stream(&self) -> Stream {
        self.stream_with_flags(0)
    }

    fn stream_with_flags(&self, flags: c_uint) -> Stream {
        let mut stream = 0;
        call!(self, hipStreamCreateWithFlags(&mut stream => *mut Handle, flags => c_uint));
        Stream(stream)
    }

    pub fn destroy(&self, stream: Stream) {
        call!(self, hipStreamDestroy(stream.0 => Handle));
    }

    pub fn wait_for(&self, stream: Stream) {
        call!(self, hipStreamSynchronize(stream.0 => Handle));
    }

    pub fn wait_for_device(&self) {
        call!(self, hipDeviceSynchronize());
    }

    /// Waits through an event, as cubecl does.
    pub fn wait_by_event(&self, stream: Stream) {
        let event = self.record(stream);
        self.wait_for_event(event);
        self.destroy_event(event);
    }

    pub fn wait_by(&self, way: Wait, stream: Stream) {
        let poll = |is_done: &dyn Fn() -> bool| {
            while !is_done() {
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        match way {
            Wait::Stream => self.wait_for(stream),
            Wait::Device => self.wait_for_device(),
            Wait::Event => self.wait_by_event(stream),
            Wait::PollStream => poll(&|| self.is_done(stream)),
            Wait::PollEvent => {
                let event = self.record(stream);
                poll(&|| self.has_happened(event));
                self.destroy_event(event);
            }
            Wait::HostStep => {
                let (done, reached) = std::sync::mpsc::channel();
                self.host_step(stream, move || done.send(()).unwrap());
                reached.recv().unwrap();
            }
        }
    }

    pub fn is_done(&self, stream: Stream) -> bool {
        status!(self, hipStreamQuery(stream.0 => Handle)) == 0
    }

    /// A new event, which happens when the work now on `stream` is done.
    pub fn record(&self, stream: Stream) -> Event {
        let mut event = 0;
        call!(self, hipEventCreateWithFlags(&mut event => *mut Handle, 0 => c_uint));
        call!(self, hipEventRecord(event => Handle, stream.0 => Handle));
        Event(event)
    }

    pub fn wait_for_event(&self, event: Event) {
        call!(self, hipEventSynchronize(event.0 => Handle));
    }

    pub fn has_happened(&self, event: Event) -> bool {
        status!(self, hipEventQuery(event.0 => Handle)) == 0
    }

    pub fn destroy_event(&self, event: Event) {
        call!(self, hipEventDestroy(event.0 => Handle));
    }

    /// Makes later work on `stream` wait for `event`. An event of a capture draws `stream` into it.
    pub fn stream_wait_event(&self, stream: Stream, event: Event) {
        call!(self, hipStreamWaitEvent(stream.0 => Handle, event.0 => Handle, 0 => c_uint));
    }

    /// Makes later work on `stream` wait for the work now on `earlier`.
    pub fn order_after(&self, stream: Stream, earlier: Stream) {
        self.stream_wait_event(stream, self.record(earlier));
    }

    /// Runs `step` on a thread of HIP's, in its turn on the stream.
    pub fn host_step<F: FnOnce() + Send + 'static>(&self, stream: Stream, step: F) {
        extern "C" fn run<F: FnOnce()>(step: *mut F) {
            // SAFETY: HIP passes the box from below, once.
            (unsafe { Box::from_raw(step) })();
        }
        call!(self, hipLaunchHostFunc(
            stream.0 => Handle,
            run::<F> => extern "C" fn(*mut F),
            Box::into_raw(Box::new(step)) => *mut F,
        ));
    }
}
