//! Undoes what AMD's libraries write to the environment, which child processes would inherit.

use std::collections::BTreeMap;
use std::ffi::OsString;

/// With these, a child would load rocprofiler-sdk or abort, and its glog would be reconfigured.
const PREFIXES: [&str; 3] = ["ROCPROFILER_REGISTER_", "GLOG_", "GOOGLE_LOG_DIR"];

/// Runs `body`, which loads or starts AMD's libraries, and then restores the variables they set.
pub(crate) fn restoring<R>(body: impl FnOnce() -> R) -> R {
    let before = amd_variables();
    let result = body();
    for (name, value) in amd_variables() {
        match before.get(&name) {
            None => remove(name),
            // SAFETY: replacing a variable that is set stores one pointer and frees nothing.
            Some(old) if *old != value => unsafe { std::env::set_var(name, old) },
            Some(_) => {}
        }
    }
    result
}

/// Removes a variable that one of AMD's libraries has just added.
pub(crate) fn remove(name: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: removing frees nothing. It moves only the entries that were added later, so another
    // thread that reads the list still finds every older one.
    unsafe { std::env::remove_var(name) };
}

fn amd_variables() -> BTreeMap<OsString, OsString> {
    let is_amds = |name: &OsString| {
        PREFIXES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    std::env::vars_os().filter(|(name, _)| is_amds(name)).collect()
}
