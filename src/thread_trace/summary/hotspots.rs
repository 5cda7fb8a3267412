//! Sums the cost of instructions by address.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::model::{Cost, Hotspot};
use crate::sys::decoder::layout::{Instruction, Pc};
use crate::thread_trace::record::Address;
use crate::thread_trace::text::InstructionText;

/// Costs in the order of first execution. Code mostly runs in that order again, so most
/// instructions need no lookup in `by_pc`.
#[derive(Default)]
pub(super) struct AddressCosts {
    costs: Vec<(Pc, Cost)>,
    by_pc: FxHashMap<Pc, usize>,
}

impl AddressCosts {
    pub(super) fn add(&mut self, mut instructions: &[Instruction]) {
        if self.costs.is_empty() {
            let likely = instructions.len().min(64);
            self.costs.reserve(likely);
            self.by_pc.reserve(likely);
        }
        while let Some(first) = instructions.first() {
            let index = self.index_of(first.pc);
            let mut in_order = 0;
            for ((pc, cost), instruction) in self.costs[index..].iter_mut().zip(instructions) {
                if *pc != instruction.pc {
                    break;
                }
                cost.count(instruction);
                in_order += 1;
            }
            instructions = &instructions[in_order..];
        }
    }

    fn index_of(&mut self, pc: Pc) -> usize {
        *self.by_pc.entry(pc).or_insert_with(|| {
            self.costs.push((pc, Cost::default()));
            self.costs.len() - 1
        })
    }

    pub(super) fn merge(&mut self, other: Self) {
        if self.costs.is_empty() {
            *self = other;
            return;
        }
        for (pc, cost) in other.costs {
            let index = self.index_of(pc);
            self.costs[index].1.add(cost);
        }
    }

    pub(super) fn into_hotspots(mut self, text: &dyn InstructionText) -> Vec<Hotspot> {
        self.costs.retain(|&(pc, _)| pc != Pc::default());
        self.costs.sort_unstable_by_key(|&(pc, cost)| (Reverse(cost.latency), Address::of(pc)));
        let hotspots = self.costs.into_iter().map(|(pc, cost)| {
            let address = Address::of(pc);
            let (text, source) = text.instruction(address).map(|it| (it.text, it.source)).unzip();
            let text = text.map(|text| text.trim_ascii().to_owned());
            Hotspot { address, text, source: source.flatten().map(Into::into), cost }
        });
        hotspots.collect()
    }
}
