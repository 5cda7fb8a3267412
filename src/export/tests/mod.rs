//! The outputs, made from literal records.

mod forms;
#[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable"), feature = "json"))]
mod timeline;

use crate::record::{OperationKind, RawOp};
use crate::report::builder::tests::*;
use crate::report::{Report, Stats};
