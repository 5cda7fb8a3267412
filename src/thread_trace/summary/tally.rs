//! Sums the decoder's records as they come.
//!
//! A wave does not name its kernel, and the occupancy records that do come after it. So each wave
//! is summed by itself, and joins its kernel when the trace has ended.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Cost, Hotspot, Kernel, Occupancy, Summary};
use crate::sys::decoder::Batch;
use crate::sys::decoder::layout::{self, Pc};
use crate::thread_trace::{Address, Category, Decoder, InstructionText, State, Trace};
use crate::{Error, sys};

/// A compute unit, a SIMD and a wave slot, in one number.
type Slot = u32;

fn slot(cu: u8, simd: u8, slot: u8) -> Slot {
    u32::from_le_bytes([cu, simd, slot, 0])
}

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
            Batch::Occupancy(events) => pass.add_occupancy(events),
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
        let mut by_first_pc = FxHashMap::default();
        for Residents { entry, starts, changes } in pass.residents {
            for &index in starts.iter().filter_map(|start| by_start.get(start)) {
                let wave: &mut WaveSums = &mut pass.waves[index];
                wave.entry = Some(entry);
                by_first_pc.insert(wave.first_pc, entry);
            }
            let (kernel, _) = self.kernel(entry, pass.generation);
            kernel.waves += starts.len() as u64;
            kernel.occupancy.extend(Occupancy::new(shader_engine, changes));
        }
        by_first_pc.remove(&Pc::default());
        for wave in pass.waves {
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
            kernel.name = symbol.map(|symbol| sys::demangle(&symbol).unwrap_or(symbol));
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
    residents: Vec<Residents>,
    residents_by_entry: FxHashMap<Pc, usize>,
    /// Whose wave is in each slot, as an index of `residents`.
    occupied: FxHashMap<Slot, usize>,
    impossible_times: u64,
}

/// The waves of one kernel, traced or not.
struct Residents {
    entry: Pc,
    starts: Vec<(Slot, i64)>,
    changes: Vec<(i64, i64)>,
}

#[derive(Default)]
struct WaveSums {
    start: (Slot, i64),
    entry: Option<Pc>,
    first_pc: Pc,
    cycles: u64,
    idle: u64,
    states: [u64; State::ALL.len()],
    categories: [Cost; Category::ALL.len()],
}

impl Pass {
    fn add_occupancy(&mut self, events: &[layout::Occupancy]) {
        for event in events {
            let slot = slot(event.cu, event.simd, event.slot);
            if event.is_start() {
                let index = *self.residents_by_entry.entry(event.pc).or_insert_with(|| {
                    let (starts, changes) = Default::default();
                    self.residents.push(Residents { entry: event.pc, starts, changes });
                    self.residents.len() - 1
                });
                self.residents[index].starts.push((slot, event.time));
                self.residents[index].changes.push((event.time, 1));
                // If the slot is taken, that wave's end was lost.
                if let Some(earlier) = self.occupied.insert(slot, index) {
                    self.residents[earlier].changes.push((event.time, -1));
                }
            } else if let Some(index) = self.occupied.remove(&slot) {
                self.residents[index].changes.push((event.time, -1));
            }
        }
    }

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
            start: (slot(wave.cu, wave.simd, wave.slot), wave.begin),
            cycles: cycles(wave.end.saturating_sub(wave.begin)),
            ..WaveSums::default()
        };
        for step in states {
            let sum = &mut sums.states[State::index(step.state as u32)];
            *sum = sum.saturating_add(cycles(step.duration.into()));
        }
        let first_pc = instructions.iter().map(|it| it.pc).find(|&pc| pc != Pc::default());
        sums.first_pc = first_pc.unwrap_or_default();
        let mut spots = first_pc.map(|pc| self.spots.entry(pc).or_default());
        let mut busy_until = wave.begin;
        for instruction in instructions {
            let (duration, stall) = (i64::from(instruction.duration), instruction.stall().into());
            // A stall is part of its duration.
            let cost = Cost { hits: 1, latency: cycles(duration - stall as i64) + stall, stall };
            sums.categories[Category::index(instruction.category().into())].add(cost);
            if let Some(spots) = &mut spots {
                spots.at(instruction.pc).add(cost);
            }
            if instruction.time > busy_until {
                sums.idle = sums.idle.saturating_add(instruction.time.abs_diff(busy_until));
            }
            busy_until = busy_until.max(instruction.time.wrapping_add(duration));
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

/// Costs by address, in the order of first execution.
#[derive(Default)]
struct Spots {
    costs: Vec<(Pc, Cost)>,
    by_pc: FxHashMap<Pc, usize>,
    /// Code mostly runs in the order that it ran before, which saves the hashing.
    expected: usize,
}

impl Spots {
    #[inline]
    fn at(&mut self, pc: Pc) -> &mut Cost {
        let is_expected = self.costs.get(self.expected).is_some_and(|spot| spot.0 == pc);
        let index = if is_expected { self.expected } else { self.find(pc) };
        self.expected = index + 1;
        &mut self.costs[index].1
    }

    #[cold]
    fn find(&mut self, pc: Pc) -> usize {
        *self.by_pc.entry(pc).or_insert_with(|| {
            self.costs.push((pc, Cost::default()));
            self.costs.len() - 1
        })
    }

    fn merge(&mut self, other: Self) {
        if self.costs.is_empty() {
            *self = other;
        } else {
            other.costs.into_iter().for_each(|(pc, cost)| self.at(pc).add(cost));
        }
    }

    fn into_hotspots(mut self, text: &dyn InstructionText) -> Vec<Hotspot> {
        self.costs.retain(|&(pc, _)| pc != Pc::default());
        self.costs.sort_unstable_by_key(|&(pc, cost)| (Reverse(cost.latency), Address::of(pc)));
        let hotspots = self.costs.into_iter().map(|(pc, cost)| {
            let address = Address::of(pc);
            let (text, source) = text.instruction(address).map(|it| (it.text, it.source)).unzip();
            let text = text.map(|text| text.trim().to_owned());
            Hotspot { address, text, source: source.flatten().map(Into::into), cost }
        });
        hotspots.collect()
    }
}
