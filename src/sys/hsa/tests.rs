use std::mem::offset_of;
use std::process::Command;

use super::api::{Handle, Status, Ticks};
use super::consts::*;
use super::queue::QueueHeader;
use super::reference::rescale;

#[test]
#[ignore = "needs HSA's headers in TEST_HIP_DIR"]
fn constants_and_layouts_are_those_of_the_headers() {
    let layouts = [
        ("sizeof(hsa_status_t)", size_of::<Status>()),
        ("sizeof(hsa_agent_t)", size_of::<Handle>()),
        ("sizeof(hsa_signal_t)", size_of::<Handle>()),
        ("sizeof(hsa_signal_value_t)", size_of::<i64>()),
        ("sizeof(hsa_queue_t)", size_of::<QueueHeader>()),
        ("offsetof(hsa_queue_t, type)", offset_of!(QueueHeader, kind)),
        ("offsetof(hsa_queue_t, size)", offset_of!(QueueHeader, packets)),
        ("offsetof(hsa_queue_t, id)", offset_of!(QueueHeader, id)),
        ("sizeof(hsa_amd_profiling_dispatch_time_t)", size_of::<Ticks>()),
        ("offsetof(hsa_amd_profiling_dispatch_time_t, end)", offset_of!(Ticks, end)),
        ("sizeof(hsa_amd_profiling_async_copy_time_t)", size_of::<Ticks>()),
        ("offsetof(hsa_amd_profiling_async_copy_time_t, end)", offset_of!(Ticks, end)),
    ];
    let shared_by_pools_and_regions = [
        ("HSA_REGION_INFO_SEGMENT", POOL_SEGMENT.id),
        ("HSA_REGION_INFO_GLOBAL_FLAGS", POOL_FLAGS.id),
        ("HSA_REGION_INFO_SIZE", POOL_BYTES.id),
        ("HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED", POOL_ALLOCATES.id),
        ("HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE", POOL_GRANULE.id),
        ("HSA_AMD_SEGMENT_GLOBAL", SEGMENT_GLOBAL),
        ("HSA_AMD_SEGMENT_READONLY", SEGMENT_READ_ONLY),
        ("HSA_AMD_SEGMENT_PRIVATE", SEGMENT_PRIVATE),
        ("HSA_AMD_SEGMENT_GROUP", SEGMENT_GROUP),
        ("HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT", FLAG_KERNARG),
        ("HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED", FLAG_FINE_GRAINED),
        ("HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED", FLAG_EXTENDED_FINE_GRAINED),
    ];
    let constants = IN_HEADERS.iter().copied().chain(shared_by_pools_and_regions);
    let mut source = String::from("#include <hsa/hsa_ext_amd.h>\n");
    for (name, ours) in constants.map(|(name, ours)| (name, ours as usize)).chain(layouts) {
        source += &format!("_Static_assert({name} == {ours}, \"{name}\");\n");
    }
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();

    let prefix = std::env::var("TEST_HIP_DIR").expect("TEST_HIP_DIR");
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", &format!("-I{prefix}/include")]).arg(file.path());
    let output = compiler.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn ticks_of_any_rate_are_converted_without_overflow() {
    let ten_years_ns: u64 = 315_360_000_000_000_000;
    assert_eq!(rescale(u128::from(ten_years_ns / 10), 100_000_000, 1_000_000_000), ten_years_ns);
    assert_eq!(rescale(u128::MAX, 1_000_000_000, 1_000_000_000), u64::MAX);
    assert_eq!(rescale(5, 0, 1_000_000_000), 0);
}
