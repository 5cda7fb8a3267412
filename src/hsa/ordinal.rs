//! Works out HIP's device numbers as HIP does. Asking HIP would start it, and is unsafe at exit.

use crate::base::Error;
use crate::sys::hsa::{AGENT_UUID, Agent};

/// HIP's ordinal for `agent`, or `None` if HIP does not see it.
pub(crate) fn hip_ordinal(agent: Agent) -> Result<Option<u32>, Error> {
    let gpus = agent.api.gpus()?;
    let uuids = gpus.iter().map(|gpu| gpu.info(AGENT_UUID).map(String::from));
    let uuids = uuids.collect::<Result<Vec<_>, _>>()?;
    // Not from `base::env`: the program may have set it after building the layer. To HIP a blank
    // value is set, and hides every GPU.
    let setting =
        ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].into_iter().find_map(std::env::var_os);
    let visible = match setting {
        Some(list) => listed(&list.to_string_lossy(), &uuids),
        None => (0..gpus.len()).collect(),
    };
    let mut visible = visible.into_iter().filter_map(|index| gpus.get(index));
    Ok(visible.position(|gpu| gpu.handle == agent.handle).map(|ordinal| ordinal as u32))
}

/// The GPUs that `list` names by index or UUID, each once, up to its first bad entry.
fn listed(list: &str, uuids: &[String]) -> Vec<usize> {
    // Quotes that a configuration file left around the value.
    let unquoted = list.trim_matches(' ').strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let list = unquoted.unwrap_or(list);
    let index_of = |entry: &str| {
        if entry.contains("GPU-") {
            uuids.iter().position(|uuid| uuid.contains(entry))
        } else {
            (0..uuids.len()).find(|index| index.to_string() == entry)
        }
    };
    let mut indices = Vec::new();
    for index in list.split(',').map_while(index_of) {
        if !indices.contains(&index) {
            indices.push(index);
        }
    }
    indices
}

/// Reads `data` as a value of `HIP_VISIBLE_DEVICES`.
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "exported for fuzzing only"))]
pub fn fuzz_visible_devices(data: &[u8]) {
    let uuids = ["GPU-0a", "GPU-0b", "GPU-XX"].map(String::from);
    let mut indices = listed(&String::from_utf8_lossy(data), &uuids);
    indices.sort_unstable();
    assert!(indices.is_sorted_by(|a, b| a < b) && indices.iter().all(|&i| i < uuids.len()));
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_list_gives_each_real_gpu_at_most_once() {
        let mut random = fastrand::Rng::with_seed(5);
        let pieces = ["0", "1", "2", "3", ",", ",", "GPU-", "0b", "\"", " ", "-", "é"];
        for _ in 0..5_000 {
            let list: String =
                (0..random.usize(..10)).map(|_| random.choice(pieces).unwrap()).collect();
            super::fuzz_visible_devices(list.as_bytes());
        }
    }
}
