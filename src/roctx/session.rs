//! Chooses, once per process, the roctx library that the running profiler listens to.

use std::sync::Arc;

use once_cell::sync::Lazy;

use super::backend::Backend;
use super::exit;
use super::library::Library;
use super::pause::PauseState;
use super::profiler::Profiler;
use super::stack::Stack;
use super::teardown;
use crate::base::{ENABLED, Error, env, os, status};
use crate::sys::roctx::{Api, LEGACY, SDK, Sdk, has_main_returned, when_main_returns};
use crate::sys::tool::{self, Behavior, Signs, Tool};
use crate::sys::{self, Visibility, find};

const COMMAND: &str = "rocprofv3 --marker-trace --kernel-trace -- PROGRAM";

static SESSION: Lazy<Result<Arc<Profiler>, Error>> =
    Lazy::new(|| sys::environment::restoring(|| Ok(Arc::new(start(open()?)))));

fn start(api: Api) -> Profiler {
    status::update(|status| status.library = Some(api.path().to_owned()));
    let signs = tool::signs();
    let library = Library::new(api, signs, on_thread_end);
    // The first call starts the SDK. That sets environment variables, which races with other
    // threads' `getenv`, so it is made early. Naming the thread leaves no row in a trace.
    library.name_thread(&os::thread_name());
    let tool = if library.api.is_sdk() { Behavior::of(signs) } else { Behavior::default() };
    library.sdk.iter().filter(|_| tool.accepts_late_client).for_each(Sdk::add_idle_client);
    if library.has_sdk_tool {
        teardown::at_exit(before_tool_finalizes);
    }
    if library.sdk.is_some() {
        when_main_returns(before_tool_finalizes);
    }
    os::in_forked_child(after_fork);

    let (library, pause) = (Some(library), PauseState::new(tool.starts_paused));
    let profiler = Profiler::for_library(Backend { library, pause, tool, ..Backend::default() });
    profiler.with_stack(|stack| stack.has_sent_name = true);
    profiler
}

/// The process's profiler, if ranges go anywhere.
#[inline]
pub(crate) fn profiler() -> Option<&'static Arc<Profiler>> {
    if ENABLED { SESSION.as_ref().ok() } else { None }
}

/// The process's profiler, or why ranges go nowhere.
pub(super) fn try_profiler() -> Result<&'static Arc<Profiler>, Error> {
    SESSION.as_ref().map_err(Error::clone)
}

/// The process's profiler, without looking for one.
fn opened() -> Option<&'static Arc<Profiler>> {
    Lazy::get(&SESSION)?.as_ref().ok()
}

fn library() -> Option<&'static Library> {
    opened()?.backend.library.as_ref()
}

extern "C" fn on_thread_end(_: usize) {
    if let Some(profiler) = opened().filter(|_| teardown::begin_thread_end()) {
        close_if_main_returned();
        profiler.with_stack(Stack::finish);
    }
}

/// Once `main` has returned to rocprofv3, it has finalised. With two clients the SDK does not say so.
fn close_if_main_returned() {
    if let Some(library) = library().filter(|it| it.sdk.is_some() && has_main_returned()) {
        library.close();
    }
}

/// What [`ExitGuard`](crate::ExitGuard) does as it drops.
pub(super) fn end_all_ranges(may_interrupt: bool) {
    let Some(profiler) = opened() else { return };
    // A profiler that was to attach may never have come.
    let may_interrupt = may_interrupt && Sdk::loaded().is_some();
    let in_signal_handler = || library().into_iter().for_each(exit::pop_all_on_this_thread);
    exit::end_all_ranges(profiler, may_interrupt, in_signal_handler);
}

/// Runs as `main` returns to rocprofv3, and at exit.
fn before_tool_finalizes() {
    close_if_main_returned();
    // Other signs of a tool, such as libtorch's export of `rocprofiler_configure`, are too weak to
    // signal the program's threads unasked.
    end_all_ranges(tool::signs().tool == Some(Tool::Rocprofv3));
    opened().inspect(|profiler| exit::close(&profiler.backend));
}

extern "C" fn after_fork() {
    opened().and_then(|profiler| profiler.borrow_library_stack(Stack::after_fork));
}

/// The process's profiler if it can be paused, or why not and what to run instead.
pub(crate) fn pausable() -> Result<&'static Arc<Profiler>, Error> {
    let profiler = try_profiler()?;
    let backend = &profiler.backend;
    if let Some(Library { api, .. }) = backend.library.as_ref().filter(|it| !it.api.is_sdk()) {
        let path = api.path().display();
        Err(Error::unsupported(format!("{path} has no roctxProfilerPause. Run: {COMMAND}")))
    } else if tool::signs().collection_period {
        Err(Error::unsupported(format!(
            "--collection-period pauses the profiler itself, and a second pause would abort the \
             process. Run without it: {COMMAND}"
        )))
    } else if backend.tool.ignores_pauses {
        Err(Error::unsupported(format!(
            "rocprofv3 ignores pause and resume without --marker-trace. Run: {COMMAND}"
        )))
    } else {
        Ok(profiler)
    }
}

fn open() -> Result<Api, Error> {
    if env::is_off() {
        return Err(Error::unavailable(env::why_off()));
    }
    let signs = tool::signs();
    let named = env::path("TRACING_ROCTX_LIB");
    let has_sign = signs.tool.is_some() || signs.roctx_was_loaded || signs.awaits_attach;
    if !has_sign && named.is_none() && !env::is_forced_on() {
        return Err(Error::unavailable(format!(
            "no profiler was detected. Run: {COMMAND} (or set ROCP_TOOL_ATTACH=1 to attach it later)"
        )));
    }
    let api = match (&named, signs.tool) {
        (Some(path), _) => find::exactly(path, Visibility::Local, Api::bind),
        (None, Some(Tool::Rocprofv3 | Tool::Sdk)) => find::anywhere(&[SDK], Api::bind),
        (None, Some(Tool::Legacy)) => find::anywhere(&[LEGACY], Api::bind),
        (None, None) => find::anywhere(&[SDK, LEGACY], Api::bind),
    };
    let api = api.inspect_err(|error| {
        let remedy = match named {
            Some(_) => "Correct or unset TRACING_ROCTX_LIB",
            None => {
                "Set ROCM_PATH to the profiler's ROCm install, or TRACING_ROCTX_LIB to the file"
            }
        };
        status::warn(format!("the trace will have no ranges: {error}. {remedy}"));
    })?;
    if let Some(why) = tool::unusable_library().filter(|_| api.is_sdk()) {
        let why = format!("a call to roctx would abort the program, as {why}");
        status::warn(format!("the trace will have no ranges: {why}"));
        return Err(Error::unavailable(why));
    }
    if let Some(why) = why_unheard(&api, signs) {
        status::warn(why);
    }
    Ok(api)
}

fn why_unheard(api: &Api, signs: &Signs) -> Option<String> {
    let tool = signs.tool?;
    let (name, path) = (tool.name(), api.path().display());
    let (heard, option) = match tool {
        Tool::Legacy => (LEGACY, "--roctx-trace"),
        Tool::Rocprofv3 | Tool::Sdk => (SDK, "--marker-trace"),
    };
    if api.is_sdk() == (tool == Tool::Legacy) {
        let heard = heard.stem;
        Some(format!("{name} does not hear {path}, only {heard}. Unset TRACING_ROCTX_LIB"))
    } else if !signs.traces_markers && !signs.kernel_rename {
        Some(format!("{name} is not recording ranges. Add {option} to its command line"))
    } else {
        None
    }
}

/// The status, with the reason why ranges go nowhere if they do.
pub(crate) fn status() -> status::Status {
    let why_idle = SESSION.as_ref().err().map(Error::to_string);
    let mut status = status::snapshot();
    status.why_idle = why_idle;
    status
}

/// Prints the status as a layer is built, if `TRACING_ROCTX_LOG` asks for it.
pub(crate) fn log_status_if_asked() {
    if ENABLED && env::switch("TRACING_ROCTX_LOG") == Some(true) {
        status::print(&format!("{}\n", status()));
    }
}
