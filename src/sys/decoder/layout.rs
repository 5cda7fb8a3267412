//! The decoder's input and its C records, as of versions 0.1 and 0.2. Every bit pattern is valid.

use std::fmt;
use std::mem::offset_of;

/// A trace's bytes, followed by zeroes: the decoder reads past the end if the last token is cut.
#[derive(Clone)]
pub(crate) struct PaddedTrace(pub(super) Vec<u8>);

impl PaddedTrace {
    pub(crate) const PADDING: usize = 64;

    pub(crate) fn new(mut bytes: Vec<u8>) -> Self {
        bytes.reserve_exact(Self::PADDING);
        bytes.extend([0; Self::PADDING]);
        Self(bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len() - Self::PADDING
    }
}

impl fmt::Debug for PaddedTrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.len().fmt(f)
    }
}

/// A program counter. All zeroes means that it is not known.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pc {
    pub(crate) address: u64,
    pub(crate) code_object: u64,
}

#[repr(C)]
pub(crate) struct PerfEvent {
    pub(crate) time: i64,
    pub(crate) counts: [u16; 4],
    pub(crate) cu: u8,
    pub(crate) bank: u8,
}

#[repr(C)]
pub(crate) struct Occupancy {
    pub(crate) pc: Pc,
    pub(crate) time: i64,
    _reserved: u8,
    pub(crate) cu: u8,
    pub(crate) simd: u8,
    pub(crate) slot: u8,
    bits: u32,
}

impl Occupancy {
    /// Only bit 0 says this: version 0.2 has other uses for the rest.
    pub(crate) fn is_start(&self) -> bool {
        self.bits & 1 == 1
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WaveState {
    pub(crate) state: u32,
    pub(crate) duration: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Instruction {
    bits: u32,
    pub(crate) duration: i32,
    pub(crate) time: i64,
    pub(crate) pc: Pc,
}

impl Instruction {
    pub(crate) fn category(&self) -> u8 {
        self.bits as u8
    }

    pub(crate) fn stall(&self) -> u32 {
        self.bits >> 8
    }
}

#[repr(C)]
pub(crate) struct Wave {
    pub(crate) cu: u8,
    pub(crate) simd: u8,
    pub(crate) slot: u8,
    pub(crate) context_switches: u8,
    _reserved: [u32; 3],
    pub(crate) begin: i64,
    pub(crate) end: i64,
    pub(super) state_count: u64,
    pub(super) instruction_count: u64,
    pub(super) states: *const WaveState,
    pub(super) instructions: *const Instruction,
}

#[repr(C)]
pub(crate) struct RealTime {
    pub(crate) shader_clock: i64,
    pub(crate) real_clock: u64,
    _reserved: u64,
}

#[repr(C)]
pub(crate) struct ShaderData {
    pub(crate) time: i64,
    pub(crate) value: u64,
    pub(crate) cu: u8,
    pub(crate) simd: u8,
    pub(crate) slot: u8,
    pub(crate) flags: u8,
    _reserved: u32,
}

#[repr(C)]
pub(crate) struct OtherSimd {
    pub(super) size: u64,
    pub(crate) time: i64,
    pub(crate) cycles: u16,
    pub(crate) cu: u8,
    pub(crate) category: u8,
}

/// Fails the build if a struct's size or offsets differ from those of AMD's header.
macro_rules! check {
    ($type:ty, $size:literal, $($field:ident @ $offset:literal),+) => {
        // The decoder exists for 64-bit systems only.
        const _: () = assert!(
            usize::BITS != 64
                || (size_of::<$type>() == $size $(&& offset_of!($type, $field) == $offset)+)
        );
    };
}

check!(Pc, 16, address @ 0, code_object @ 8);
check!(PerfEvent, 24, time @ 0, counts @ 8, cu @ 16, bank @ 17);
check!(Occupancy, 32, pc @ 0, time @ 16, cu @ 25, simd @ 26, slot @ 27, bits @ 28);
check!(WaveState, 8, state @ 0, duration @ 4);
check!(Instruction, 32, bits @ 0, duration @ 4, time @ 8, pc @ 16);
check!(Wave, 64, cu @ 0, simd @ 1, slot @ 2, context_switches @ 3, begin @ 16, end @ 24);
check!(Wave, 64, state_count @ 32, instruction_count @ 40, states @ 48, instructions @ 56);
check!(RealTime, 24, shader_clock @ 0, real_clock @ 8);
check!(ShaderData, 24, time @ 0, value @ 8, cu @ 16, simd @ 17, slot @ 18, flags @ 19);
check!(OtherSimd, 24, size @ 0, time @ 8, cycles @ 16, cu @ 18, category @ 19);
