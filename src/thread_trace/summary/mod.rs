//! Sums the decoder's records into totals and hotspots per kernel. May use `decoder` and below.
//!
//! A wave does not name its kernel, and the occupancy records that do come after it. So each wave
//! is summed by itself, and added to its kernel when the trace has ended.

mod events;
mod hotspots;
mod model;
mod occupancy;
mod table;

use hotspots::AddressCosts;
pub use model::{Cost, Hotspot, Kernel, Summary};
pub use occupancy::Occupancy;
use occupancy::{Change, ChangesByKernel};
use rustc_hash::FxHashMap;

use super::decoder::Decoder;
use super::record::{Address, Category, State};
use super::text::InstructionText;
use super::trace::Trace;
use crate::base::Error;
use crate::base::text::kernel_name;
use crate::sys::decoder::Batch;
use crate::sys::decoder::layout::{self, Pc};

impl Decoder {
    /// Sums up one trace. It keeps something per wave and per address, but nothing per
    /// instruction executed.
    ///
    /// # Errors
    /// As for [`visit`](Self::visit).
    pub fn summarize(&self, trace: &Trace, text: &dyn InstructionText) -> Result<Summary, Error> {
        let mut launch = LaunchSums::default();
        launch.add(self, trace, text, trace.header().shader_engine, &mut |_| {})?;
        Ok(launch.finish(text))
    }
}

/// The sums over the traces of one launch, which has a trace for each shader engine.
#[derive(Default)]
pub(super) struct LaunchSums {
    pub(super) summary: Summary,
    /// Has the same indices as `summary.kernels`.
    costs: Vec<AddressCosts>,
    by_entry: FxHashMap<Pc, usize>,
}

impl LaunchSums {
    /// Adds one trace, or nothing on an error. `progress` gets each wave's number of instructions.
    pub(super) fn add(
        &mut self,
        decoder: &Decoder,
        trace: &Trace,
        text: &dyn InstructionText,
        shader_engine: Option<u32>,
        progress: &mut dyn FnMut(usize),
    ) -> Result<(), Error> {
        let mut sums = TraceSums::default();
        let outcome = decoder.batches(trace, text, |batch| match batch {
            Batch::Generation(number) => sums.generation = Some(number),
            Batch::Occupancy(events) => sums.changes.add(events),
            Batch::Wave(wave, states, instructions) => {
                sums.add_wave(wave, states, instructions);
                progress(instructions.len());
            }
            _ => {}
        })?;
        let summary = &mut self.summary;
        summary.traces += 1;
        summary.unknown_records = summary.unknown_records.saturating_add(outcome.unknown_records);
        summary.problems.extend(outcome.problems);
        if sums.impossible_times > 0 {
            let (name, count) = (trace.name(), sums.impossible_times);
            summary.problems.push(format!("{name}: corrupt: {count} of its times are impossible"));
        }
        self.merge(sums, shader_engine);
        Ok(())
    }

    /// Matches each traced wave to the kernel that has a start at the same time and place.
    fn merge(&mut self, mut sums: TraceSums, shader_engine: Option<u32>) {
        let by_start: FxHashMap<_, _> = sums.waves.iter().map(|wave| wave.start).zip(0..).collect();
        let mut is_traced_unit = [false; 256];
        sums.waves.iter().for_each(|wave| is_traced_unit[usize::from(wave.start.place[0])] = true);
        let mut by_first_pc = FxHashMap::default();
        for (entry, changes) in sums.changes.kernels {
            let mut starts = 0;
            for change in &changes {
                starts += u64::from(change.by > 0);
                if is_traced_unit[usize::from(change.place[0])]
                    && change.by > 0
                    && let Some(&index) = by_start.get(change)
                {
                    let wave: &mut WaveSums = &mut sums.waves[index];
                    wave.entry = Some(entry);
                    by_first_pc.insert(wave.first_pc, entry);
                }
            }
            let (kernel, _) = self.kernel(entry, sums.generation);
            kernel.waves += starts;
            kernel.occupancy.extend(Occupancy::new(shader_engine, changes));
        }
        by_first_pc.remove(&Pc::default());
        for wave in &sums.waves {
            // A wave whose start was lost goes with those that began at the same instruction.
            let entry = wave.entry.or_else(|| by_first_pc.get(&wave.first_pc).copied());
            let entry = entry.unwrap_or_default();
            let (kernel, costs) = self.kernel(entry, sums.generation);
            wave.add_to(kernel);
            if let Some(own) = sums.costs.remove(&wave.first_pc) {
                costs.merge(own);
            }
        }
    }

    fn kernel(&mut self, entry: Pc, generation: Option<u32>) -> (&mut Kernel, &mut AddressCosts) {
        let kernels = &mut self.summary.kernels;
        let index = *self.by_entry.entry(entry).or_insert_with(|| {
            kernels.push(Kernel { entry: Address::known(entry), generation, ..Kernel::default() });
            self.costs.push(AddressCosts::default());
            kernels.len() - 1
        });
        (&mut kernels[index], &mut self.costs[index])
    }

    pub(super) fn finish(mut self, text: &dyn InstructionText) -> Summary {
        let is_complete = self.summary.is_complete();
        for (kernel, costs) in self.summary.kernels.iter_mut().zip(self.costs) {
            let symbol = kernel.entry.and_then(|entry| text.kernel_symbol(entry));
            kernel.name = symbol.as_deref().map(kernel_name);
            kernel.is_complete = is_complete;
            kernel.hotspots = costs.into_hotspots(text);
            kernel.addressed_instructions = kernel.hotspots.iter().map(|it| it.cost.hits).sum();
        }
        self.summary
    }
}

/// The sums over one trace, before its waves are matched to their kernels.
#[derive(Default)]
struct TraceSums {
    generation: Option<u32>,
    waves: Vec<WaveSums>,
    /// By the wave's first address, so that a function which two kernels call counts for each.
    costs: FxHashMap<Pc, AddressCosts>,
    changes: ChangesByKernel,
    impossible_times: u64,
}

#[derive(Default)]
struct WaveSums {
    start: Change,
    entry: Option<Pc>,
    first_pc: Pc,
    cycles: u64,
    idle: u64,
    states: [u64; State::ALL.len()],
    categories: [Cost; Category::ALL.len()],
}

impl TraceSums {
    fn add_wave(
        &mut self,
        wave: &layout::Wave,
        states: &[layout::WaveState],
        instructions: &[layout::Instruction],
    ) {
        let mut impossible = 0;
        let mut cycles = |count: i64| {
            u64::try_from(count).unwrap_or_else(|_| {
                impossible += 1;
                0
            })
        };
        let mut sums = WaveSums {
            start: Change { time: wave.begin, place: [wave.cu, wave.simd, wave.slot], by: 1 },
            cycles: cycles(wave.end.saturating_sub(wave.begin)),
            ..WaveSums::default()
        };
        for step in states {
            let sum = &mut sums.states[State::from_code(step.state) as usize];
            *sum = sum.wrapping_add(cycles(step.duration.into()));
        }
        let mut busy_until = wave.begin;
        for instruction in instructions {
            sums.categories[Category::from_code(instruction.category()) as usize]
                .count(instruction);
            // An instruction's duration includes its stall, so it cannot be shorter.
            impossible += u64::from(instruction.duration < instruction.stall() as i32);
            let ready = busy_until.max(instruction.time);
            sums.idle = sums.idle.wrapping_add(ready.wrapping_sub(busy_until) as u64);
            busy_until = ready.max(instruction.time.wrapping_add(instruction.duration.into()));
        }
        if let Some(first) = instructions.iter().position(|it| it.pc != Pc::default()) {
            sums.first_pc = instructions[first].pc;
            self.costs.entry(sums.first_pc).or_default().add(&instructions[first..]);
        }
        self.impossible_times += impossible;
        self.waves.push(sums);
    }
}

impl WaveSums {
    fn add_to(&self, kernel: &mut Kernel) {
        kernel.traced_waves += 1;
        kernel.sampled_waves += u64::from(self.categories.iter().any(|cost| cost.hits > 0));
        kernel.wave_cycles = kernel.wave_cycles.saturating_add(self.cycles);
        kernel.idle_cycles = kernel.idle_cycles.saturating_add(self.idle);
        for (&state, &cycles) in State::ALL.iter().zip(&self.states).filter(|(_, it)| **it > 0) {
            let sum = kernel.states.entry(state).or_default();
            *sum = sum.saturating_add(cycles);
        }
        for (&category, &cost) in Category::ALL.iter().zip(&self.categories) {
            if cost.hits > 0 {
                kernel.categories.entry(category).or_default().add(cost);
                kernel.instructions.add(cost);
            }
        }
    }
}
