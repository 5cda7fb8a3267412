//! A summary as `tracing` events.

use tracing::{info, warn};

use super::model::{Cost, Kernel, Summary};
use super::occupancy::Occupancy;
use crate::base::text::printable;
use crate::thread_trace::record::Address;

impl Summary {
    /// Sends the summary to the current subscriber, with at most `hotspots` instructions per
    /// kernel. The [module's page](crate::thread_trace#events) lists the targets and fields.
    pub fn emit(&self, hotspots: usize) {
        for kernel in &self.kernels {
            emit_kernel(kernel, hotspots);
        }
        for note in &self.notes {
            info!(target: "tracing_roctx::thread_trace::note", "{}", printable(note));
        }
        for problem in &self.problems {
            warn!(target: "tracing_roctx::thread_trace::problem", "{}", printable(problem));
        }
    }
}

fn emit_kernel(kernel: &Kernel, hotspots: usize) {
    let label = kernel.label();
    let name = printable(&label);
    let span = kernel.span.as_deref().map(printable);
    let process = kernel.process.as_deref().map(printable);
    macro_rules! emit {
        ($target:literal, $($fields:tt)+) => {
            info!(
                target: concat!("tracing_roctx::thread_trace::", $target),
                kernel = &*name,
                span = span.as_deref(),
                process = process.as_deref(),
                dispatch = kernel.dispatch,
                complete = kernel.is_complete,
                $($fields)+
            )
        };
    }
    emit!(
        "kernel",
        waves = kernel.waves,
        traced_waves = kernel.traced_waves,
        sampled_waves = kernel.sampled_waves,
        wave_cycles = kernel.wave_cycles,
        instructions = kernel.instructions.hits,
        addressed_instructions = kernel.addressed_instructions,
        latency = kernel.instructions.latency,
        stall = kernel.instructions.stall,
        idle = kernel.idle_cycles,
    );
    for Occupancy { shader_engine, cycles, peak, mean, .. } in &kernel.occupancy {
        emit!("occupancy", shader_engine, cycles, peak, mean);
    }
    for (state, cycles) in &kernel.states {
        emit!("state", state = state.to_string(), cycles);
    }
    for (category, Cost { hits, latency, stall }) in &kernel.categories {
        emit!("category", category = category.to_string(), hits, latency, stall);
    }
    for (hotspot, rank) in kernel.hotspots.iter().take(hotspots).zip(1u64..) {
        let Address { code_object, address } = hotspot.address;
        let Cost { hits, latency, stall } = hotspot.cost;
        let texts = [&hotspot.text, &hotspot.source].map(|text| text.as_deref().map(printable));
        let [instruction, source] = texts.each_ref().map(Option::as_deref);
        emit!("hotspot", rank, code_object, address, instruction, source, hits, latency, stall);
    }
}
