//! The two events. Their targets and fields are public API.
//!
//! They go straight to the layer's own subscriber: tracing's macros would use the thread's default,
//! and lose events inside another's callback.

use std::fmt;

use tracing::field::{Field, Value, display};
use tracing::span::Id;
use tracing::{Dispatch, Event, Level, Metadata};
use tracing_core::callsite::{Callsite, DefaultCallsite};
use tracing_core::metadata::Kind;

use super::path::Path;
use super::record::Record;
use super::tally::Total;

macro_rules! callsite {
    ($name:literal, $level:expr, $fields:expr) => {{
        static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
        static METADATA: Metadata<'static> = tracing_core::metadata! {
            name: concat!("gpu ", $name),
            target: concat!("tracing_roctx::gpu::", $name),
            level: $level,
            fields: &$fields,
            callsite: &CALLSITE,
            kind: Kind::EVENT,
        };
        &CALLSITE
    }};
}

const OP_FIELDS: [&str; 14] = [
    "gpu.span_path",
    "gpu.kind",
    "gpu.name",
    "gpu.device",
    "gpu.queue",
    "gpu.start_ns",
    "gpu.duration_ns",
    "gpu.correlation_id",
    "gpu.bytes",
    "gpu.direction",
    "gpu.grid",
    "gpu.workgroup",
    "gpu.lds_bytes",
    "gpu.scratch_bytes",
];

const TOTAL_FIELDS: [&str; 9] = [
    "gpu.span_path",
    "gpu.kernels",
    "gpu.copies",
    "gpu.fills",
    "gpu.bytes",
    "gpu.unsized_copies",
    "gpu.unanswered",
    "gpu.time_ns",
    "gpu.busy_ns",
];

pub(super) fn op(dispatch: &Dispatch, parent: Option<Id>, path: Option<&Path>, record: &Record) {
    let Some(metadata) = enabled(dispatch, callsite!("op", Level::DEBUG, OP_FIELDS)) else {
        return;
    };
    let shape = record.shape;
    send(
        dispatch,
        metadata,
        parent,
        [
            &path.map_or("", |path| &path.text),
            &record.kind.as_str(),
            &record.name.as_str(),
            &record.device.ordinal,
            &record.queue,
            &record.start_ns,
            &record.duration_ns(),
            &record.correlation_id,
            &record.bytes,
            &record.direction.map(|direction| direction.as_str()),
            &shape.map(|shape| display(Extent(shape.grid))),
            &shape.map(|shape| display(Extent(shape.workgroup))),
            &shape.map(|shape| shape.lds_bytes),
            &shape.map(|shape| shape.scratch_bytes),
        ],
    );
}

pub(super) fn total(dispatch: &Dispatch, parent: Option<Id>, total: &Total) {
    let callsite = match total.level {
        Level::ERROR => callsite!("total", Level::ERROR, TOTAL_FIELDS),
        Level::WARN => callsite!("total", Level::WARN, TOTAL_FIELDS),
        Level::INFO => callsite!("total", Level::INFO, TOTAL_FIELDS),
        Level::DEBUG => callsite!("total", Level::DEBUG, TOTAL_FIELDS),
        Level::TRACE => callsite!("total", Level::TRACE, TOTAL_FIELDS),
    };
    let Some(metadata) = enabled(dispatch, callsite) else { return };
    let sums = &total.sums;
    send(
        dispatch,
        metadata,
        parent,
        [
            &&*total.path.text,
            &sums.kernels,
            &sums.copies,
            &sums.fills,
            &sums.bytes,
            &sums.unsized_copies,
            &u64::try_from(sums.unanswered).unwrap_or(0),
            &sums.time_ns,
            &total.busy_ns,
        ],
    );
}

fn enabled(
    dispatch: &Dispatch,
    callsite: &'static DefaultCallsite,
) -> Option<&'static Metadata<'static>> {
    // This registers it. The cached answer may be another subscriber's, so it is not used.
    callsite.interest();
    Some(callsite.metadata()).filter(|metadata| dispatch.enabled(metadata))
}

fn send<const N: usize>(
    dispatch: &Dispatch,
    metadata: &'static Metadata<'static>,
    parent: Option<Id>,
    values: [&dyn Value; N],
) {
    let mut declared = metadata.fields().iter();
    let fields: [Option<Field>; N] = std::array::from_fn(|_| declared.next());
    let Some(Some(first)) = fields.first() else { return };
    let pairs: [_; N] = std::array::from_fn(|at| match &fields[at] {
        Some(field) => (field, Some(values[at])),
        None => (first, None),
    });
    dispatch.event(&Event::new_child_of(parent, metadata, &metadata.fields().value_set(&pairs)));
}

struct Extent([u32; 3]);

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "{x}x{y}x{z}")
    }
}
