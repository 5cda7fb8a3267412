//! The public types of a summary.

use std::collections::BTreeMap;

use super::occupancy::Occupancy;
use crate::sys::decoder::layout;
use crate::thread_trace::record::{Address, Category, State};

/// Where the traced kernels spent their cycles.
///
/// Its `Display` form is [`table`](Self::table) with ten hotspots per kernel.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// One for each kernel of each traced launch, in order of process and dispatch.
    pub kernels: Vec<Kernel>,
    /// How many traces were decoded.
    pub traces: usize,
    /// Records of kinds that this crate does not know, which were skipped.
    pub unknown_records: u64,
    /// Why the totals are incomplete: traces that were refused, cut or corrupt.
    pub problems: Vec<String>,
    /// Why names, spans or addresses are missing. The totals are not affected.
    pub notes: Vec<String>,
}

/// One kernel in one traced launch, summed over its shader engines.
///
/// The GPU records the start and end of every wave in a traced shader engine, but states and
/// instructions only on one compute unit. So the cycle counts are exact for that sample, and are
/// not scaled up.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Kernel {
    /// Its name, demangled.
    pub name: Option<String>,
    /// Its entry point. `None` holds the waves whose start the trace lacks.
    pub entry: Option<Address>,
    /// The launch's name in rocprofv3's kernel trace, unless that is [`name`](Self::name). Under
    /// `--kernel-rename` it is the span that launched the kernel.
    pub span: Option<String>,
    /// The path and name prefix that the process's files share, such as `out/host/4711`.
    pub process: Option<String>,
    /// The dispatch number in the traces' file names.
    pub dispatch: Option<u64>,
    /// The GPU's generation, such as 11 for gfx11.
    pub generation: Option<u32>,
    /// Whether none of [`Summary::problems`] is about this launch.
    pub is_complete: bool,
    /// The waves that began in the traced shader engines.
    pub waves: u64,
    /// The waves whose states were traced.
    pub traced_waves: u64,
    /// The waves whose instructions were traced.
    pub sampled_waves: u64,
    /// The lifetimes of the traced waves, summed.
    pub wave_cycles: u64,
    /// The cycles of the traced waves in each state.
    pub states: BTreeMap<State, u64>,
    /// All instructions of the sampled waves.
    pub instructions: Cost,
    /// Those instructions by category.
    pub categories: BTreeMap<Category, Cost>,
    /// The cycles between instructions, and before each wave's first.
    pub idle_cycles: u64,
    /// How many of the instructions have an address, and so are in a hotspot.
    pub addressed_instructions: u64,
    /// Every address that was executed, by falling latency.
    pub hotspots: Vec<Hotspot>,
    /// Resident waves over time, for each shader engine that ran the kernel.
    pub occupancy: Vec<Occupancy>,
}

/// What some executed instructions took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// How many were executed.
    pub hits: u64,
    /// Their durations, summed, in cycles. The stall is part of it.
    pub latency: u64,
    /// The cycles before they could issue, waiting for memory included.
    pub stall: u64,
}

/// All executions of the instruction at one address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hotspot {
    /// The instruction's address.
    pub address: Address,
    /// The instruction as LLVM prints it.
    pub text: Option<String>,
    /// Its place in the kernel's source, if rocprofv3's table has that.
    pub source: Option<String>,
    /// What its executions took.
    pub cost: Cost,
}

impl Summary {
    /// Whether every trace was read, with no sign of damage. Traces have no checksum.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty()
    }
}

impl Kernel {
    /// The name, or else the entry point.
    pub(super) fn label(&self) -> String {
        match (&self.name, self.entry) {
            (Some(name), _) => name.clone(),
            (None, Some(entry)) => format!("kernel at {entry}"),
            (None, None) => "unknown kernel".into(),
        }
    }
}

impl Cost {
    /// Runs for every instruction, so it does not saturate. No trace within the size limit has
    /// enough 31-bit durations to overflow a sum.
    pub(super) fn count(&mut self, instruction: &layout::Instruction) {
        self.hits += 1;
        self.latency = self.latency.wrapping_add(instruction.duration.max(0) as u64);
        self.stall = self.stall.wrapping_add(instruction.stall().into());
    }

    pub(super) fn add(&mut self, other: Self) {
        self.hits = self.hits.saturating_add(other.hits);
        self.latency = self.latency.saturating_add(other.latency);
        self.stall = self.stall.saturating_add(other.stall);
    }
}
