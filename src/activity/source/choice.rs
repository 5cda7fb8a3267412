//! Decides which tracer can work in this process, and says why if none can.

use std::path::{Path, PathBuf};

use super::tracer::{Sink, Tracer};
use super::{roctracer, sdk};
use crate::base::{Error, env, status};
use crate::sys;
use crate::sys::tool::{self, Tool};
use crate::sys::tracer::{self, install, install::Hip};

const BACKEND: &str = "TRACING_ROCTX_BACKEND";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    MaybeEarly,
    /// The program has just loaded HIP, and may be starting it at this moment.
    Late,
}

pub(super) struct Chosen {
    pub(super) tracer: Box<dyn Tracer>,
    pub(super) name: &'static str,
    pub(super) detail: String,
}

fn describe(detail: String) {
    status::update(|status| status.gpu_detail = Some(detail));
}

fn give_up(why: &str, aloud: bool) -> Error {
    describe(format!("none: {why}"));
    if aloud {
        status::warn(format!("HIP's work is not timed: {why}"));
    }
    Error::unavailable(why)
}

/// Fails if no GPU work at all can be had in this process.
pub(super) fn check_process() -> Result<(), Error> {
    let driver = ["/dev/kfd", "/sys/class/kfd/kfd/topology/nodes"];
    if let Some(tool @ (Tool::Rocprofv3 | Tool::Legacy)) = tool::signs().tool {
        let tool = tool.name();
        Err(give_up(&format!("ActivityLayer stands aside for {tool}; ranges still work"), true))
    } else if let Some(missing) = driver.iter().find(|path| !Path::new(path).exists()) {
        Err(give_up(&format!("there is no AMD GPU driver (no {missing})"), env::is_forced_on()))
    } else {
        Ok(())
    }
}

/// The HIP that is loaded, or else the only one that the program could get.
pub(super) fn hip_in_use_or_ahead() -> Option<PathBuf> {
    let candidates = install::loaded().map_or_else(install::candidates, |loaded| vec![loaded]);
    let why = match candidates.as_slice() {
        [only] => return Some(only.clone()),
        [] => "none is installed where it is usually found".into(),
        several => {
            let files: Vec<_> = several.iter().map(|file| file.to_string_lossy()).collect();
            format!("the program could get {}", files.join(" or "))
        }
    };
    let detail = format!(
        "waiting for HIP, as {why}; launches right after it is loaded may be missed. \
         Load HIP before building the layer, or name one install in ROCM_PATH"
    );
    if env::is_forced_on() {
        status::warn(&detail);
    }
    describe(detail);
    None
}

pub(super) fn tracer_for(
    hip: &Path,
    timing: Timing,
    sink: &'static dyn Sink,
) -> Result<Chosen, Error> {
    let chosen = Hip::open(hip).and_then(|hip| choose(hip, timing, sink));
    chosen.map_err(|error| give_up(&error.to_string(), true))
}

fn choose(hip: Hip, timing: Timing, sink: &'static dyn Sink) -> Result<Chosen, Error> {
    let with_hint = |error| Error::unavailable(format!("{error}; {BACKEND} allows no other"));
    match env::text(BACKEND).map(|name| name.to_ascii_lowercase()).as_deref() {
        Some("sdk") => {
            // A library named there can do the job of rocprofiler-register.
            let is_bridged = env::text("HSA_TOOLS_LIB").is_some();
            return try_sdk(&hip, timing, is_bridged, sink).map_err(with_hint);
        }
        Some("roctracer") => return try_roctracer(hip, timing, sink).map_err(with_hint),
        Some(other) => {
            status::warn(format!("{BACKEND}={other:?} is ignored: use sdk or roctracer"))
        }
        None => {}
    }
    let sdk = if tool::signs().awaits_attach {
        Err(Error::unsupported("rocprofiler-sdk is left free for rocprofv3, by ROCP_TOOL_ATTACH"))
    } else {
        try_sdk(&hip, timing, false, sink)
    };
    sdk.or_else(|no_sdk| match try_roctracer(hip, timing, sink) {
        Ok(chosen) => Ok(Chosen { detail: format!("{} ({no_sdk})", chosen.detail), ..chosen }),
        Err(no_roctracer) => Err(Error::unavailable(format!("{no_sdk}; {no_roctracer}"))),
    })
}

/// The SDK reports success and then stays silent in the cases that are refused here.
fn try_sdk(
    hip: &Hip,
    timing: Timing,
    is_bridged: bool,
    sink: &'static dyn Sink,
) -> Result<Chosen, Error> {
    let folders = folders_with(hip, tracer::sdk::LIBRARY, "rocprofiler-sdk")?;
    let refuse = |why: &str| Err(Error::unsupported(format!("rocprofiler-sdk {why}")));
    let register_switch = env::text("ROCPROFILER_REGISTER_ENABLED");
    if !is_bridged && !hip.has_register() {
        return refuse("cannot see a runtime that was built without rocprofiler-register");
    } else if !is_bridged && register_switch.and_then(|v| env::parse_switch(&v)) == Some(false) {
        return refuse("cannot see the runtime while ROCPROFILER_REGISTER_ENABLED is off");
    } else if timing == Timing::Late {
        return refuse("must start earlier: load HIP before the layer is built, or set ROCM_PATH");
    } else if sys::hsa::is_started() {
        return refuse("must start earlier: build the layer before the first HIP or HSA call");
    }
    let api = tracer::sdk::Api::load(&folders)?;
    let detail = format!("from rocprofiler-sdk, {}", api.path.display());
    Ok(Chosen { tracer: Box::new(sdk::Sdk::start(api, sink)?), name: "sdk", detail })
}

fn try_roctracer(hip: Hip, timing: Timing, sink: &'static dyn Sink) -> Result<Chosen, Error> {
    let folders = folders_with(&hip, tracer::roctracer::LIBRARY, "roctracer")?;
    let api = tracer::roctracer::Api::load(&folders)?;
    if api.has_another_client() {
        return Err(Error::unsupported("roctracer serves one client, and already has another"));
    }
    let late = if timing == Timing::Late { ", since HIP appeared" } else { "" };
    let detail = format!("from roctracer, {}{late}", api.path.display());
    let tracer = Box::new(roctracer::Roctracer::start(api, hip, sink)?);
    Ok(Chosen { tracer, name: "roctracer", detail })
}

/// HIP's folders, if `library` is in one of them or is loaded already.
fn folders_with(hip: &Hip, library: sys::find::Wanted, name: &str) -> Result<Vec<PathBuf>, Error> {
    let folders = hip.folders();
    let has_it = |folder: &PathBuf| library.names().any(|file| folder.join(file).exists());
    if folders.iter().any(has_it) || sys::find::loaded(library.stem).is_some() {
        return Ok(folders);
    }
    let folder = folders.first().map(|folder| folder.to_string_lossy()).unwrap_or_default();
    Err(Error::unavailable(format!("{name} is not installed beside HIP in {folder}")))
}
