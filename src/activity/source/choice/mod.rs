//! Decides which tracer can work in this process, starts it, and says why if none can.
//!
//! It may use the two tracers beside it, `sys` and `base`.

mod monitor;
mod sdk_checks;
mod variables;

use std::path::{Path, PathBuf};

pub(super) use self::monitor::Monitor;
use super::tracer::{Sink, Tracer};
use super::{roctracer, sdk};
use crate::base::{Error, env, status};
use crate::sys::tool::{self, Tool};
use crate::sys::tracer::install::{self, Candidates, Hip};
use crate::sys::tracer::{self, register};
use crate::sys::{self, environment, find};

const BACKEND: &str = "TRACING_ROCTX_BACKEND";

/// When a tracer is chosen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    /// As the first layer is built.
    MaybeEarly,
    /// On a background thread, as the program has just loaded HIP and may be starting it.
    Late,
}

pub(super) struct Chosen {
    pub(super) tracer: Box<dyn Tracer>,
    pub(super) name: &'static str,
    /// The status's line on it.
    pub(super) detail: String,
}

/// Fails if no GPU work at all can be had in this process.
pub(super) fn check_process() -> Result<(), Error> {
    let driver = ["/dev/kfd", sdk_checks::TOPOLOGY];
    let why = if let Some(tool @ (Tool::Rocprofv3 | Tool::Legacy)) = tool::signs().tool {
        let mut why = format!("ActivityLayer stands aside for {}; ranges still work", tool.name());
        if tool == Tool::Rocprofv3 {
            why += ". `tracing-roctx run --rocprof -- PROGRAM` makes the report from its files";
        }
        return Err(give_up(&why, true));
    } else if let Some(missing) = driver.iter().find(|path| !Path::new(path).exists()) {
        // WSL2 has this device in place of the driver, whoever made the GPU.
        if !Path::new("/dev/dxg").exists() {
            format!("there is no AMD GPU driver (no {missing})")
        } else if !is_python()
            && install::loaded().is_none()
            && install::candidates().files.is_empty()
        {
            "this is WSL2, and no HIP was found: install ROCm for WSL, or set ROCM_PATH".into()
        } else {
            return Ok(());
        }
    } else {
        return Ok(());
    };
    Err(give_up(&why, env::is_forced_on()))
}

/// The HIP that is loaded, or else one that is safe to load ahead of the program.
///
/// A library that the program opens later gets that HIP in place of its own. So it must have been
/// named by the user, and nothing may point to another.
pub(super) fn hip_in_use_or_ahead() -> Option<PathBuf> {
    if let Some(loaded) = install::loaded() {
        return Some(loaded);
    }
    let Candidates { files, is_named } = install::candidates();
    let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let (why, remedy) = match (files.as_slice(), names.join(" or ")) {
        _ if is_python() => ("a Python package may bring its own".into(), ""),
        ([only], _) if is_named => return Some(only.clone()),
        ([], _) => ("none is installed where it is usually found".into(), ", or set ROCM_PATH"),
        ([_], name) => (format!("the program may not want {name}"), ", or set ROCM_PATH"),
        (_, names) => (
            format!("the program could get {names}"),
            ", or point both ROCM_PATH and LD_LIBRARY_PATH at the one it uses",
        ),
    };
    let may_be_6 = |file: &PathBuf| install::version_of(file).is_none_or(|[major, _]| major == 6);
    if is_python() || files.is_empty() || files.iter().any(may_be_6) {
        variables::avoid_graph_packets();
    }
    let detail = format!(
        "waiting for HIP, as {why}; launches right after it is loaded may be missed. \
         Load HIP before building the layer{remedy}"
    );
    if env::is_forced_on() {
        status::warn(&detail);
    }
    status::update(|status| status.gpu_detail = Some(detail));
    None
}

fn is_python() -> bool {
    sys::has_global_symbol(c"Py_IsInitialized")
}

/// Starts the best tracer for the HIP in the file `hip`.
pub(super) fn tracer_for(
    hip: &Path,
    timing: Timing,
    sink: &'static dyn Sink,
) -> Result<(Chosen, Monitor), Error> {
    let start = || {
        // Copies of this crate share no statics, so the first to export this symbol wins.
        if sys::export_symbol(c"tracing_roctx_has_tracer") == Ok(false) {
            let why = "another copy of tracing-roctx in this process was first to ask for a tracer";
            return Err(Error::unsupported(why));
        }
        let hip = Hip::open(hip)?;
        let loaded_ahead = hip.is_loaded_ahead.then(|| hip.path().to_owned());
        let chosen = choose(hip, timing, sink)?;
        let monitor = Monitor { loaded_ahead, is_sdk: chosen.tracer.sees_hsa() };
        Ok((chosen, monitor))
    };
    start().map_err(|error: Error| give_up(&error.to_string(), true))
}

fn give_up(why: &str, warns: bool) -> Error {
    status::update(|status| status.gpu_detail = Some(format!("none: {why}")));
    if warns {
        status::warn(format!("HIP's work is not timed: {why}"));
    }
    Error::unavailable(why)
}

fn choose(hip: Hip, timing: Timing, sink: &'static dyn Sink) -> Result<Chosen, Error> {
    // Either tracer's start would abort a program that never uses the GPU.
    if let Some(why) = tool::unusable_library().filter(|_| hip.has_register()) {
        return Err(Error::unsupported(format!("HIP can abort as it starts, as {why}")));
    }
    let is_sdk_in_use =
        hip.has_register() && (tool::signs().tool == Some(Tool::Sdk) || register::is_sdk_started());
    let with_hint = |error| Error::unavailable(format!("{error}; {BACKEND} allows no other"));
    match env::text(BACKEND).map(|name| name.to_ascii_lowercase()).as_deref() {
        Some("sdk") => return start_sdk(&hip, timing, true, sink).map_err(with_hint),
        Some("roctracer") => {
            return start_roctracer(hip, timing, is_sdk_in_use, sink).map_err(with_hint);
        }
        Some(other) => {
            status::warn(format!("{BACKEND}={other:?} is ignored: use sdk or roctracer"))
        }
        None => {}
    }
    let libraries = [tracer::sdk::LIBRARY, tracer::roctracer::LIBRARY];
    let remedy = if libraries.iter().any(|&library| is_installed(&hip, library)) {
        ""
    } else {
        ". Debian packages neither: install one from AMD's ROCm, with the HIP of the same release"
    };
    start_sdk(&hip, timing, false, sink).or_else(|no_sdk| {
        match start_roctracer(hip, timing, is_sdk_in_use, sink) {
            Ok(chosen) => Ok(Chosen { detail: format!("{} ({no_sdk})", chosen.detail), ..chosen }),
            Err(error) => Err(Error::unavailable(format!("{no_sdk}; {error}{remedy}"))),
        }
    })
}

/// `is_required` means that the user has asked for the SDK by name.
fn start_sdk(
    hip: &Hip,
    timing: Timing,
    is_required: bool,
    sink: &'static dyn Sink,
) -> Result<Chosen, Error> {
    let folders = folders_with(hip, tracer::sdk::LIBRARY, "rocprofiler-sdk")?;
    let refuse = |why: &str| Err(Error::unsupported(format!("rocprofiler-sdk {why}")));
    // A library named there can do the job of rocprofiler-register. The monitor sees if it does.
    let is_bridged = is_required && env::text("HSA_TOOLS_LIB").is_some();
    let is_rocm_7_2 = hip.is_rocm_7_2();
    let overflow = "can make the HSA runtime of ROCm 7.2 corrupt the heap when launches are fast";
    if !is_required && tool::signs().awaits_attach {
        return refuse("is left free for rocprofv3, by ROCP_TOOL_ATTACH");
    } else if !is_bridged && !hip.has_register() {
        return refuse("cannot see a runtime that was built without rocprofiler-register");
    } else if timing == Timing::Late {
        return refuse("must start earlier: load HIP before the layer is built, or set ROCM_PATH");
    } else if sys::hsa::is_started() {
        // From 1.3 it accepts a late start, but can miss the work of queues that exist already.
        return refuse("must start earlier: build the layer before the first HIP or HSA call");
    } else if let Some(why) = sdk_checks::obstacle(&folders) {
        return refuse(&why);
    } else if is_rocm_7_2 && !is_required {
        return refuse(overflow);
    }
    register::watch_for_hsa(tracer::sdk::LIBRARY, &folders)?;
    let api = tracer::sdk::Api::load(&folders)?;
    let detail = format!("from rocprofiler-sdk, {}", api.path.display());
    let tracer = Box::new(environment::restoring(|| sdk::Sdk::start(api, hip, sink))?);
    if register::announce_profiler().is_err() {
        variables::force_sdk_load();
    }
    if is_rocm_7_2 {
        status::warn(format!("rocprofiler-sdk {overflow}: unset {BACKEND} to use roctracer"));
    }
    variables::avoid_hanging_collectives(is_rocm_7_2);
    let mut detail = format!("{detail}; {}", tracer.detail());
    if !is_required && is_installed(hip, tracer::roctracer::LIBRARY) {
        detail += &format!(". {BACKEND}=roctracer costs far less per launch, and keeps nothing");
    }
    Ok(Chosen { detail, tracer, name: "sdk" })
}

/// `is_sdk_in_use` means that other code is a client of the SDK.
fn start_roctracer(
    hip: Hip,
    timing: Timing,
    is_sdk_in_use: bool,
    sink: &'static dyn Sink,
) -> Result<Chosen, Error> {
    let folders = folders_with(&hip, tracer::roctracer::LIBRARY, "roctracer")?;
    let was_loaded = find::loaded(tracer::roctracer::LIBRARY.stem).is_some();
    let api = tracer::roctracer::Api::load(&folders)?;
    if api.has_another_client() {
        return Err(Error::unsupported("roctracer serves one client, and already has another"));
    }
    let mut detail = format!("from roctracer, {}", api.path.display());
    if timing == Timing::Late {
        detail += ", since HIP appeared";
    } else if hip.is_version_6() {
        variables::avoid_graph_packets();
    }
    if was_loaded {
        // roctracer cannot be asked about a client that has no default pool.
        detail += ", which other code loaded and cannot trace with meanwhile";
    }
    if is_sdk_in_use {
        // When a client of the SDK traces a kernel, the SDK moves HIP's signal to an empty packet
        // after it, and roctracer reports that packet's time. Nothing tells whether it is tracing.
        status::warn(
            "GPU times are marked as estimates: other code, such as PyTorch's profiler, uses \
             rocprofiler-sdk, and kernels seem to take no time while it records",
        );
    }
    let tracer = Box::new(roctracer::Roctracer::start(api, hip, sink, is_sdk_in_use)?);
    Ok(Chosen { tracer, name: "roctracer", detail })
}

fn is_installed(hip: &Hip, library: find::Wanted) -> bool {
    let has_it = |folder: &PathBuf| library.names().any(|file| folder.join(file).exists());
    hip.folders().iter().any(has_it) || find::loaded(library.stem).is_some()
}

/// HIP's folders, if `library` is in one of them or is loaded already.
fn folders_with(hip: &Hip, library: find::Wanted, name: &str) -> Result<Vec<PathBuf>, Error> {
    let folder = hip.path().parent().unwrap_or(hip.path()).display();
    is_installed(hip, library).then(|| hip.folders()).ok_or_else(|| {
        Error::unavailable(format!("{name} is not installed beside HIP in {folder}"))
    })
}
