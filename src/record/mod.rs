//! The records that every source of GPU work gives, and that every output is made from.
//!
//! Plain data, with no clock, thread or I/O. It uses only `base`.

mod consumer;
mod host;
mod name;
mod occurrence;
mod op;
mod path;
mod sums;

pub(crate) use consumer::{Consumer, Counter, Coverage, Gap, GpuOp, Origin, Record, SpanEntry};
pub(crate) use host::{Allocation, CallKind, HostCall, Place, Position, RawCall};
pub(crate) use name::{Name, Names, Registers};
pub(crate) use occurrence::{Field, GroupWork, NamedWork, Occurrence, OccurrenceWork};
pub use op::OperationKind;
pub(crate) use op::{DeviceId, DeviceInfo, Direction, Kinds, RawOp, Shape};
pub(crate) use path::{MAX_DEPTH, SpanPath, Thread};
pub(crate) use sums::WorkSums;
