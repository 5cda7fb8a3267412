//! A roctx library, which is called only while its tool can take the call.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::label::Label;
use super::teardown::{self, CallKind};
use super::threads;
use crate::base::sync::ForkSafeMutex;
use crate::base::{Error, status};
use crate::sys::roctx::{Api, Sdk, Terminated};
use crate::sys::tool::{Signs, Tool};

pub(super) struct Library {
    pub(super) api: Api,
    on_thread_end: extern "C" fn(usize),
    /// A rocprofiler-sdk tool listens, so calls must stop when it finalises.
    pub(super) has_sdk_tool: bool,
    /// Under rocprofv3, the SDK to ask about that. Other tools finalise after our exit handler.
    pub(super) sdk: Option<Sdk>,
    is_closed: AtomicBool,
    writing_row: ForkSafeMutex<()>,
}

impl Library {
    pub(super) fn new(api: Api, signs: &Signs, on_thread_end: extern "C" fn(usize)) -> Self {
        let has_sdk_tool = api.is_sdk() && signs.expects_sdk_tool();
        let sdk = Sdk::loaded().filter(|_| has_sdk_tool && signs.tool == Some(Tool::Rocprofv3));
        let (is_closed, writing_row) = Default::default();
        Self { api, on_thread_end, has_sdk_tool, sdk, is_closed, writing_row }
    }

    #[inline(always)]
    pub(super) fn push(&self, label: &Terminated<'_>) {
        if self.has_sdk_tool { self.push_to_tool(label) } else { self.api.push(*label) }
    }

    #[cold]
    #[inline(never)]
    fn push_to_tool(&self, &label: &Terminated<'_>) {
        if self.may_call() {
            threads::current().inspect(|thread| thread.note_push(label));
            self.api.push(label);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self) {
        if self.has_sdk_tool { self.pop_to_tool() } else { self.api.pop() }
    }

    #[cold]
    #[inline(never)]
    fn pop_to_tool(&self) {
        if self.may_call() && threads::current().is_none_or(|thread| thread.note_pop()) {
            self.write_row(Api::pop);
        }
    }

    #[inline(always)]
    pub(super) fn mark(&self, label: Terminated<'_>) {
        if !self.has_sdk_tool {
            self.api.mark(label);
        } else if self.may_call() {
            self.write_row(|api| api.mark(label));
        }
    }

    /// For a call that adds a row to the trace. When threads do that at once as its buffer fills,
    /// rocprofv3 loses rows, and a strict build may abort.
    #[inline(never)]
    pub(super) fn write_row<R>(&self, call: impl FnOnce(&Api) -> R) -> R {
        let _turn = self.sdk.as_ref().map(|_| self.writing_row.lock());
        call(&self.api)
    }

    /// Once false, it stays so: with two clients, the SDK reports finalising only while it lasts.
    #[inline(never)]
    pub(super) fn may_call(&self) -> bool {
        if !self.is_closed.load(SeqCst) && self.sdk.as_ref().is_some_and(Sdk::is_finalizing) {
            self.close();
        }
        !self.is_closed.load(SeqCst)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    /// Every first call of a kind on a thread must go through here.
    #[inline(always)]
    pub(super) fn call<R>(&self, kind: CallKind, call: impl FnOnce() -> R) -> R {
        let result = call();
        if teardown::calls_made() & kind as u16 == 0 {
            teardown::note_call(kind);
            self.api.at_thread_exit(self.on_thread_end);
        }
        result
    }

    /// For the calls that have no method here. `None` if the tool has finalised.
    pub(super) fn call_api<R>(&self, kind: CallKind, call: impl FnOnce(&Api) -> R) -> Option<R> {
        self.may_call().then(|| self.call(kind, || self.write_row(call)))
    }

    pub(super) fn name_thread(&self, name: &str) {
        // It fails on `libroctx64`, which cannot name threads.
        self.call_api(CallKind::Other, |api| api.name_os_thread(Label::of(&[name]).finish()));
    }

    /// Pauses or resumes.
    pub(super) fn control(&self, call: impl FnOnce(&Api) -> Result<(), Error>) {
        if let Some(Err(error)) = self.call_api(CallKind::PauseOrResume, call) {
            status::warn(format!("the trace may not hold what was asked for: {error}"));
        }
    }
}
