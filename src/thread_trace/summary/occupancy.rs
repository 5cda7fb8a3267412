//! How many of a kernel's waves were resident, over time.

const SLICES: u64 = 40;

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
    /// The mean over that time.
    pub mean: f64,
    /// The mean in each of up to 40 slices of that time, equal to within a cycle.
    pub over_time: Vec<f64>,
}

impl Occupancy {
    /// `changes` has a time and +1 for each start, and a time and -1 for each end.
    pub(super) fn new(shader_engine: Option<u32>, mut changes: Vec<(i64, i64)>) -> Option<Self> {
        changes.sort_by_key(|&(time, _)| time);
        let begin = changes.first()?.0;
        let cycles = changes.last()?.0.abs_diff(begin);
        let slices = cycles.min(SLICES);
        let mut changes = changes.iter().map(|&(time, by)| (time.abs_diff(begin), by)).peekable();
        let (mut now, mut resident, mut peak, mut total) = (0, 0, 0, 0.0);
        let over_time = (1..=slices).map(|slice| {
            let end = (u128::from(cycles) * u128::from(slice) / u128::from(slices)) as u64;
            let (width, mut area) = (end - now, 0.0);
            while now < end {
                while let Some((_, by)) = changes.next_if(|&(time, _)| time == now) {
                    resident += by;
                }
                let until = changes.peek().map_or(end, |&(time, _)| time.min(end));
                area += resident.max(0) as f64 * (until - now) as f64;
                peak = peak.max(resident);
                now = until;
            }
            total += area;
            area / width as f64
        });
        let over_time = over_time.collect();
        let mean = total / cycles.max(1) as f64;
        Some(Self { shader_engine, begin, cycles, peak: peak as u64, mean, over_time })
    }
}
