//! One thread's open ranges. roctx is a strict stack, but spans may end in any order, on any
//! thread and during a pause. So this pops only what it pushed, and pushes only while recording.

use std::sync::Arc;

use super::backend::{Backend, Call, Request, count_dropped};
use super::fast_path::{self, Naming};
use super::label::{Label, StaticLabel};
use super::pause::Phase;
use super::teardown;
use super::threads::ThreadState;
use crate::base::os;
use crate::base::sync::thread_number;
use crate::sys::roctx::Terminated;

/// What a range is called.
#[derive(Clone, Copy)]
pub(crate) enum Text<'a> {
    Static(StaticLabel),
    /// A function that writes the label.
    Written(&'a dyn Fn(&mut Label)),
    /// No range is shown. The entry is tracked, so that its exit is recognised.
    Hidden,
}

/// One entry of a span.
struct Frame {
    key: u64,
    /// `None` for a label in [`Stack::texts`].
    label: Option<StaticLabel>,
    is_pushed: bool,
}

/// A started range, and the window that it began in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Started {
    pub(super) id: u64,
    window: u64,
}

pub(crate) struct Stack {
    frames: Vec<Frame>,
    /// Written labels by frame position, kept for pushing again.
    texts: Vec<Label>,
    /// How many frames are open in the profiler.
    pushed: usize,
    /// The profiler's phase at this thread's last call.
    phase: Phase,
    is_recording: bool,
    is_finished: bool,
    /// `On` once the mark with the thread's name is made.
    naming: Naming,
    pub(super) has_sent_name: bool,
    last_direct_key: u64,
    exits_seen: u64,
    thread: &'static ThreadState,
    backend: Arc<Backend>,
}

impl Stack {
    #[cold]
    pub(super) fn new(backend: &Arc<Backend>) -> Self {
        let thread = backend.pause.threads.add();
        if backend.library.is_some() {
            thread.make_current();
        }
        Self {
            frames: Vec::new(),
            texts: Vec::new(),
            pushed: 0,
            phase: Phase::UNSEEN,
            is_recording: false,
            is_finished: teardown::is_thread_ending(),
            naming: Naming::Off,
            has_sent_name: false,
            last_direct_key: 0,
            exits_seen: 0,
            thread,
            backend: backend.clone(),
        }
    }

    /// Catches up with the profiler's phase, then runs `body`. A pause waits until it returns.
    #[inline(always)]
    pub(super) fn in_call<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        self.thread.begin_call();
        let phase = self.backend.pause.phase();
        if phase != self.phase {
            self.catch_up(phase);
        }
        let result = body(self);
        self.thread.end_call(self.pushed);
        result
    }

    /// As [`Self::in_call`], for the library's stack, whose top ranges may be in the fast path.
    #[inline(always)]
    pub(super) fn in_library_call<R>(
        &mut self,
        to: &'static Backend,
        body: impl FnOnce(&mut Self) -> R,
    ) -> R {
        fast_path::close(|key, label| self.take_over(key, label));
        let result = self.in_call(body);
        if self.is_recording {
            fast_path::open(to, self.thread, self.phase, self.naming, self.pushed);
        }
        result
    }

    #[inline]
    fn take_over(&mut self, key: u64, label: StaticLabel) {
        self.frames.push(Frame { key, label: Some(label), is_pushed: true });
        self.pushed += 1;
    }

    #[cold]
    fn catch_up(&mut self, phase: Phase) {
        let is_later_window = phase.window() != self.phase.window();
        self.phase = phase;
        self.is_recording = phase.is_recording() && !self.is_finished;
        self.thread.clear_stuck();
        // A pop now would draw the range across the gap between the windows.
        if is_later_window && !self.backend.tool.needs_every_pop() {
            self.abandon_all();
        } else if is_later_window || phase.has_ended() {
            self.end_all();
        }
        let mut exited = Vec::new();
        self.backend.cross_thread_exits.lock().claim(&mut self.exits_seen, |key| {
            let entries = self.frames.iter().filter(|frame| frame.key == key).count();
            let is_ours = entries > exited.iter().filter(|&&other| other == key).count();
            exited.extend(is_ours.then_some(key));
            is_ours
        });
        for key in exited {
            self.remove(key);
        }
    }

    #[inline(always)]
    pub(crate) fn enter(&mut self, key: u64, text: Text<'_>, naming: Naming) {
        let is_pushed = self.is_recording && !matches!(text, Text::Hidden);
        if is_pushed {
            self.name_thread_once(naming);
            let shown = match text {
                Text::Static(label) => *label,
                Text::Written(write) => write_at(&mut self.texts, self.frames.len(), write),
                Text::Hidden => Terminated::EMPTY,
            };
            self.backend.send(Request::Push(shown));
            self.pushed += 1;
        }
        let label = if let Text::Static(label) = text { Some(label) } else { None };
        self.frames.push(Frame { key, label, is_pushed });
    }

    /// Returns whether this thread had entered the span.
    #[inline(always)]
    pub(super) fn exit(&mut self, key: u64) -> bool {
        match self.frames.last() {
            Some(top) if top.key == key && top.is_pushed && self.is_recording => {
                self.frames.pop();
                self.pushed -= 1;
                self.backend.send(Request::Pop);
                true
            }
            _ => self.remove(key),
        }
    }

    /// Pops down to the span's latest frame, and pushes those above it again.
    #[inline(never)]
    pub(crate) fn remove(&mut self, key: u64) -> bool {
        let Some(position) = self.frames.iter().rposition(|frame| frame.key == key) else {
            return false;
        };
        let was_pushed = self.frames[position].is_pushed;
        if was_pushed {
            self.pop_down_to(position);
        }
        self.frames.remove(position);
        if let Some(texts) = self.texts.get_mut(position..).filter(|texts| !texts.is_empty()) {
            texts.rotate_left(1);
        }
        if was_pushed {
            self.push_again_from(position);
        }
        true
    }

    fn pop_down_to(&mut self, position: usize) {
        // A missed pop would make the next one end the wrong range, so none may follow it.
        if !self.can_end_ranges() {
            return self.abandon_all();
        }
        for _ in 0..self.frames[position..].iter().filter(|frame| frame.is_pushed).count() {
            self.pushed -= 1;
            self.backend.send(Request::Pop);
        }
    }

    fn push_again_from(&mut self, position: usize) {
        for (at, frame) in self.frames.iter_mut().enumerate().skip(position) {
            frame.is_pushed &= self.is_recording;
            if frame.is_pushed {
                let kept = || Terminated::new(self.texts.get(at).map_or("", Label::as_str));
                self.backend.send(Request::Push(frame.label.copied().unwrap_or_else(kept)));
                self.pushed += 1;
            }
        }
    }

    pub(super) fn open_labels(&self) -> Vec<String> {
        let label = |(at, frame): (usize, &Frame)| {
            let kept = || Terminated::new(self.texts.get(at).map_or("", Label::as_str));
            frame.is_pushed.then(|| frame.label.copied().unwrap_or_else(kept).as_str().to_owned())
        };
        self.frames.iter().enumerate().filter_map(label).collect()
    }

    fn can_end_ranges(&self) -> bool {
        !self.is_finished
            && (!self.phase.is_paused() || !self.backend.tool.misses_ends_while_paused)
    }

    fn end_all(&mut self) {
        self.pop_down_to(0);
        self.abandon_all();
    }

    /// Open ranges stay so in the profiler, beneath all later ones, and never become rows.
    fn abandon_all(&mut self) {
        count_dropped(std::mem::take(&mut self.pushed));
        self.frames.iter_mut().for_each(|frame| frame.is_pushed = false);
    }

    #[inline]
    pub(super) fn mark(&mut self, label: Terminated<'_>, naming: Naming) {
        if self.is_recording {
            self.name_thread_once(naming);
            self.backend.send(Request::Mark(label));
        }
    }

    pub(crate) fn start(&mut self, label: Terminated<'_>, naming: Naming) -> Option<Started> {
        self.is_recording.then(|| {
            self.name_thread_once(naming);
            Started { id: self.backend.send(Request::Start(label)), window: self.phase.window() }
        })
    }

    pub(super) fn stop(&mut self, range: Started) {
        if range.window == self.phase.window() && self.can_end_ranges() {
            self.backend.send(Request::Stop(range.id));
        } else {
            count_dropped(1);
        }
    }

    #[inline(always)]
    fn name_thread_once(&mut self, naming: Naming) {
        if naming as u16 > self.naming as u16 {
            self.name_thread();
        }
    }

    #[cold]
    fn name_thread(&mut self) {
        self.naming = Naming::On;
        self.send_thread_name();
        // None of AMD's tools shows the name that roctx is given, so a mark carries it too.
        self.mark(Label::of(&["thread: ", &os::thread_name()]).finish(), Naming::Off);
    }

    fn send_thread_name(&mut self) {
        if std::mem::replace(&mut self.has_sent_name, true) {
            return;
        }
        let name = os::thread_name();
        let Some(library) = &self.backend.library else {
            return self.backend.log.lock().calls.push((thread_number(), Call::NameThread(name)));
        };
        library.name_thread(&name);
    }

    /// Pushes a range that has no span, and returns the key that ends it.
    pub(super) fn push(&mut self, label: Terminated<'_>) -> u64 {
        self.last_direct_key += 1;
        let copy = |kept: &mut Label| kept.push_clean(label.as_str());
        self.enter(self.last_direct_key, Text::Written(&copy), Naming::Off);
        self.last_direct_key
    }

    /// Ends all ranges as the thread ends. The stack makes no call after this.
    pub(super) fn finish(&mut self) {
        self.end_all();
        self.is_finished = true;
        self.is_recording = false;
    }

    pub(super) fn after_fork(&mut self) {
        (self.naming, self.has_sent_name) = (Naming::Off, false);
        fast_path::close_for(self.thread, |key, label| self.take_over(key, label));
        self.backend.pause.threads.after_fork(self.thread);
    }
}

#[inline(always)]
fn write_at<'a>(
    texts: &'a mut Vec<Label>,
    at: usize,
    write: &dyn Fn(&mut Label),
) -> Terminated<'a> {
    if texts.len() <= at {
        texts.resize_with(at + 1, Label::default);
    }
    let label = &mut texts[at];
    label.clear();
    write(label);
    label.finish()
}

impl Drop for Stack {
    fn drop(&mut self) {
        fast_path::close_for(self.thread, |_, _| ());
        self.thread.release();
    }
}
