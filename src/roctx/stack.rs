//! One thread's open ranges. roctx is a strict stack and its callers are not, so this keeps it so:
//! it pops only what it pushed, and pushes only while the profiler records.

use super::gate::{Phase, Presence};
use super::label::Label;
use super::lane;
use super::profiler::Profiler;
use super::teardown::{self, Use};
use crate::sys::{self, roctx::Terminated};

/// Beside the bits of [`Use`].
const NAMED: u8 = 128;

pub(crate) type StaticLabel = &'static Terminated<'static>;

/// What a range is called.
#[derive(Clone, Copy)]
pub(crate) enum Text<'a> {
    Static(StaticLabel),
    Borrowed(Terminated<'a>),
    /// It is tracked, so that its exit is recognised, but not shown.
    Hidden,
}

/// Whether to name the thread before its first range or mark.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Naming {
    Off = 0,
    On = NAMED,
}

struct Frame {
    key: u64,
    /// `None` for a label in [`Stack::texts`].
    label: Option<StaticLabel>,
    is_pushed: bool,
}

/// A started range, and the window that it began in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Started {
    id: u64,
    window: u64,
}

pub(crate) struct Stack {
    frames: Vec<Frame>,
    /// Borrowed labels by frame position, kept for pushing again.
    texts: Vec<String>,
    pushed: usize,
    phase: Phase,
    is_recording: bool,
    is_finished: bool,
    /// The first-time chores that are done.
    done: u8,
    stray_cursor: u64,
    presence: &'static Presence,
}

impl Stack {
    pub(super) fn new(presence: &'static Presence) -> Self {
        Self {
            frames: Vec::new(),
            texts: Vec::new(),
            pushed: 0,
            phase: Phase::UNSEEN,
            is_recording: false,
            is_finished: teardown::is_dying(),
            done: 0,
            stray_cursor: 0,
            presence,
        }
    }

    /// Runs `body` up to date with the profiler's phase, and holds off a pause meanwhile.
    #[inline(always)]
    pub(super) fn in_call<R>(&mut self, to: &Profiler, body: impl FnOnce(&mut Self) -> R) -> R {
        self.presence.begin_call();
        let phase = to.gate.phase();
        if phase != self.phase {
            self.catch_up(to, phase);
        }
        let result = body(self);
        self.presence.end_call(self.pushed);
        result
    }

    /// As [`Self::in_call`], for the library's stack, whose top part may be in the lane.
    #[inline(always)]
    pub(super) fn with_lane<R>(
        &mut self,
        to: &'static Profiler,
        body: impl FnOnce(&mut Self) -> R,
    ) -> R {
        lane::close(|key, label| {
            self.frames.push(Frame { key, label: Some(label), is_pushed: true });
            self.pushed += 1;
        });
        let result = self.in_call(to, body);
        if self.is_recording {
            lane::open(to, self.presence, self.phase, self.done, self.pushed);
        }
        result
    }

    #[cold]
    fn catch_up(&mut self, to: &Profiler, phase: Phase) {
        let is_later_window = phase.window() != self.phase.window();
        self.phase = phase;
        self.is_recording = phase.is_recording() && !self.is_finished;
        self.presence.has_moved();
        // A pop now would draw the range across the gap. Kernel names, though, need every pop.
        if is_later_window && !to.renames_kernels {
            self.abandon_all();
        } else if is_later_window || phase.has_ended() {
            self.pop_down_to(to, 0);
            self.mark_all_ended();
        }
        let mut exited = Vec::new();
        to.strays.lock().claim(&mut self.stray_cursor, |key| {
            let entries = self.frames.iter().filter(|frame| frame.key == key).count();
            let is_ours = entries > exited.iter().filter(|&&other| other == key).count();
            exited.extend(is_ours.then_some(key));
            is_ours
        });
        for key in exited {
            self.remove(to, key);
        }
    }

    #[inline(always)]
    pub(super) fn enter(&mut self, to: &Profiler, key: u64, text: Text<'_>, naming: Naming) {
        let (label, shown) = match text {
            Text::Static(label) => (Some(label), Some(*label)),
            Text::Borrowed(label) => (None, Some(self.keep(label))),
            Text::Hidden => (None, None),
        };
        let shown = shown.filter(|_| self.is_recording);
        if let Some(label) = shown {
            self.call(to, Use::Push, naming, || to.push(label));
            self.pushed += 1;
        }
        self.frames.push(Frame { key, label, is_pushed: shown.is_some() });
    }

    fn keep<'a>(&mut self, label: Terminated<'a>) -> Terminated<'a> {
        let position = self.frames.len();
        if self.texts.len() <= position {
            self.texts.resize_with(position + 1, String::new);
        }
        label.with_nul().clone_into(&mut self.texts[position]);
        label
    }

    /// Returns whether this thread had entered.
    #[inline(always)]
    pub(super) fn exit(&mut self, to: &Profiler, key: u64) -> bool {
        match self.frames.last() {
            Some(top) if top.key == key && top.is_pushed && self.is_recording => {
                self.frames.pop();
                self.pushed -= 1;
                self.call(to, Use::Pop, Naming::Off, || to.pop());
                true
            }
            _ => self.remove(to, key),
        }
    }

    /// Pops down to the frame, and pushes those above it again.
    #[inline(never)]
    pub(super) fn remove(&mut self, to: &Profiler, key: u64) -> bool {
        let Some(position) = self.frames.iter().rposition(|frame| frame.key == key) else {
            return false;
        };
        let was_pushed = self.frames[position].is_pushed;
        if was_pushed {
            self.pop_down_to(to, position);
        }
        self.frames.remove(position);
        if let Some(texts) = self.texts.get_mut(position..).filter(|texts| !texts.is_empty()) {
            texts.rotate_left(1);
        }
        if was_pushed {
            self.push_again_from(to, position);
        }
        true
    }

    fn pop_down_to(&mut self, to: &Profiler, position: usize) {
        // A missed pop would make the next one end the wrong range, so none may follow it.
        if !self.can_end_ranges(to) {
            return self.abandon_all();
        }
        for _ in 0..self.frames[position..].iter().filter(|frame| frame.is_pushed).count() {
            self.pushed -= 1;
            self.call(to, Use::Pop, Naming::Off, || to.pop());
        }
    }

    fn push_again_from(&mut self, to: &Profiler, position: usize) {
        for (at, frame) in self.frames.iter_mut().enumerate().skip(position) {
            frame.is_pushed &= self.is_recording;
            if frame.is_pushed {
                let kept = || Terminated::new(self.texts.get(at).map_or("", String::as_str));
                to.push(frame.label.copied().unwrap_or_else(kept));
                self.pushed += 1;
            }
        }
    }

    fn can_end_ranges(&self, to: &Profiler) -> bool {
        !self.is_finished && (!self.phase.is_paused() || to.hears_ends_while_paused)
    }

    /// The ranges stay open in the profiler, beneath all later ones, and never become rows.
    fn abandon_all(&mut self) {
        count_dropped(self.pushed);
        self.mark_all_ended();
    }

    fn mark_all_ended(&mut self) {
        self.frames.iter_mut().for_each(|frame| frame.is_pushed = false);
        self.pushed = 0;
    }

    #[inline]
    pub(super) fn mark(&mut self, to: &Profiler, label: Terminated<'_>, naming: Naming) {
        if !self.is_recording {
            return;
        }
        if to.renames_kernels {
            // A mark would give its name to every later kernel of this thread.
            self.call(to, Use::Push, naming, || to.push(label));
            self.call(to, Use::Pop, Naming::Off, || to.pop());
        } else {
            self.call(to, Use::Mark, naming, || to.mark(label));
        }
    }

    pub(super) fn start(
        &mut self,
        to: &Profiler,
        label: Terminated<'_>,
        naming: Naming,
    ) -> Option<Started> {
        let window = self.phase.window();
        let id =
            self.is_recording.then(|| self.call(to, Use::Start, naming, || to.start(label)))?;
        Some(Started { id, window })
    }

    pub(super) fn stop(&mut self, to: &Profiler, range: Started) {
        if range.window == self.phase.window() && self.can_end_ranges(to) {
            self.call(to, Use::Stop, Naming::Off, || to.stop(range.id));
        } else {
            count_dropped(1);
        }
    }

    #[inline(always)]
    fn call<R>(&mut self, to: &Profiler, kind: Use, naming: Naming, call: impl FnOnce() -> R) -> R {
        let chores = kind as u8 | naming as u8;
        if self.done & chores == chores {
            return call();
        }
        self.first_call(to, kind, naming, call)
    }

    #[cold]
    fn first_call<R>(
        &mut self,
        to: &Profiler,
        kind: Use,
        naming: Naming,
        call: impl FnOnce() -> R,
    ) -> R {
        if naming as u8 & !self.done != 0 {
            self.done |= NAMED;
            let name = sys::thread_name();
            to.name_thread(&name);
            // No tool of AMD's shows the name itself yet.
            self.mark(to, Label::of(&["thread: ", &name]).finish(), Naming::Off);
        }
        let result = call();
        self.done |= kind as u8;
        if to.api().is_some() && !teardown::is_dying() {
            teardown::watch_after(kind);
        }
        result
    }

    /// Ends what is open, while the profiler can still hear it. No call follows.
    pub(super) fn finish(&mut self, to: &Profiler) {
        self.pop_down_to(to, 0);
        self.mark_all_ended();
        self.is_finished = true;
        self.is_recording = false;
    }

    pub(super) fn carry_over_fork(&mut self, to: &Profiler) {
        self.done &= !NAMED;
        lane::leave(self.presence);
        to.gate.forget_threads_except(self.presence);
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        lane::leave(self.presence);
        self.presence.vacate();
    }
}

pub(super) fn count_dropped(ranges: usize) {
    if ranges > 0 {
        crate::base::status::update(|status| status.dropped_ranges += ranges as u64);
    }
}
