//! How many of a kernel's waves were resident, over time.

use rustc_hash::FxHashMap;

use crate::sys::decoder::layout::{self, Pc};

const SLICES: u64 = 40;
const SIMDS: usize = 4;
const SLOTS: usize = 32;

/// A kernel's resident waves in one shader engine, from its first start to its last end.
///
/// Each engine's trace has its own time origin, so they are not added up.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Which engine, if the file's name or header says.
    pub shader_engine: Option<u32>,
    /// When the first wave began, in that trace's cycles.
    pub begin: i64,
    /// From then until the last one ended.
    pub cycles: u64,
    /// The most waves at once.
    pub peak: u64,
    /// The mean number of resident waves over that time.
    pub mean: f64,
    /// The mean in each of up to 40 slices of that time, equal to within a cycle.
    pub over_time: Vec<f64>,
}

/// The start (+1) or end (-1) of a wave.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Change {
    pub(super) time: i64,
    /// The compute unit, the SIMD and the wave slot.
    pub(super) place: [u8; 3],
    pub(super) by: i8,
}

/// The starts and ends of all waves in one trace, by kernel. An end does not name its kernel, so
/// it goes to the kernel that last started a wave in its slot.
#[derive(Default)]
pub(super) struct ChangesByKernel {
    pub(super) kernels: Vec<(Pc, Vec<Change>)>,
    by_entry: FxHashMap<Pc, usize>,
    /// For each compute unit and wave slot, the index in `kernels` of the wave that is in it.
    units: Vec<Option<Box<[u32; SIMDS * SLOTS]>>>,
}

impl ChangesByKernel {
    pub(super) fn add(&mut self, events: &[layout::Occupancy]) {
        const FREE: u32 = u32::MAX;
        self.units.resize(256, None);
        let units = &mut self.units[..256];
        let mut latest = FREE as usize;
        for event in events {
            let unit =
                units[usize::from(event.cu)].get_or_insert_with(|| [FREE; SIMDS * SLOTS].into());
            let slot = usize::from(event.simd) % SIMDS * SLOTS + usize::from(event.slot) % SLOTS;
            let (time, place) = (event.time, [event.cu, event.simd, event.slot]);
            // A start in a slot that is taken also ends that wave, whose own end was lost.
            if let Some((_, changes)) = self.kernels.get_mut(unit[slot] as usize) {
                changes.push(Change { time, place, by: -1 });
                unit[slot] = FREE;
            }
            if event.is_start() {
                if self.kernels.get(latest).is_none_or(|(entry, _)| *entry != event.pc) {
                    latest = *self.by_entry.entry(event.pc).or_insert_with(|| {
                        // Most traces hold one kernel.
                        let room = if self.kernels.is_empty() { events.len() } else { 0 };
                        self.kernels.push((event.pc, Vec::with_capacity(room)));
                        self.kernels.len() - 1
                    });
                }
                self.kernels[latest].1.push(Change { time, place, by: 1 });
                unit[slot] = latest as u32;
            }
        }
    }
}

impl Occupancy {
    pub(super) fn new(shader_engine: Option<u32>, mut changes: Vec<Change>) -> Option<Self> {
        changes.sort_unstable_by_key(|change| change.time);
        let begin = changes.first()?.time;
        let cycles = changes.last()?.time.saturating_sub(begin) as u64;
        let slices = cycles.min(SLICES);
        let mut rest = &changes[..];
        let (mut now, mut resident, mut peak, mut total) = (begin, 0, 0, 0.0);
        let over_time = (1..slices + 1).map(|slice| {
            let end = begin + (cycles / slices * slice + cycles % slices * slice / slices) as i64;
            let (width, mut area) = (end - now, 0.0);
            let mut stay_until = |time: i64, resident: i64| {
                // Within one cycle, a start may be listed before the end that made room for it.
                if time > now {
                    area += resident as f64 * (time - now) as f64;
                    peak = peak.max(resident);
                    now = time;
                }
            };
            while let [change, later @ ..] = rest
                && change.time < end
            {
                stay_until(change.time, resident);
                resident += i64::from(change.by);
                rest = later;
            }
            stay_until(end, resident);
            total += area;
            area / width as f64
        });
        let over_time = over_time.collect();
        let mean = total / cycles.max(1) as f64;
        Some(Self { shader_engine, begin, cycles, peak: peak as u64, mean, over_time })
    }
}
