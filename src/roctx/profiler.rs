//! Whoever receives ranges: a roctx library, or a [`Recorder`](super::Recorder)'s tape.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::gate::{Gate, Switch, Wishes};
use super::lane;
use super::recorder::{Call, Tape};
use super::session;
use super::stack::{self, Naming, Stack, Started, Text};
use super::teardown::{self, Use};
use crate::base::sync::ForkSafeMutex;
use crate::spans::{CrossThreadExits, thread_number};
use crate::sys::{
    self,
    roctx::{Api, Terminated},
    tool::{self, Signs},
};

thread_local! {
    /// The library's stack. A process has one library.
    static STACK: RefCell<Option<Stack>> = const { RefCell::new(None) };
}

pub(crate) struct Profiler {
    target: Target,
    pub(super) gate: Gate,
    pub(super) strays: ForkSafeMutex<CrossThreadExits>,
    pub(super) renames_kernels: bool,
    /// rocprofiler-sdk before 1.0 misses them.
    pub(super) hears_ends_while_paused: bool,
    /// rocprofv3 does with `--marker-trace`, and from SDK 1.3 with `--selected-regions` alone.
    pub(super) hears_pauses: bool,
}

enum Target {
    Library(Api),
    Tape(Tape, ForkSafeMutex<FxHashMap<u64, Stack>>),
}

impl Profiler {
    pub(super) fn for_library(api: Api, signs: &Signs) -> Self {
        sys::in_forked_child(carry_over_fork);
        let [major, minor] = sys::find::version_of(api.path());
        let is_before_1_3 = major == Some(0) || major == Some(1) && matches!(minor, Some(..3));
        let hears_pauses = signs.traces_markers || signs.selected_regions && !is_before_1_3;
        Self {
            hears_ends_while_paused: major.is_some_and(|major| major > 0),
            hears_pauses,
            // Where nobody can resume, --kernel-rename still wants ranges.
            gate: Gate::new(signs.selected_regions && hears_pauses && api.is_sdk()),
            strays: ForkSafeMutex::default(),
            renames_kernels: signs.kernel_rename,
            target: Target::Library(api),
        }
    }

    pub(super) fn for_tape(tape: Tape) -> Self {
        Self {
            target: Target::Tape(tape, ForkSafeMutex::default()),
            gate: Gate::new(false),
            strays: ForkSafeMutex::default(),
            renames_kernels: false,
            hears_ends_while_paused: true,
            hears_pauses: true,
        }
    }

    #[inline]
    pub(crate) fn api(&self) -> Option<&Api> {
        match &self.target {
            Target::Library(api) => Some(api),
            Target::Tape(..) => None,
        }
    }

    /// Whether a label is worth making.
    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.gate.phase().is_recording()
    }

    pub(crate) fn has_ever_recorded(&self) -> bool {
        let phase = self.gate.phase();
        phase.window() > 0 || !phase.has_ended()
    }

    pub(crate) fn starts_paused(&self) -> bool {
        self.gate.starts_paused()
    }

    /// The one way to pause or resume.
    pub(crate) fn wish(&self, change: impl FnOnce(&mut Wishes)) {
        let may_call = self.api().is_none() || !teardown::is_dying();
        self.gate.update(change, may_call.then_some(self));
    }

    #[inline(always)]
    pub(crate) fn enter(&self, key: u64, text: Text<'_>, naming: Naming) {
        self.on_thread(
            #[inline(always)]
            |stack| stack.enter(self, key, text, naming),
        );
    }

    #[inline(always)]
    pub(crate) fn exit(&self, key: u64) {
        let had_entered = self.on_thread(
            #[inline(always)]
            |stack| stack.exit(self, key),
        );
        if had_entered == Some(false) {
            self.exit_elsewhere(key);
        }
    }

    #[cold]
    fn exit_elsewhere(&self, key: u64) {
        self.strays.lock().post(key);
        self.gate.post_notice();
    }

    /// Ends every entry that this thread still has.
    #[inline(never)]
    pub(crate) fn exit_all(&self, key: u64) {
        self.on_thread(|stack| while stack.remove(self, key) {});
    }

    #[inline]
    pub(crate) fn add_mark(&self, label: Terminated<'_>, naming: Naming) {
        if self.api().is_none() || self.renames_kernels || !lane::mark(label, naming) {
            self.on_thread(|stack| stack.mark(self, label, naming));
        }
    }

    pub(crate) fn start_range(&self, label: Terminated<'_>, naming: Naming) -> Option<Started> {
        self.on_thread(|stack| stack.start(self, label, naming))?
    }

    pub(crate) fn stop_range(&self, range: Started) {
        if self.on_thread(|stack| stack.stop(self, range)).is_none() {
            stack::count_dropped(1);
        }
    }

    /// `None` once the thread's stack is gone, and for a call from inside the library.
    #[inline(always)]
    fn on_thread<R>(&self, body: impl FnOnce(&mut Stack) -> R) -> Option<R> {
        if let Target::Tape(_, stacks) = &self.target {
            return Some(self.on_tape_thread(stacks, body));
        }
        let library = session::opened()?;
        let result = STACK.try_with(
            #[inline(always)]
            |stack| {
                let mut stack = stack.try_borrow_mut().ok()?;
                Some(stack.get_or_insert_with(|| self.new_stack()).with_lane(library, body))
            },
        );
        result.ok()?
    }

    #[cold]
    fn on_tape_thread<R>(
        &self,
        stacks: &ForkSafeMutex<FxHashMap<u64, Stack>>,
        body: impl FnOnce(&mut Stack) -> R,
    ) -> R {
        stacks.lock().entry(thread_number()).or_insert_with(|| self.new_stack()).in_call(self, body)
    }

    #[cold]
    fn new_stack(&self) -> Stack {
        Stack::new(self.gate.add_thread())
    }
}

/// The bare calls, which only [`Stack`] makes.
impl Profiler {
    #[inline(always)]
    pub(super) fn push(&self, label: Terminated<'_>) {
        match &self.target {
            Target::Library(api) => api.push(label),
            Target::Tape(tape, _) => tape.add_text(Call::Push, label),
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self) {
        match &self.target {
            Target::Library(api) => api.pop(),
            Target::Tape(tape, _) => tape.add(Call::Pop),
        }
    }

    #[inline]
    pub(super) fn mark(&self, label: Terminated<'_>) {
        match &self.target {
            Target::Library(api) => api.mark(label),
            Target::Tape(tape, _) => tape.add_text(Call::Mark, label),
        }
    }

    pub(super) fn start(&self, label: Terminated<'_>) -> u64 {
        match &self.target {
            Target::Library(api) => api.start(label),
            Target::Tape(tape, _) => tape.start(label),
        }
    }

    pub(super) fn stop(&self, id: u64) {
        match &self.target {
            Target::Library(api) => api.stop(id),
            Target::Tape(tape, _) => tape.add(Call::Stop(id)),
        }
    }

    pub(super) fn name_thread(&self, name: &str) {
        match &self.target {
            Target::Library(api) => teardown::name_thread_once(api, name),
            Target::Tape(tape, _) => tape.add(Call::NameThread(name.into())),
        }
    }
}

impl Switch for Profiler {
    fn pause(&self) {
        match &self.target {
            Target::Library(api) if tool::signs().counts_resumes => after_control(api.pause()),
            // Other code may have paused already, and a second pause aborts the process.
            Target::Library(api) => after_control(api.resume().and_then(|()| api.pause())),
            Target::Tape(tape, _) => tape.add(Call::Pause),
        }
    }

    fn resume(&self) {
        match &self.target {
            Target::Library(api) => after_control(api.resume()),
            Target::Tape(tape, _) => tape.add(Call::Resume),
        }
    }

    fn catch_up(&self) {
        self.on_thread(|_| ());
    }
}

fn after_control(outcome: Result<(), crate::base::Error>) {
    teardown::watch_after(Use::Other);
    if let Err(error) = outcome {
        crate::base::status::warn(format!("the trace may not hold what was asked for: {error}"));
    }
}

pub(super) fn end_thread() {
    if let Some(profiler) = session::opened() {
        profiler.on_thread(|stack| stack.finish(profiler));
    }
}

extern "C" fn carry_over_fork() {
    if let Some(profiler) = session::opened() {
        let _ = STACK.try_with(|stack| {
            let Ok(mut stack) = stack.try_borrow_mut() else { return };
            stack.get_or_insert_with(|| profiler.new_stack()).carry_over_fork(profiler);
        });
    }
}
