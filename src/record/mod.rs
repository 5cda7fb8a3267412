//! The records that every source of GPU work gives, and that every output is made from.
//!
//! Plain data, with no clock, thread or I/O. It uses only `base`.

mod consumer;
mod name;
mod op;
mod path;

pub(crate) use consumer::{Consumer, Gap, GpuOp, Origin, Record, SpanEntry};
pub(crate) use name::{Name, Names};
pub use op::OperationKind;
pub(crate) use op::{DeviceId, DeviceInfo, Direction, Kinds, RawOp, Shape};
pub(crate) use path::{MAX_DEPTH, SpanPath, Thread};
