//! The two events. Their targets and fields are public API.
//!
//! They go straight to the layer's own subscriber, as tracing's macros would use the thread's default.

use std::fmt;
use std::sync::Arc;

use tracing::field::{Value, display};
use tracing::level_filters::LevelFilter;
use tracing::span::Id;
use tracing::{Dispatch, Event, Level, Metadata};
use tracing_core::callsite::{Callsite, DefaultCallsite};
use tracing_core::metadata::Kind;

use crate::record::{RawOp, SpanPath};
use crate::report::Totals;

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

const OP_FIELDS: [&str; 17] = [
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
    "gpu.stream",
    "gpu.code_id",
    "gpu.estimate",
];

const TOTAL_FIELDS: [&str; 11] = [
    "gpu.span_path",
    "gpu.kernels",
    "gpu.copies",
    "gpu.fills",
    "gpu.bytes",
    "gpu.unsized_copies",
    "gpu.unanswered",
    "gpu.time_ns",
    "gpu.busy_ns",
    "gpu.estimates",
    "gpu.incomplete",
];

/// The content of an `op` event.
pub(crate) struct OpEvent {
    pub(crate) raw: RawOp,
    pub(crate) ordinal: Option<u32>,
    pub(crate) parent: Option<Id>,
    pub(crate) path: Option<Arc<SpanPath>>,
}

/// The content of a `total` event.
pub(crate) struct TotalEvent {
    pub(crate) level: Level,
    pub(crate) path: Arc<SpanPath>,
    pub(crate) totals: Totals,
    pub(crate) unanswered: u64,
    pub(crate) busy_ns: Option<u64>,
}

impl OpEvent {
    pub(super) fn callsite() -> &'static DefaultCallsite {
        callsite!("op", Level::DEBUG, OP_FIELDS)
    }

    pub(super) fn send(self, dispatch: &Dispatch) {
        let Self { raw, ordinal, parent, path } = self;
        let (metadata, shape) = (Self::callsite().metadata(), raw.shape);
        if !dispatch.enabled(metadata) {
            return;
        }
        let values: [&dyn Value; OP_FIELDS.len()] = [
            &path.as_ref().map_or("", |path| &path.text),
            &raw.kind.as_str(),
            &raw.name.as_str(),
            &ordinal,
            &raw.queue,
            &raw.start_ns,
            &raw.duration_ns(),
            &raw.correlation_id,
            &raw.bytes,
            &raw.direction.map(|direction| direction.as_str()),
            &shape.map(|shape| display(Extent(shape.grid))),
            &shape.map(|shape| display(Extent(shape.workgroup))),
            &shape.map(|shape| shape.lds_bytes),
            &shape.map(|shape| shape.scratch_bytes),
            &raw.stream,
            &raw.name.code_id(),
            &raw.is_estimate.then_some(true),
        ];
        send(dispatch, metadata, parent, values);
    }
}

impl TotalEvent {
    pub(super) fn callsite(level: Level) -> &'static DefaultCallsite {
        match level {
            Level::ERROR => callsite!("total", Level::ERROR, TOTAL_FIELDS),
            Level::WARN => callsite!("total", Level::WARN, TOTAL_FIELDS),
            Level::INFO => callsite!("total", Level::INFO, TOTAL_FIELDS),
            Level::DEBUG => callsite!("total", Level::DEBUG, TOTAL_FIELDS),
            Level::TRACE => callsite!("total", Level::TRACE, TOTAL_FIELDS),
        }
    }

    /// `parent` is asked last, since the span may close while the subscriber keeps us waiting.
    pub(super) fn send(&self, dispatch: &Dispatch, parent: impl FnOnce() -> Option<Id>) {
        let Self { level, path, totals, unanswered, busy_ns } = self;
        let metadata = Self::callsite(*level).metadata();
        if !dispatch.enabled(metadata) {
            return;
        }
        let values: [&dyn Value; TOTAL_FIELDS.len()] = [
            &&*path.text,
            &totals.kernels,
            &totals.copies,
            &totals.fills,
            &totals.bytes,
            &totals.unsized_copies,
            unanswered,
            &totals.gpu_ns,
            busy_ns,
            &totals.estimates,
            &totals.incomplete,
        ];
        send(dispatch, metadata, parent(), values);
    }
}

/// Makes the callsites known, so that each subscriber is asked about them as it is built.
pub(super) fn register_callsites() {
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    for callsite in levels.map(TotalEvent::callsite).into_iter().chain([OpEvent::callsite()]) {
        callsite.interest();
    }
}

/// Whether some subscriber may want the callsite's events, going by what tracing has cached.
pub(super) fn is_heard(callsite: &'static DefaultCallsite) -> bool {
    *callsite.metadata().level() <= LevelFilter::current() && !callsite.interest().is_never()
}

fn send<const N: usize>(
    dispatch: &Dispatch,
    metadata: &'static Metadata<'static>,
    parent: Option<Id>,
    values: [&dyn Value; N],
) {
    let values = values.map(Some);
    let values = metadata.fields().value_set_all(&values);
    dispatch.event(&Event::new_child_of(parent, metadata, &values));
}

struct Extent([u32; 3]);

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "{x}x{y}x{z}")
    }
}
