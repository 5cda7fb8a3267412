//! The events. Their targets and fields are public API.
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

use crate::record::{CallKind, RawCall, RawOp, SpanPath, WorkSums};
use crate::report::Finding;

macro_rules! callsite {
    ($name:literal, $level:expr, $fields:expr) => {
        callsite!(concat!("gpu ", $name), concat!("gpu::", $name), $level, $fields)
    };
    ($name:expr, $target:expr, $level:expr, $fields:expr) => {{
        static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
        static METADATA: Metadata<'static> = tracing_core::metadata! {
            name: $name,
            target: concat!("tracing_roctx::", $target),
            level: $level,
            fields: &$fields,
            callsite: &CALLSITE,
            kind: Kind::EVENT,
        };
        &CALLSITE
    }};
}

const OP_FIELDS: [&str; 18] = [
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
    "gpu.captured_path",
];

const TOTAL_FIELDS: [&str; 12] = [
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
    "gpu.shared_ns",
];

const CALL_FIELDS: [&str; 8] = [
    "gpu.span_path",
    "gpu.kind",
    "gpu.name",
    "gpu.start_ns",
    "gpu.duration_ns",
    "gpu.blocking",
    "gpu.bytes",
    "gpu.pageable",
];

const FINDING_FIELDS: [&str; 4] = ["message", "gpu.kind", "gpu.span_path", "gpu.cost_ns"];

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
    pub(crate) sums: WorkSums,
    pub(crate) unanswered: u64,
    pub(crate) busy_ns: Option<u64>,
    pub(crate) shared_ns: Option<u64>,
    pub(crate) is_incomplete: bool,
    /// The events of a slow span's operations, which go first.
    pub(crate) ops: Vec<OpEvent>,
}

/// The content of a `host_call` event.
pub(crate) struct CallEvent {
    pub(crate) raw: RawCall,
    pub(crate) parent: Option<Id>,
    pub(crate) path: Option<Arc<SpanPath>>,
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
            &raw.captured.as_ref().map(|path| &*path.text),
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
    pub(super) fn send(mut self, dispatch: &Dispatch, parent: impl Fn() -> Option<Id>) {
        for op in self.ops.drain(..) {
            OpEvent { parent: parent(), ..op }.send(dispatch);
        }
        let Self { level, path, sums: totals, unanswered, busy_ns, shared_ns, .. } = &self;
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
            &self.is_incomplete,
            shared_ns,
        ];
        send(dispatch, metadata, parent(), values);
    }
}

impl CallEvent {
    pub(super) fn callsite() -> &'static DefaultCallsite {
        callsite!("host call", "host_call", Level::DEBUG, CALL_FIELDS)
    }

    pub(super) fn send(self, dispatch: &Dispatch) {
        let Self { raw: RawCall { name, kind, time }, parent, path } = self;
        let metadata = Self::callsite().metadata();
        if !dispatch.enabled(metadata) {
            return;
        }
        let (kind_name, bytes, is_pageable) = match kind {
            CallKind::Wait => ("wait", None, None),
            CallKind::Copy { bytes, is_pageable } => ("copy", bytes, is_pageable),
            CallKind::Allocate(made) => ("allocation", made.map(|it| it.bytes), None),
            CallKind::Free { .. } => ("free", None, None),
        };
        let values: [&dyn Value; CALL_FIELDS.len()] = [
            &path.as_ref().map_or("", |path| &path.text),
            &kind_name,
            &name,
            &time.start,
            &time.end.saturating_sub(time.start),
            &kind.is_blocking(),
            &bytes,
            &is_pageable,
        ];
        send(dispatch, metadata, parent, values);
    }
}

pub(super) fn finding_callsite() -> &'static DefaultCallsite {
    callsite!("finding", "finding", Level::WARN, FINDING_FIELDS)
}

pub(super) fn send_finding(dispatch: &Dispatch, finding: &Finding) {
    let metadata = finding_callsite().metadata();
    if dispatch.enabled(metadata) {
        let (message, kind) = (display(&finding.message), finding.kind.as_str());
        send(dispatch, metadata, None, [&message, &kind, &finding.span, &finding.cost_ns]);
    }
}

/// Makes the callsites known, so that each subscriber is asked about them as it is built.
pub(super) fn register_callsites() {
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    let others = [OpEvent::callsite(), CallEvent::callsite(), finding_callsite()];
    for callsite in levels.map(TotalEvent::callsite).into_iter().chain(others) {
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
