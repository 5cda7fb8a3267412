//! roctracer's callbacks: which of HIP's calls are wanted, and where each one is passed.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::listener::Listener;
use super::notes::Note;
use crate::sys::tracer::arguments::{Arguments, Made};
use crate::sys::tracer::calls::{Effect, Work};
use crate::sys::tracer::functions::Topic;
use crate::sys::tracer::hip::HipCalls;
use crate::sys::tracer::roctracer::{Activity, Client};
use crate::sys::tracer::watched::{Begun, Returned, WatchedCall};

thread_local! {
    /// The host call that this thread is in. Those that HIP makes inside it do not count.
    static HOST_CALL: Cell<Option<OpenCall>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct OpenCall {
    id: u64,
    /// `Listener::switches` at its start.
    switches: u64,
    begun: Begun,
}

impl Listener {
    fn watch_entry(&self, id: u64, call: &WatchedCall<'_>, is_tracing: bool) {
        if let Some(request) = call.graph_request() {
            if let Some(plan) = self.captures.begin(request).filter(|_| is_tracing) {
                self.note(self.calls(), Note::Replayed(id, plan));
            }
            return;
        }
        let switches = self.switches.load(Relaxed);
        if HOST_CALL.get().is_none_or(|outer| outer.switches != switches)
            && let Some(begun) = self.host.begin(call, is_tracing)
        {
            HOST_CALL.set(Some(OpenCall { id, switches, begun }));
        }
    }
}

impl Client for Listener {
    fn hip(&self) -> &HipCalls {
        &self.hip
    }

    fn wants(&self, effect: Effect, topic: Option<Topic>) -> bool {
        let is_tracing = self.is_tracing.load(Relaxed);
        let wants_host_calls = self.host.is_on.load(Relaxed);
        match (effect, topic) {
            (Effect::None, Some(Topic::Blocking)) => is_tracing && wants_host_calls,
            (Effect::None, Some(Topic::Memory)) => wants_host_calls,
            _ if is_tracing => true,
            (Effect::Launch(_), _) => self.captures.is_any_open(),
            (_, Some(Topic::Memory | Topic::Capture | Topic::Graph)) => wants_host_calls,
            _ => false,
        }
    }

    fn has_new_wants(&self) -> bool {
        !self.is_tracing.load(Relaxed) && !self.is_interrupted.load(Relaxed)
    }

    #[inline(always)]
    fn take_kernel(&self, id: u64, arguments: &Arguments<'_>, is_entry: bool) -> bool {
        self.is_tracing.load(Relaxed)
            && match is_entry {
                true => self.launch_in_series(id, arguments),
                // The start of a capture on its stream would have ended the series.
                false => self.return_in_series(id, arguments),
            }
    }

    fn entered(&self, id: u64, arguments: Arguments<'_>) {
        if !self.has_heard_call.load(Relaxed) {
            self.has_heard_call.store(true, Relaxed);
        }
        if let Effect::QueueCallback | Effect::Launch(Work::Graph) = arguments.effect() {
            self.has_callbacks.store(true, Relaxed);
        }
        let is_tracing = self.is_tracing.load(Relaxed);
        if is_tracing {
            self.trace_entry(id, &arguments);
        } else {
            self.last_untraced_id.fetch_max(id, Relaxed);
        }
        if let Some(call) = arguments.watched() {
            self.watch_entry(id, &call, is_tracing);
        }
    }

    fn returning_watched(&self, id: u64, returned: &Returned<'_>) {
        match HOST_CALL.get().filter(|open| open.id == id) {
            Some(OpenCall { begun, .. }) => {
                HOST_CALL.set(None);
                self.host.end(returned, begun, &self.captures);
            }
            None => self.captures.end(returned),
        }
    }

    fn returning(&self, id: u64, arguments: Arguments<'_>, made: Option<Made<'_>>) {
        if self.captures.is_any_open()
            && let (Effect::Launch(work), Some(stream)) = (arguments.effect(), arguments.stream())
        {
            self.captures.note_call(stream, arguments.size().filter(|_| work == Work::Copy));
        }
        if self.is_tracing.load(Relaxed) {
            self.trace_return(id, &arguments, made);
        }
    }

    fn finished<'a>(&self, records: impl Iterator<Item = (&'a Activity, Option<&'a [u8]>)>) {
        let last_untraced_id = self.last_untraced_id.load(Relaxed);
        self.with_launches(|launches| {
            for (record, symbol) in records {
                if !launches.is_from_pause(record.correlation_id, last_untraced_id) {
                    launches.add(record, symbol);
                }
            }
        });
    }
}
