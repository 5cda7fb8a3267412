//! Describes every agent (CPU or GPU) of the HSA runtime: `cargo run --example devices`.

use std::process::ExitCode;

use tracing_roctx::Error;
use tracing_roctx::hsa::{Agent, Runtime};

fn main() -> ExitCode {
    match describe_system() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn describe_system() -> Result<(), Error> {
    let runtime = Runtime::start()?;
    let (major, minor) = runtime.version()?;
    println!("HSA {major}.{minor}, {} ticks a second", runtime.ticks_per_second());
    runtime.agents()?.iter().try_for_each(describe)
}

fn describe(agent: &Agent) -> Result<(), Error> {
    println!("\nnode {}: {:?}, {}", agent.node(), agent.kind(), agent.name()?);
    let facts = [
        ("product", agent.product()?),
        ("HIP device", agent.hip_ordinal()?.map(|ordinal| ordinal.to_string())),
        ("PCI address", agent.pci_address()?),
        ("ISA", agent.isa()?),
        ("compute units", Some(agent.compute_units()?.to_string())),
        ("wavefront", agent.wavefront_size()?.map(|size| size.to_string())),
    ];
    for (name, value) in facts {
        if let Some(value) = value {
            println!("  {name:<14} {value}");
        }
    }
    for cache in agent.caches()? {
        println!("  L{:<13} {} KiB", cache.level, cache.bytes / 1024);
    }
    for (name, list) in [("pool", agent.memory_pools()?), ("region", agent.regions()?)] {
        for memory in list {
            let grain = if memory.is_fine_grained { ", fine-grained" } else { "" };
            let arguments = if memory.holds_kernel_arguments { ", kernel arguments" } else { "" };
            let (segment, kib) = (memory.segment, memory.bytes / 1024);
            println!("  {name:<14} {segment:?}, {kib} KiB{grain}{arguments}");
        }
    }
    Ok(())
}
