//! Chooses, once per process, the roctx library that the running profiler listens to.

use std::sync::Arc;

use once_cell::sync::Lazy;

use super::profiler::Profiler;
use super::teardown;
use crate::base::ENABLED;
use crate::base::{Error, env, status};
use crate::sys::roctx::{Api, LEGACY, SDK};
use crate::sys::tool::{self, Signs, Tool};
use crate::sys::{Visibility, find};

pub(crate) const COMMAND: &str = "rocprofv3 --marker-trace --kernel-trace -- PROGRAM";

static SESSION: Lazy<Result<Arc<Profiler>, Error>> = Lazy::new(|| {
    let api = open()?;
    status::update(|status| status.library = Some(api.path().to_owned()));
    Ok(Arc::new(Profiler::for_library(api, tool::signs())))
});

/// The process's profiler, or why ranges go nowhere.
#[inline]
pub(crate) fn profiler() -> Result<&'static Arc<Profiler>, &'static Error> {
    static OFF: Lazy<Error> = Lazy::new(|| Error::unavailable(env::why_off()));
    if ENABLED { SESSION.as_ref() } else { Err(&OFF) }
}

/// The process's profiler if it can be paused, or why not and what to run instead.
pub(crate) fn pausable() -> Result<&'static Arc<Profiler>, Error> {
    let profiler = profiler().map_err(Error::clone)?;
    let signs = tool::signs();
    if let Some(api) = profiler.api().filter(|api| !api.is_sdk()) {
        let path = api.path().display();
        Err(Error::unsupported(format!("{path} has no roctxProfilerPause. Run: {COMMAND}")))
    } else if signs.collection_period {
        Err(Error::unsupported(format!(
            "--collection-period pauses the profiler itself, and a second pause would abort the \
             process. Run without it: {COMMAND}"
        )))
    } else if signs.tool == Some(Tool::Rocprofv3) && !profiler.hears_pauses {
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
    if let Some(why) = why_unheard(&api, signs) {
        status::warn(why);
    }
    teardown::make_first_call(&api);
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

/// The process's profiler, without looking for one.
#[inline]
pub(super) fn opened() -> Option<&'static Arc<Profiler>> {
    Lazy::get(&SESSION)?.as_ref().ok()
}

/// The status, with the reason why ranges go nowhere if they do.
pub(crate) fn status() -> status::Status {
    let why_idle = profiler().err().map(Error::to_string);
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
