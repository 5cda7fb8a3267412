//! Sums the decoder's records as they come.
//!
//! A wave does not name its kernel, and the occupancy records that do come after it. So each wave
//! is summed by itself, and joins its kernel when the trace has ended.

use rustc_hash::FxHashMap;

use super::occupancy::{Change, Residents};
use super::spots::Spots;
use super::{Cost, Kernel, Occupancy, Summary};
use crate::base::Error;
use crate::sys::decoder::Batch;
use crate::sys::decoder::layout::{self, Pc};
use crate::thread_trace::{Address, Category, Decoder, InstructionText, State, Trace};

/// The traces of one launch: one for each shader engine.
#[derive(Default)]
pub(in crate::thread_trace) struct Launch {
    pub(in crate::thread_trace) summary: Summary,
    /// Beside each of the summary's kernels, its costs by address.
    spots: Vec<Spots>,
    by_entry: FxHashMap<Pc, usize>,
}

impl Launch {
    /// Adds nothing on an error. `progress` hears of each wave's number of instructions.
    pub(in crate::thread_trace) fn add(
        &mut self,
        decoder: &Decoder,
        trace: &Trace,
        text: &dyn InstructionText,
        shader_engine: Option<u32>,
        progress: &mut dyn FnMut(usize),
    ) -> Result<(), Error> {
        let mut pass = Pass::default();
        let outcome = decoder.batches(trace, text, |batch| match batch {
            Batch::Generation(number) => pass.generation = Some(number),
            Batch::Occupancy(events) => pass.residents.add(events),
            Batch::Wave(wave, states, instructions) => {
                pass.add_wave(wave, states, instructions);
                progress(instructions.len());
            }
            _ => {}
        })?;
        let summary = &mut self.summary;
        summary.traces += 1;
        summary.unknown_records = summary.unknown_records.saturating_add(outcome.unknown_records);
        summary.problems.extend(outcome.problems);
        if pass.impossible_times > 0 {
            let (name, count) = (trace.name(), pass.impossible_times);
            summary.problems.push(format!("{name}: corrupt: {count} of its times are impossible"));
        }
        self.merge(pass, shader_engine);
        Ok(())
    }

    fn merge(&mut self, mut pass: Pass, shader_engine: Option<u32>) {
        let by_start: FxHashMap<_, _> = pass.waves.iter().map(|wave| wave.start).zip(0..).collect();
        let mut is_traced_unit = [false; 256];
        pass.waves.iter().for_each(|wave| is_traced_unit[usize::from(wave.start.place[0])] = true);
        let mut by_first_pc = FxHashMap::default();
        for (entry, changes) in pass.residents.kernels {
            let mut starts = 0;
            for change in &changes {
                starts += u64::from(change.by > 0);
                if is_traced_unit[usize::from(change.place[0])]
                    && change.by > 0
                    && let Some(&index) = by_start.get(change)
                {
                    let wave: &mut WaveSums = &mut pass.waves[index];
                    wave.entry = Some(entry);
                    by_first_pc.insert(wave.first_pc, entry);
                }
            }
            let (kernel, _) = self.kernel(entry, pass.generation);
            kernel.waves += starts;
            kernel.occupancy.extend(Occupancy::new(shader_engine, changes));
        }
        by_first_pc.remove(&Pc::default());
        for wave in &pass.waves {
            // A wave whose start was lost goes with those that began at the same instruction.
            let entry = wave.entry.or_else(|| by_first_pc.get(&wave.first_pc).copied());
            let entry = entry.unwrap_or_default();
            let (kernel, spots) = self.kernel(entry, pass.generation);
            wave.add_to(kernel);
            if let Some(own) = pass.spots.remove(&wave.first_pc) {
                spots.merge(own);
            }
        }
    }

    fn kernel(&mut self, entry: Pc, generation: Option<u32>) -> (&mut Kernel, &mut Spots) {
        let kernels = &mut self.summary.kernels;
        let index = *self.by_entry.entry(entry).or_insert_with(|| {
            kernels.push(Kernel { entry: Address::known(entry), generation, ..Kernel::default() });
            self.spots.push(Spots::default());
            kernels.len() - 1
        });
        (&mut kernels[index], &mut self.spots[index])
    }

    pub(in crate::thread_trace) fn finish(mut self, text: &dyn InstructionText) -> Summary {
        let is_complete = self.summary.is_complete();
        for (kernel, spots) in self.summary.kernels.iter_mut().zip(self.spots) {
            let symbol = kernel.entry.and_then(|entry| text.kernel_symbol(entry));
            kernel.name =
                symbol.map(|symbol| crate::base::text::demangle(&symbol).unwrap_or(symbol));
            kernel.is_complete = is_complete;
            kernel.hotspots = spots.into_hotspots(text);
            kernel.addressed_instructions = kernel.hotspots.iter().map(|it| it.cost.hits).sum();
        }
        self.summary
    }
}

/// What one trace has given so far.
#[derive(Default)]
struct Pass {
    generation: Option<u32>,
    waves: Vec<WaveSums>,
    /// By the wave's first address, so that a function which two kernels call counts for each.
    spots: FxHashMap<Pc, Spots>,
    residents: Residents,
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

impl Pass {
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
            let sum = &mut sums.states[State::index(step.state as u32)];
            *sum = sum.wrapping_add(cycles(step.duration.into()));
        }
        let mut busy_until = wave.begin;
        for instruction in instructions {
            sums.categories[Category::index(instruction.category().into())].count(instruction);
            // A stall is part of its duration.
            impossible += u64::from(instruction.duration < instruction.stall() as i32);
            let ready = busy_until.max(instruction.time);
            sums.idle = sums.idle.wrapping_add(ready.wrapping_sub(busy_until) as u64);
            busy_until = ready.max(instruction.time.wrapping_add(instruction.duration.into()));
        }
        if let Some(first) = instructions.iter().position(|it| it.pc != Pc::default()) {
            sums.first_pc = instructions[first].pc;
            self.spots.entry(sums.first_pc).or_default().add(&instructions[first..]);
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
