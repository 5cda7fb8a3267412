//! Takes the timeline's text to disk on a thread of its own, through a bounded buffer.

use std::io::{self, Write};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::event;
use crate::base::os;
use crate::base::{Error, status, sync};
use crate::export::{destination, output};

/// Text that may wait for the disk, while as much again is being written.
const MAX_WAITING_BYTES: usize = 16 * 1024 * 1024;

/// With this much waiting, the writer is woken early.
const WORTH_WRITING_BYTES: usize = 256 * 1024;

/// What a kill can lose.
const PERIOD: Duration = Duration::from_millis(200);

/// How long the end of the program waits for a disk that does not answer.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(in crate::export) struct Stream(Arc<Shared>);

struct Shared {
    path: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    dropped: u64,
    is_writer_called: bool,
    is_closed: bool,
    /// Set when the writer has ended.
    outcome: Option<Result<(), Error>>,
}

/// The buffer, for whole events to be added to.
pub(super) struct Room<'a>(MutexGuard<'a, State>);

impl Stream {
    pub(in crate::export) fn start(path: &Path) -> Result<Self, Error> {
        let state = Mutex::new(State { waiting: b"[\n".into(), ..State::default() });
        let shared = Arc::new(Shared { path: path.into(), state, changed: Condvar::new() });
        let stream = Self(Arc::clone(&shared));
        let writer = std::thread::Builder::new().name("roctx-timeline".into());
        writer.spawn(move || shared.run()).map_err(|error| stream.0.failure(error))?;
        Ok(stream)
    }

    /// `None` if the disk is too far behind, which is counted, or the stream has ended.
    pub(super) fn room(&self) -> Option<Room<'_>> {
        let mut state = sync::lock(&self.0.state);
        if state.is_closed {
            return None;
        }
        if state.waiting.len() >= MAX_WAITING_BYTES {
            state.dropped += 1;
            return None;
        }
        if state.waiting.len() >= WORTH_WRITING_BYTES && !state.is_writer_called {
            state.is_writer_called = true;
            self.0.changed.notify_all();
        }
        Some(Room(state))
    }

    pub(super) fn count_dropped(&self, events: u64) {
        sync::lock(&self.0.state).dropped += events;
    }

    /// Ends the file, and waits until it is written.
    pub(in crate::export) fn finish(&self) -> Result<(), Error> {
        let mut state = sync::lock(&self.0.state);
        let dropped = state.dropped;
        if !std::mem::replace(&mut state.is_closed, true) {
            let name = match dropped {
                0 => "end".into(),
                _ => format!("end: {dropped} spans and operations were dropped"),
            };
            event::mark(&mut state.waiting, &name, os::now_ns());
            let comma = state.waiting.len() - ",\n".len();
            state.waiting.splice(comma.., *b"\n]\n");
        }
        self.0.changed.notify_all();
        let waited = self.0.changed.wait_timeout_while(state, PATIENCE, |s| s.outcome.is_none());
        let outcome = waited.unwrap_or_else(PoisonError::into_inner).0.outcome.clone();
        if dropped > 0 {
            let path = self.0.path.display();
            status::warn(format!(
                "{path} lacks {dropped} spans and operations, which came faster than they could be \
                 written; the report's GPU times have them all"
            ));
        }
        outcome.unwrap_or_else(|| Err(self.0.failure("the disk does not answer")))
    }
}

impl Shared {
    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::failed(output::unwritten(&self.path, cause))
    }

    fn run(self: Arc<Self>) {
        let outcome = self.write().map_err(|error| self.failure(error));
        if let Err(error) = &outcome {
            output::warn_of_fallback(error);
        }
        let mut state = sync::lock(&self.state);
        (state.waiting, state.is_closed, state.outcome) = (Vec::new(), true, Some(outcome));
        self.changed.notify_all();
    }

    fn write(self: &Arc<Self>) -> io::Result<()> {
        let mut file = destination::create(&self.path)?;
        let mut text = Vec::new();
        loop {
            let is_quiet = |state: &mut State| !state.is_closed && !state.is_writer_called;
            let waited = self.changed.wait_timeout_while(sync::lock(&self.state), PERIOD, is_quiet);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
            std::mem::swap(&mut text, &mut state.waiting);
            state.is_writer_called = false;
            let is_last = state.is_closed || Arc::strong_count(self) == 1;
            drop(state);
            file.write_all(&text)?;
            text.clear();
            if is_last {
                return Ok(());
            }
        }
    }
}

impl Deref for Room<'_> {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0.waiting
    }
}

impl DerefMut for Room<'_> {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0.waiting
    }
}
