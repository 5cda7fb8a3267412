//! Which profiler started this process, judging by its variables and libraries, and how it behaves.

use std::path::{Path, PathBuf};

use once_cell::sync::Lazy;

use super::roctx::{LEGACY, SDK};
use super::{elf, find, has_global_symbol};
use crate::base::{env, status};

/// A profiler that the process runs under.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tool {
    Rocprofv3,
    /// Any other client of rocprofiler-sdk.
    Sdk,
    /// `rocprof` or `rocprofv2`, which hear only `libroctx64`.
    Legacy,
}

/// The signs of a profiler in the process, before this crate loaded anything.
#[derive(Debug, Default)]
pub(crate) struct Signs {
    pub(crate) tool: Option<Tool>,
    pub(crate) roctx_was_loaded: bool,
    /// The process lets rocprofv3 attach later.
    pub(crate) awaits_attach: bool,
    /// The tool records ranges and marks, as far as can be told.
    pub(crate) traces_markers: bool,
    pub(crate) kernel_rename: bool,
    pub(crate) selected_regions: bool,
    /// Resumes and pauses are counted, as by `--selected-regions-ref-count`.
    pub(crate) counts_resumes: bool,
    pub(crate) collection_period: bool,
}

/// Names a file that rocprofiler-register or the SDK is told to load, and that is missing or is not
/// what they expect. The first call to HIP or to the SDK's roctx library can then abort the process.
pub(crate) fn unusable_library() -> Option<String> {
    let lists = [
        ("ROCPROFILER_REGISTER_LIBRARY", "rocprofiler_set_api_table", "rocprofiler-sdk"),
        ("ROCP_TOOL_LIBRARIES", "rocprofiler_configure", "a rocprofiler-sdk tool"),
    ];
    lists.into_iter().find_map(|(variable, entry_point, expected)| {
        // A linker may store one name as the end of another.
        let is_expected =
            |file: PathBuf| elf::dynamic_strings(&file).iter().any(|it| it.ends_with(entry_point));
        let list = env::text(variable)?;
        list.split(':').filter(|name| !name.is_empty()).find_map(|name| {
            match find::file_for(Path::new(name)).map(is_expected) {
                None => Some(format!("{name} in {variable} does not exist")),
                Some(false) => Some(format!("{name} in {variable} is not {expected}")),
                Some(true) => None,
            }
        })
    })
}

/// How a profiler's version and options change what roctx calls do. The default is a recorder's.
#[derive(Default)]
pub(crate) struct Behavior {
    pub(crate) starts_paused: bool,
    /// rocprofv3 acts on pauses with `--marker-trace`, and from SDK 1.3 with `--selected-regions`.
    pub(crate) ignores_pauses: bool,
    /// Before SDK 1.0, a pop or stop during a pause goes unnoticed.
    pub(crate) misses_ends_while_paused: bool,
    /// A mark would name every later kernel of its thread, like a push that nobody pops.
    pub(crate) stacks_marks: bool,
    /// From SDK 1.0, each open range holds a correlation id on its thread's stack. A strict build,
    /// as from ROCm 7.13, aborts if one is left over or ends out of order. No call tells a strict
    /// build from one that only warns.
    pub(crate) aborts_on_open_ranges: bool,
    /// A client can be added to the running SDK.
    pub(crate) accepts_late_client: bool,
}

impl Behavior {
    /// For rocprofiler-sdk's roctx library, after its first call has loaded any tool's SDK.
    pub(crate) fn of(signs: &Signs) -> Self {
        // Without an SDK in the process, only a profiler that attaches can come, and that is recent.
        let version = find::sdk_version();
        let is_from = |oldest: [u32; 3]| version.is_none_or(|version| version >= oldest);
        let is_rocprofv3 = signs.tool == Some(Tool::Rocprofv3);
        let hears_pauses = signs.traces_markers || signs.selected_regions && is_from([1, 3, 0]);
        let tracks_ranges = signs.traces_markers || signs.kernel_rename || is_from([1, 1, 0]);
        // From 1.1, rocprofv3 always stores names for its database's `kernels.region`.
        let names_regions = (is_rocprofv3 || signs.awaits_attach) && is_from([1, 1, 0]);
        Self {
            // Where nobody can resume, --kernel-rename still wants ranges.
            starts_paused: signs.selected_regions && hears_pauses,
            ignores_pauses: !hears_pauses && is_rocprofv3,
            misses_ends_while_paused: !is_from([1, 0, 0]),
            stacks_marks: signs.kernel_rename || names_regions,
            aborts_on_open_ranges: signs.expects_sdk_tool() && is_from([1, 0, 0]) && tracks_ranges,
            accepts_late_client: is_from([1, 3, 2]),
        }
    }

    /// Whether a range that is left open does harm, and so is ended late rather than never.
    pub(crate) fn needs_every_pop(&self) -> bool {
        self.stacks_marks || self.aborts_on_open_ranges
    }
}

impl Signs {
    pub(crate) fn expects_sdk_tool(&self) -> bool {
        matches!(self.tool, Some(Tool::Rocprofv3 | Tool::Sdk)) || self.awaits_attach
    }
}

/// Call it before loading any of AMD's libraries, which leave signs of their own.
pub(crate) fn signs() -> &'static Signs {
    static SIGNS: Lazy<Signs> = Lazy::new(|| if env::is_off() { Signs::default() } else { read() });
    &SIGNS
}

fn read() -> Signs {
    crate::base::sync::watch_forks();
    let is_on = |name: &str| env::text(name).and_then(|v| env::parse_switch(&v)) == Some(true);
    let contains = |name: &str, part: &str| env::text(name).is_some_and(|v| v.contains(part));

    let v3_markers = is_on("ROCPROF_MARKER_API_TRACE");
    let kernel_rename = is_on("ROCPROF_KERNEL_RENAME");
    let selected_regions = is_on("ROCPROF_SELECTED_REGIONS");
    let legacy_markers = contains("ROCTRACER_DOMAIN", "roctx") || is_on("ROCPROFILER_ROCTX_TRACE");
    let legacy_tool = ["libroctracer_tool.so", "librocprof-tool.so", "librocprofiler_tool.so"];

    let (tool, traces_markers) = if v3_markers
        || kernel_rename
        || selected_regions
        || is_on("ROCPROF_KERNEL_TRACE")
        || contains("ROCP_TOOL_LIBRARIES", "librocprofiler-sdk-tool")
    {
        (Some(Tool::Rocprofv3), v3_markers)
    } else if env::text("ROCP_TOOL_LIBRARIES").is_some()
        || has_global_symbol(c"rocprofiler_configure")
    {
        (Some(Tool::Sdk), true)
    } else if legacy_markers
        || env::text("ROCTRACER_DOMAIN").is_some()
        || legacy_tool.iter().any(|stem| find::loaded(stem).is_some())
    {
        (Some(Tool::Legacy), legacy_markers)
    } else {
        (None, false)
    };
    status::update(|status| status.profiler = tool.map(Tool::name));
    Signs {
        tool,
        roctx_was_loaded: [SDK, LEGACY].iter().any(|roctx| find::loaded(roctx.stem).is_some()),
        awaits_attach: is_on("ROCP_TOOL_ATTACH"),
        traces_markers,
        kernel_rename,
        selected_regions,
        counts_resumes: is_on("ROCPROF_SELECTED_REGIONS_REF_COUNT"),
        collection_period: env::text("ROCPROF_COLLECTION_PERIOD").is_some(),
    }
}

impl Tool {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rocprofv3 => "rocprofv3",
            Self::Sdk => "a rocprofiler-sdk tool",
            Self::Legacy => "rocprof",
        }
    }
}
