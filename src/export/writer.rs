//! Writes a file on a thread of its own, through a bounded buffer.
//!
//! Only that thread can block on a pipe or get its SIGPIPE, and nothing waits for it without a limit.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::file;
use super::gzip::{self, GrowingFile};
use crate::base::{Error, os, sync};

/// Text that may wait in the buffer, while as much again is being written.
const MAX_BUFFERED_BYTES: usize = 16 * 1024 * 1024;

/// With this much in the buffer, the thread is woken early.
const WAKE_AT_BYTES: usize = 256 * 1024;

/// Text is written in pieces of this size, so that a slow reader can be told from a stalled one.
const PIECE_BYTES: usize = 64 * 1024;

/// How often the buffer is written, which is what a kill can lose.
const PERIOD: Duration = Duration::from_millis(200);

/// How long [`Writer::close`] waits for a pipe or device that takes nothing.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// How long it waits in all, for a disk or for a slow reader.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Writer(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Set if the file is compressed. It gives the text that ends the file until it is closed.
    interim_ending: Option<fn() -> Vec<u8>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct Text {
    /// What will be written next.
    pub(super) buffer: Vec<u8>,
    /// Text that may still be replaced. It is written when the file is closed.
    pub(super) provisional: Vec<u8>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) text: Text,
    dropped: u64,
    pieces_written: u64,
    is_woken: bool,
    is_closed: bool,
    /// Set when the thread has ended, or `close` has given up on it.
    outcome: Option<Result<(), Error>>,
}

impl Writer {
    /// `on_error` is called on the writer's thread, as soon as the file cannot be written.
    pub(super) fn start(path: &Path, on_error: fn(&Error)) -> Result<Self, Error> {
        Self::spawn(path, on_error, None)
    }

    /// Writes gzip. Until it is closed, a plain file always ends in the text of `interim_ending`.
    pub(super) fn start_compressed(
        path: &Path,
        on_error: fn(&Error),
        interim_ending: fn() -> Vec<u8>,
    ) -> Result<Self, Error> {
        Self::spawn(path, on_error, Some(interim_ending))
    }

    fn spawn(
        path: &Path,
        on_error: fn(&Error),
        interim_ending: Option<fn() -> Vec<u8>>,
    ) -> Result<Self, Error> {
        let (state, changed) = Default::default();
        let shared = Arc::new(Shared { path: path.into(), interim_ending, state, changed });
        let writer = Self(Arc::clone(&shared));
        os::spawn("gpu-writer", move || shared.run(on_error)).map_err(|why| writer.0.error(why))?;
        Ok(writer)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }

    /// Gives the buffer, to add one event to. `None` if it is closed, or full, which is counted.
    pub(super) fn lock(&self) -> Option<MutexGuard<'_, State>> {
        let mut state = sync::lock(&self.0.state);
        if state.is_closed {
            return None;
        }
        if state.text.buffer.len() >= MAX_BUFFERED_BYTES {
            state.dropped += 1;
            return None;
        }
        if state.text.buffer.len() >= WAKE_AT_BYTES && !state.is_woken {
            state.is_woken = true;
            self.0.changed.notify_all();
        }
        Some(state)
    }

    /// Counts more events as dropped, and returns how many have been.
    pub(super) fn add_dropped(&self, events: u64) -> u64 {
        let mut state = sync::lock(&self.0.state);
        state.dropped += events;
        state.dropped
    }

    /// Adds the last text, and waits a limited time until all is written.
    pub(super) fn close(&self, last: &[u8]) -> Result<(), Error> {
        let Shared { path, state, changed, .. } = &*self.0;
        let (timeout, cause) = match file::is_stream(path) {
            true => (STALL_TIMEOUT, "nobody reads it, or its reader is too slow"),
            false => (CLOSE_TIMEOUT, "the disk does not answer"),
        };
        let (started, mut state) = (Instant::now(), sync::lock(state));
        if !std::mem::replace(&mut state.is_closed, true) {
            let Text { buffer, provisional } = &mut state.text;
            buffer.append(provisional);
            buffer.extend_from_slice(last);
        }
        changed.notify_all();
        loop {
            let before = state.pieces_written;
            let waited = changed.wait_timeout_while(state, timeout, |it| it.outcome.is_none());
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            if let Some(outcome) = &state.outcome {
                return outcome.clone();
            }
            if state.pieces_written == before || started.elapsed() >= CLOSE_TIMEOUT {
                break;
            }
        }
        let outcome = state.end(Err(self.0.error(cause)));
        drop(state);
        file::cancel_open(path);
        outcome
    }
}

impl State {
    /// Returns the first outcome that was given.
    fn end(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        (self.text, self.is_closed) = (Text::default(), true);
        self.outcome.get_or_insert(outcome).clone()
    }
}

impl Shared {
    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::failed(file::cannot_write(&self.path, cause))
    }

    fn run(self: Arc<Self>, on_error: fn(&Error)) {
        let outcome = self.write().map_err(|cause| self.error(cause));
        let was_given_up = sync::lock(&self.state).outcome.is_some();
        outcome.as_ref().err().into_iter().filter(|_| !was_given_up).for_each(on_error);
        let _ = sync::lock(&self.state).end(outcome);
        self.changed.notify_all();
    }

    fn write(self: &Arc<Self>) -> io::Result<()> {
        let mut file = file::open(&self.path)?;
        let mut growing =
            self.interim_ending.filter(|_| !file::is_stream(&self.path)).map(GrowingFile::new);
        let mut text = Vec::new();
        loop {
            let is_quiet = |state: &mut State| !state.is_closed && !state.is_woken;
            let waited = self.changed.wait_timeout_while(sync::lock(&self.state), PERIOD, is_quiet);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
            std::mem::swap(&mut text, &mut state.text.buffer);
            state.is_woken = false;
            let (is_closed, is_abandoned) = (state.is_closed, Arc::strong_count(self) == 1);
            drop(state);
            if let Some(growing) = growing.as_mut().filter(|_| !text.is_empty()) {
                growing.append(&mut file, &text, is_closed)?;
                text.clear();
            } else if self.interim_ending.is_some() && !text.is_empty() {
                text = gzip::compress(&text);
            }
            for piece in text.chunks(PIECE_BYTES) {
                file.write_all(piece)?;
                let mut state = sync::lock(&self.state);
                state.pieces_written += 1;
                if state.outcome.is_some() {
                    return Ok(());
                }
            }
            text.clear();
            if is_closed || is_abandoned {
                return Ok(());
            }
        }
    }
}
