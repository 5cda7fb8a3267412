//! Finds what would make rocprofiler-sdk abort or stay silent, before it is loaded.
//!
//! From ROCm 7.13 the SDK is built to abort where it used to warn, and it cannot be asked whether
//! it was. So each check holds for every version.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::base::env;
use crate::sys::tracer::sdk::LIBRARY;
use crate::sys::{self, tool};

pub(super) const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";

/// Why the SDK in `folders` must not be used, as words that follow its name.
pub(super) fn obstacle(folders: &[PathBuf]) -> Option<String> {
    if !Path::new(TOPOLOGY).exists() {
        return Some("is used only with the amdkfd driver, which WSL2 does not have".into());
    }
    if let Some(setting) = register_switch() {
        return Some(format!("cannot see the runtime while {setting}"));
    }
    let cause = bad_device_list(variable)
        .or_else(tool::unusable_library)
        .or_else(|| bad_setting(folders))
        .or_else(|| bad_topology(Path::new(TOPOLOGY)))
        .or_else(|| bad_cpu_info(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default()))
        .or_else(|| sys::is_privileged().then(|| "the program has special privileges".into()))?;
    Some(format!("can abort, as {cause}"))
}

/// The value as AMD's libraries read it, which is with its spaces.
fn variable(name: &str) -> Option<String> {
    Some(env::raw(name)?.to_string_lossy().into_owned())
}

fn register_switch() -> Option<&'static str> {
    let is_on = |name| {
        let value = variable(name)?.to_ascii_lowercase();
        let is_zero = value.bytes().all(|byte| byte == b'0');
        Some(!is_zero && !["off", "false", "no", "n", "f"].contains(&&*value))
    };
    if is_on("ROCPROFILER_REGISTER_ENABLED") == Some(false) {
        Some("ROCPROFILER_REGISTER_ENABLED is off")
    } else if is_on("ROCPROFILER_REGISTER_SECURE") == Some(true) {
        // It then accepts only a file name that HSA does not have.
        Some("ROCPROFILER_REGISTER_SECURE is on")
    } else {
        let is_disabled = variable("HSA_TOOLS_DISABLE_REGISTER").is_some_and(|value| value == "1");
        is_disabled.then_some("HSA_TOOLS_DISABLE_REGISTER is on")
    }
}

/// Each item must be an index or a UUID, and the three lists that HIP may read must agree.
fn bad_device_list(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    const FOR_HSA: &str = "ROCR_VISIBLE_DEVICES";
    let mut first = None;
    for name in [FOR_HSA, "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"] {
        let Some(list) = variable(name).filter(|list| !list.is_empty()) else { continue };
        let mut gpus = BTreeSet::new();
        for item in list.split([',', ' ']).filter(|item| !item.is_empty()) {
            gpus.insert(match item.parse::<u32>() {
                Ok(index) if !item.starts_with('+') => index.to_string(),
                _ if item.starts_with("GPU-") && item != "GPU-" => item.to_ascii_uppercase(),
                _ => return Some(format!("{item:?} in {name} is neither an index nor a UUID")),
            });
        }
        match &first {
            None if name != FOR_HSA => first = Some((name, gpus)),
            Some((other, theirs)) if *theirs != gpus => {
                return Some(format!("{other} and {name} list different GPUs"));
            }
            _ => {}
        }
    }
    None
}

/// The SDK's own variables, which a program that does not load it never notices.
fn bad_setting(folders: &[PathBuf]) -> Option<String> {
    let is_level = |level: &str| {
        let words = ["", "trace", "info", "warning", "error", "fatal"];
        words.contains(&&*level.to_ascii_lowercase())
            || level.parse::<i32>().is_ok() && !level.starts_with('+')
    };
    let is_folder = |path: &str| path.is_empty() || fs::create_dir_all(path).is_ok();
    let is_this_sdk = |path: &str| {
        let mut files =
            folders.iter().flat_map(|it| LIBRARY.names().map(move |name| it.join(name)));
        !path.starts_with('/') || files.any(|file| sys::is_same_file(&file, Path::new(path)))
    };
    let is_switch = |value: &str| !value.is_empty();
    type IsValid<'a> = &'a dyn Fn(&str) -> bool;
    let rules: [(&str, IsValid<'_>, &str); 5] = [
        ("ROCPROFILER_LOG_LEVEL", &is_level, "trace, info, warning, error or fatal"),
        ("ROCPROFILER_LOG_DIR", &is_folder, "a folder"),
        ("ROCPROFILER_REGISTER_LIBRARY", &is_this_sdk, "the SDK beside HIP"),
        ("ROCPROFILER_LIBRARY_CTOR", &is_switch, "0 or 1"),
        ("ROCPROFILER_LIBRARY_DTOR", &is_switch, "0 or 1"),
    ];
    rules.into_iter().find_map(|(name, is_valid, expected)| {
        let value = variable(name).filter(|value| !is_valid(value))?;
        Some(format!("{name}={value:?} is not {expected}"))
    })
}

/// Every file that the SDK reads must open, and a node's properties must be distinct pairs.
fn bad_topology(nodes: &Path) -> Option<String> {
    for node in (0..).map(|number| nodes.join(number.to_string())).take_while(|it| it.exists()) {
        // A GPU that a container may not use has files that open but give nothing, which is fine.
        let text = fs::read_to_string(node.join("properties")).unwrap_or_default();
        let words: Vec<&str> = text.split_whitespace().collect();
        let names: BTreeSet<_> = words.iter().step_by(2).collect();
        if names.len() * 2 != words.len() || text.ends_with(|last: char| !last.is_whitespace()) {
            return Some(format!("{} is malformed", node.join("properties").display()));
        }
        let last_parts = words.chunks_exact(2).filter_map(|pair| {
            let kinds = ["mem_banks", "caches", "io_links"];
            let kind = pair[0].strip_suffix("_count").filter(|kind| kinds.contains(kind))?;
            Some(format!("{kind}/{}/properties", pair[1].parse::<u32>().ok()?.checked_sub(1)?))
        });
        let files =
            ["properties", "name", "gpu_id"].map(String::from).into_iter().chain(last_parts);
        if let Some(file) = files.map(|it| node.join(it)).find(|file| File::open(file).is_err()) {
            return Some(format!("{} cannot be opened", file.display()));
        }
    }
    None
}

/// A line with a value must have one `: `, and some values must start with a digit.
fn bad_cpu_info(text: &str) -> Option<String> {
    let numeric = ["processor", "cpu family", "model", "physical id", "core id", "apicid"];
    let is_bad = |line: &&str| match line.split(": ").collect::<Vec<_>>()[..] {
        [name, value] => {
            numeric.contains(&name.trim()) && !value.starts_with(|it: char| it.is_ascii_digit())
        }
        _ => line.contains(':') && !line.ends_with(':'),
    };
    let line = text.lines().map(str::trim).find(is_bad)?;
    Some(format!("/proc/cpuinfo has the line {line:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_lists_are_judged_as_the_sdk_does() {
        let is_bad = |[rocr, hip, cuda, ordinal]: [&str; 4]| {
            let value = |name: &str| match &name[..3] {
                "ROC" => rocr,
                "HIP" => hip,
                "CUD" => cuda,
                _ => ordinal,
            };
            bad_device_list(|name| Some(value(name).into())).is_some()
        };
        for good in [["", "", "", ""], ["2,3", "0,1", "1, 0", "01,0"], ["GPU-ab", "", "GPU-1", ""]]
        {
            assert!(!is_bad(good), "{good:?}");
        }
        let too_large = "99999999999999999999";
        for item in ["-1", "+1", "NoDevFiles", "GPU-", "\"0\"", "0;1", "MIG-1", too_large] {
            assert!(is_bad([item, "", "", ""]) && is_bad(["", "", "", item]), "{item}");
        }
        for bad in
            [["", "1", "0", ""], ["", "", "0,1", "0"], ["", "0", "", "1"], ["", " ", "0", ""]]
        {
            assert!(is_bad(bad), "{bad:?}");
        }
    }

    #[test]
    fn odd_lines_of_cpu_info_are_found() {
        let usual = "processor\t: 0\nmodel\t\t: 85\nmodel name\t: EPYC\npower management:\n\n";
        assert_eq!(bad_cpu_info(usual), None);
        for odd in ["model name\t: AMD EPYC : 100-000000248", "model\t: unknown", "flags:fpu"] {
            assert!(bad_cpu_info(&format!("{usual}{odd}\n")).is_some(), "{odd}");
        }
    }
}
