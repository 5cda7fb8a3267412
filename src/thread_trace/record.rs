//! The decoder's records as Rust types. Times and durations are in shader cycles.

use std::borrow::Cow;
use std::fmt;

use crate::sys::decoder::{Api, Batch, layout};

/// One thing that the decoder found. Times and durations are in shader cycles.
///
/// Values are passed on as they are: a corrupt trace can give negative durations.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Record<'a> {
    /// The GPU's generation, such as 11 for gfx11.
    Generation(u32),
    /// A wave began or ended somewhere in the shader engine.
    Occupancy(OccupancyEvent),
    /// A reading of four hardware counters.
    PerfEvent(PerfEvent),
    /// The life of a wave on the traced compute unit.
    Wave(Wave<'a>),
    /// A remark or warning of the decoder.
    Info(Info),
    /// This many debug records. AMD has published no layout for their content.
    Debug(u64),
    /// A value that a kernel wrote with `s_ttracedata`.
    ShaderData(ShaderData),
    /// The shader clock and the real-time clock at one instant.
    RealTime(RealTime),
    /// The real-time clock's frequency, in Hz.
    RealTimeFrequency(u64),
    /// A memory instruction of the SIMD beside the traced one.
    OtherSimd(OtherSimd),
}

impl Record<'_> {
    /// A record that can be kept after the visitor has returned.
    pub fn into_owned(self) -> Record<'static> {
        match self {
            Self::Generation(it) => Record::Generation(it),
            Self::Occupancy(it) => Record::Occupancy(it),
            Self::PerfEvent(it) => Record::PerfEvent(it),
            Self::Wave(it) => Record::Wave(Wave {
                states: it.states.into_owned().into(),
                instructions: it.instructions.into_owned().into(),
                ..it
            }),
            Self::Info(it) => Record::Info(it),
            Self::Debug(it) => Record::Debug(it),
            Self::ShaderData(it) => Record::ShaderData(it),
            Self::RealTime(it) => Record::RealTime(it),
            Self::RealTimeFrequency(it) => Record::RealTimeFrequency(it),
            Self::OtherSimd(it) => Record::OtherSimd(it),
        }
    }
}

/// Where an instruction is. It will never have more fields, so callers can build one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The id that a load marker in the trace gave the code object, or 0 if none did.
    pub code_object: u64,
    /// The ELF virtual address in that code object. With id 0, the address in the GPU's memory.
    pub address: u64,
}

impl Address {
    /// `None` for all zeroes, which is how the decoder says that it has no address.
    pub(super) fn known(pc: layout::Pc) -> Option<Self> {
        (pc != layout::Pc::default()).then_some(Self::of(pc))
    }

    pub(super) fn of(pc: layout::Pc) -> Self {
        Self { code_object: pc.code_object, address: pc.address }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code_object {
            0 => write!(f, "{:#x}", self.address),
            id => write!(f, "{id}:{:#x}", self.address),
        }
    }
}

/// Where in a shader engine a wave runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Place {
    /// The compute unit. From gfx10 on, the workgroup processor, with the shader array in bit 7.
    pub compute_unit: u8,
    /// The SIMD in that compute unit.
    pub simd: u8,
    /// The wave slot in that SIMD.
    pub slot: u8,
}

/// The start or end of a wave. Every wave of the shader engine has these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OccupancyEvent {
    /// The time, in shader cycles.
    pub time: i64,
    /// Where the wave ran.
    pub place: Place,
    /// Whether the wave began, rather than ended.
    pub is_start: bool,
    /// The entry point of the wave's kernel.
    pub kernel: Option<Address>,
}

/// A reading of four of the counters chosen with `--att-perfcounters`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PerfEvent {
    /// The time, in shader cycles.
    pub time: i64,
    /// The compute unit that was counted.
    pub compute_unit: u8,
    /// 0 for counters 0 to 3, and 1 for counters 4 to 7.
    pub bank: u8,
    /// The four counters' values.
    pub counts: [u16; 4],
}

/// A traced wave. The [`OccupancyEvent`] with the same place and time gives its kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Wave<'a> {
    /// Where it ran.
    pub place: Place,
    /// When it began.
    pub begin: i64,
    /// When it ended.
    pub end: i64,
    /// How often it was saved and restored.
    pub context_switches: u8,
    states: Cow<'a, [layout::WaveState]>,
    instructions: Cow<'a, [layout::Instruction]>,
}

impl Wave<'_> {
    /// The states that it went through, in order, each with its cycles.
    pub fn timeline(&self) -> impl ExactSizeIterator<Item = (State, i32)> {
        self.states.iter().map(|step| (State::from_code(step.state), step.duration))
    }

    /// What it executed, in order. Empty if its SIMD was not among those traced.
    pub fn instructions(&self) -> impl ExactSizeIterator<Item = Instruction> {
        self.instructions.iter().map(|raw| Instruction {
            category: Category::from_code(raw.category()),
            time: raw.time,
            duration: raw.duration,
            stall: raw.stall(),
            address: Address::known(raw.pc),
        })
    }
}

/// One execution of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// The kind of instruction.
    pub category: Category,
    /// When the wave first tried to issue it.
    pub time: i64,
    /// The stall, plus the time to issue it (gfx9) or to execute it (later GPUs).
    pub duration: i32,
    /// The cycles before it issued, waiting for memory included.
    pub stall: u32,
    /// Known only with [`InstructionText`](super::InstructionText) that matches the trace.
    pub address: Option<Address>,
}

/// An enum whose variants are in the order of the decoder's numbers, with `Unknown` for the rest.
macro_rules! decoder_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
            /// From a newer decoder, or a corrupt trace.
            Unknown,
        }

        impl $name {
            pub(super) const ALL: [Self; Self::Unknown as usize + 1] =
                [$(Self::$variant,)+ Self::Unknown];

            /// The variant for the decoder's number. `variant as usize` is its index in `ALL`.
            pub(super) fn from_code(code: impl Into<u32>) -> Self {
                Self::ALL[code.into().min(Self::Unknown as u32) as usize]
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)+
                    Self::Unknown => "unknown",
                })
            }
        }
    };
}

decoder_enum! {
    /// What a wave is doing.
    State {
        /// The slot holds no wave.
        Empty = "empty",
        /// It has no instruction ready.
        Idle = "idle",
        /// It executes an instruction.
        Exec = "exec",
        /// It waits, as for memory or at a barrier.
        Wait = "wait",
        /// Its instruction cannot issue, as the unit is busy.
        Stall = "stall",
    }
}

decoder_enum! {
    /// The kind of an instruction.
    Category {
        /// The decoder gives it no kind.
        None = "none",
        /// Scalar memory.
        Smem = "smem",
        /// Scalar arithmetic.
        Salu = "salu",
        /// Vector memory.
        Vmem = "vmem",
        /// Vector memory or LDS, by a flat address.
        Flat = "flat",
        /// Local data share.
        Lds = "lds",
        /// Vector arithmetic.
        Valu = "valu",
        /// A branch that was taken.
        Jump = "jump",
        /// A branch that was not taken.
        Next = "next",
        /// An instruction that needs no unit, such as `s_waitcnt`.
        Immed = "immed",
        /// A context switch.
        Context = "context",
        /// A message, such as `s_sendmsg`.
        Message = "message",
        /// Ray tracing.
        Bvh = "bvh",
    }
}

decoder_enum! {
    /// What an [`Info`] is about.
    InfoKind {
        /// Nothing.
        None = "none",
        /// The GPU dropped part of the trace.
        DataLost = "data lost",
        /// Some instructions could not be given an address. The totals are not affected.
        StitchIncomplete = "stitch incomplete",
        /// The trace ends before a wave does.
        WaveIncomplete = "wave incomplete",
    }
}

/// A remark or warning of the decoder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// What it is about.
    pub kind: InfoKind,
    /// The decoder's number for it.
    pub code: u32,
    /// The decoder's description of it.
    pub text: String,
}

/// A value that a kernel wrote into the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShaderData {
    /// The time, in shader cycles.
    pub time: i64,
    /// Where the wave that wrote it ran.
    pub place: Place,
    /// The value written.
    pub value: u64,
    /// Bit 0: it came from `s_ttracedata_imm`. Bit 1: it came from the trap handler.
    pub flags: u8,
}

/// Two clocks at one instant. With a [`Record::RealTimeFrequency`], two of these give seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RealTime {
    /// The shader clock, in cycles.
    pub time: i64,
    /// The real-time clock, in its ticks.
    pub ticks: u64,
}

/// A memory instruction of the SIMD that shares its memory units with the traced one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherSimd {
    /// When it issued.
    pub time: i64,
    /// How long it executed.
    pub duration: u16,
    /// The workgroup processor.
    pub compute_unit: u8,
    /// The kind of instruction.
    pub category: Category,
}

/// Converts each C record of `batch`, and passes it to `visit`.
pub(super) fn unpack(api: &Api, batch: Batch<'_>, visit: &mut impl FnMut(Record<'_>)) {
    let place = |compute_unit, simd, slot| Place { compute_unit, simd, slot };
    match batch {
        Batch::Generation(number) => visit(Record::Generation(number)),
        Batch::Occupancy(all) => all.iter().for_each(|raw| {
            visit(Record::Occupancy(OccupancyEvent {
                time: raw.time,
                place: place(raw.cu, raw.simd, raw.slot),
                is_start: raw.is_start(),
                kernel: Address::known(raw.pc),
            }));
        }),
        Batch::PerfEvents(all) => {
            for &layout::PerfEvent { time, counts, cu, bank } in all {
                visit(Record::PerfEvent(PerfEvent { time, compute_unit: cu, bank, counts }));
            }
        }
        Batch::Wave(raw, states, instructions) => visit(Record::Wave(Wave {
            place: place(raw.cu, raw.simd, raw.slot),
            begin: raw.begin,
            end: raw.end,
            context_switches: raw.context_switches,
            states: states.into(),
            instructions: instructions.into(),
        })),
        Batch::Info(all) => all.iter().for_each(|&code| {
            let (kind, text) = (InfoKind::from_code(code), api.info_text(code));
            visit(Record::Info(Info { kind, code, text }));
        }),
        Batch::Debug(count) => visit(Record::Debug(count)),
        Batch::ShaderData(all) => {
            for &layout::ShaderData { time, value, cu, simd, slot, flags, .. } in all {
                let place = place(cu, simd, slot);
                visit(Record::ShaderData(ShaderData { time, place, value, flags }));
            }
        }
        Batch::RealTime(all) => all.iter().for_each(|raw| {
            visit(Record::RealTime(RealTime { time: raw.shader_clock, ticks: raw.real_clock }));
        }),
        Batch::Frequency(all) => all.iter().for_each(|&hz| visit(Record::RealTimeFrequency(hz))),
        Batch::OtherSimd(all) => all.iter().for_each(|raw| {
            visit(Record::OtherSimd(OtherSimd {
                time: raw.time,
                duration: raw.cycles,
                compute_unit: raw.cu,
                category: Category::from_code(raw.category),
            }));
        }),
        Batch::Unknown(_) => {}
    }
}
