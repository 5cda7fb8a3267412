//! Ends every thread's ranges before AMD's tool finalises.
//!
//! A range that is open then is missing from the trace. From ROCm 7.13 the tool also aborts the
//! process, and writes no trace at all.

use std::time::{Duration, Instant};

use super::backend::{Backend, count_dropped};
use super::library::Library;
use super::profiler::Profiler;
use super::threads::{self, ThreadState};
use crate::base::status;
use crate::sys::roctx::{Api, Interrupter, keep_exit_code_on_abort};

/// How long running threads have to end their own ranges, before any is interrupted.
const GRACE: Duration = Duration::from_millis(200);
/// How long threads are interrupted again and again, until each is found at a safe point.
const INTERRUPT_LIMIT: Duration = Duration::from_secs(5);
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(10);
const MAX_THREADS_NAMED: usize = 16;

/// Only the first call has any effect. `may_interrupt` allows the signal, and `end_own_ranges`
/// is its handler.
pub(super) fn end_all_ranges(profiler: &Profiler, may_interrupt: bool, end_own_ranges: fn()) {
    let backend = &profiler.backend;
    let Some(library) = backend.library.as_ref().filter(|_| backend.pause.stop_for_good()) else {
        return;
    };
    let is_urgent = may_interrupt && backend.tool.aborts_on_open_ranges;
    if library.may_call() {
        profiler.catch_up();
        backend.end_started_ranges();
        backend.pause.threads.wait(GRACE, ThreadState::can_end_ranges);
        if is_urgent {
            interrupt_threads(backend, end_own_ranges);
        }
    }
    if is_urgent {
        report_open_ranges(backend, library);
    }
}

/// For the last moment before the tool finalises. No call reaches it after this.
pub(super) fn close(backend: &Backend) {
    backend.library.iter().for_each(Library::close);
    backend.pause.wait_for_calls();
    let is_inherited = |it: &&ThreadState| it.is_lost_to_fork() && it.open_labels().is_some();
    if backend.tool.aborts_on_open_ranges && backend.pause.threads.all().iter().any(is_inherited) {
        // The parent would take an abort for a failure of the child's own work.
        keep_exit_code_on_abort();
    }
}

fn interrupt_threads(backend: &Backend, end_own_ranges: fn()) {
    let mut threads = backend.pause.threads.all();
    let deadline = Instant::now() + INTERRUPT_LIMIT;
    let mut interrupter = None;
    loop {
        threads.retain(|thread| thread.can_end_ranges());
        if threads.is_empty() || Instant::now() >= deadline {
            return;
        }
        // A thread that is in a roctx call will end its ranges by itself.
        for thread in threads.iter().filter(|thread| !thread.is_in_call()) {
            let installed = interrupter.get_or_insert_with(|| Interrupter::install(end_own_ranges));
            installed.inspect(|interrupter| interrupter.interrupt(thread.id()));
        }
        std::thread::sleep(INTERRUPT_INTERVAL);
    }
}

/// Runs in a signal handler, so it leaves the thread's `Stack` and labels alone.
pub(super) fn pop_all_on_this_thread(library: &Library) {
    if let Some(thread) = threads::current().filter(|_| library.may_call()) {
        thread.end_ranges_with(|| library.write_row(Api::pop));
    }
}

fn report_open_ranges(backend: &Backend, library: &Library) {
    let threads = backend.pause.threads.all().into_iter();
    let open = threads.filter_map(|thread| Some((thread, thread.open_labels()?)));
    for (number, (thread, labels)) in open.enumerate() {
        count_dropped(labels.len());
        let remedy = if thread.is_lost_to_fork() {
            "For a trace of this child, fork while no other thread is in a span. Its exit code is kept"
        } else if !library.may_call() {
            "Put `let _guard = tracing_roctx::exit_guard();` at the start of main"
        } else {
            "The thread blocks signals, or is inside AMD's libraries or the allocator. Make it \
             leave the span or join it before the program ends, or wait outside the span"
        };
        if number < MAX_THREADS_NAMED {
            status::warn(format!(
                "the range `{}` on {} could not be ended. It will be missing from the trace, and \
                 from ROCm 7.13 the profiler aborts without writing one. {remedy}",
                labels.join(" > "),
                thread.describe(),
            ));
        }
    }
}
