//! Reads environment variables. A blank value counts as unset; a bad one gets a warning.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use once_cell::sync::Lazy;

use super::status;

/// Whether this build talks to AMD's libraries. Without that, the whole API does nothing.
pub(crate) const ENABLED: bool =
    cfg!(all(target_os = "linux", feature = "enable", not(feature = "disable")));

static MAIN_SWITCH: Lazy<Option<bool>> = Lazy::new(|| switch("TRACING_ROCTX"));

thread_local! {
    static COPY: OnceCell<BTreeMap<OsString, OsString>> = const { OnceCell::new() };
}

/// Whether the build or `TRACING_ROCTX=off` says to load nothing and do nothing.
#[inline]
pub(crate) fn is_off() -> bool {
    !ENABLED || *MAIN_SWITCH == Some(false)
}

/// Whether `TRACING_ROCTX=on` asks for ranges even if no profiler is detected.
pub(crate) fn is_forced_on() -> bool {
    ENABLED && *MAIN_SWITCH == Some(true)
}

/// The reason to give when [`is_off`] is true.
pub(crate) fn why_off() -> &'static str {
    if ENABLED {
        "TRACING_ROCTX is off"
    } else {
        "this build does nothing: it needs Linux, the `enable` feature and no `disable` feature"
    }
}

/// Makes `body`, which is to be a thread of ours, read the variables as they are now.
///
/// Such a thread runs while the program starts HIP, and reading a variable can crash beside the
/// `setenv` calls that AMD's code makes then.
pub(crate) fn with_copy(body: impl FnOnce()) -> impl FnOnce() {
    let variables = std::env::vars_os().collect();
    move || {
        COPY.with(|copy| _ = copy.set(variables));
        body();
    }
}

/// The value as it is, also if blank.
pub(crate) fn raw(name: &str) -> Option<OsString> {
    let copied = COPY.try_with(|copy| Some(copy.get()?.get(OsStr::new(name)).cloned()));
    copied.ok().flatten().unwrap_or_else(|| std::env::var_os(name))
}

pub(crate) fn text(name: &str) -> Option<String> {
    let value = raw(name)?;
    let value = value.to_string_lossy();
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn path(name: &str) -> Option<PathBuf> {
    let unreadable = raw(name).filter(|value| value.to_str().is_none());
    unreadable.or_else(|| text(name).map(OsString::from)).map(PathBuf::from)
}

pub(crate) fn switch(name: &str) -> Option<bool> {
    let value = text(name)?;
    let parsed = parse_switch(&value);
    if parsed.is_none() {
        status::warn(format!("{name}={value:?} is ignored: use 1/0, on/off, true/false or yes/no"));
    }
    parsed
}

pub(crate) fn parse_switch(value: &str) -> Option<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    }
}
