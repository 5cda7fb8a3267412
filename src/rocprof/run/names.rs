//! The name and the other details of each kind of GPU row, as a record has them.

use rustc_hash::FxHashMap;

use crate::record::{Name, OperationKind, RawOp, Registers, Shape};
use crate::rocprof::labels;
use crate::rocprof::trace::{DIRECTIONS, Details, Trace, Work};

/// An operation without an id or times, for each of the trace's `details`.
pub(super) fn templates(trace: &Trace) -> Vec<RawOp> {
    let mut kernels = FxHashMap::default();
    let (copy, directed) = (Name::new("copy"), DIRECTIONS.map(|it| Name::new(it.2)));
    let template = |&Details { work, device, queue, stream, .. }: &Details| {
        let raw = match work {
            Work::Kernel { name, registers, shape } => {
                let new = || kernel_name(&trace.kernel_names[name], registers);
                let name = kernels.entry((name, registers)).or_insert_with(new).clone();
                RawOp { shape: shape_of(shape), ..RawOp::new(OperationKind::Kernel, name, 0, 0) }
            }
            Work::Copy { direction, bytes } => {
                let name = direction.map_or(&copy, |it| &directed[usize::from(it)]).clone();
                let direction = direction.map(|it| DIRECTIONS[usize::from(it)].0);
                RawOp { direction, bytes, ..RawOp::new(OperationKind::Copy, name, 0, 0) }
            }
        };
        RawOp { device, queue, stream, ..raw }
    };
    trace.details.values().iter().map(template).collect()
}

/// `text` is a symbol under rocprofv3's `-M`, and a range's label under `--kernel-rename`.
fn kernel_name(text: &str, [vector, accumulation, scalar]: [Option<u32>; 3]) -> Name {
    let text = if text.is_empty() { "unnamed kernel" } else { labels::span_name(text) };
    let name = Name::of_symbol(text.as_bytes());
    match vector.zip(scalar) {
        Some((vector, scalar)) => name.with_registers(Registers { vector, accumulation, scalar }),
        None => name,
    }
}

fn shape_of([x, y, z, group_x, group_y, group_z, lds, scratch]: [Option<u32>; 8]) -> Option<Shape> {
    let (grid, workgroup) = ([x?, y?, z?], [group_x?, group_y?, group_z?]);
    Some(Shape { grid, workgroup, lds_bytes: lds?, scratch_bytes: scratch? })
}
