//! The names of operations that have no symbol, which are the same with every tracer.

use crate::record::{Direction, Name, OperationKind};

pub(super) struct PlainNames {
    pub(super) unnamed_kernel: Name,
    pub(super) fill: Name,
    copy: Name,
    /// In the order of `Direction`.
    directed: [Name; 4],
}

impl Default for PlainNames {
    fn default() -> Self {
        let name = |text: &str| Name::new(text).lasting();
        let routes = ["host to device", "device to host", "device to device", "host to host"];
        Self {
            unnamed_kernel: name("unnamed kernel"),
            fill: name("fill"),
            copy: name("copy"),
            directed: routes.map(|route| name(&format!("copy {route}"))),
        }
    }
}

impl PlainNames {
    /// HIP does fills and some copies with kernels of its own.
    pub(super) fn of_transfer_kernel(&self, symbol: &[u8]) -> Option<(OperationKind, Name)> {
        match symbol.strip_prefix(b"__amd_rocclr_")? {
            job if job.starts_with(b"fill") => Some((OperationKind::Fill, self.fill.clone())),
            job if job.starts_with(b"copy") => Some((OperationKind::Copy, self.copy(None))),
            _ => None,
        }
    }

    pub(super) fn copy(&self, direction: Option<Direction>) -> Name {
        direction.map_or(&self.copy, |it| &self.directed[it as usize]).clone()
    }
}
