//! Joins launches to rocprofv3's kernel trace, which has their spans under `--kernel-rename`.

use std::collections::BTreeMap;

use crate::base::text::{decode, kernel_name};
use crate::base::{Error, csv};
use crate::thread_trace::summary::Kernel;

const MIN_WAVE_SIZE: u64 = 32;

/// A row of the kernel trace.
#[derive(PartialEq)]
pub(crate) struct Dispatch {
    name: String,
    max_waves: Option<u64>,
}

/// The rows of a kernel trace whose dispatch `is_wanted`.
pub(crate) fn parse(
    bytes: &[u8],
    is_wanted: impl Fn(u64) -> bool,
) -> Result<BTreeMap<u64, Dispatch>, Error> {
    let columns = [
        "Dispatch_Id",
        "Kernel_Name",
        "Grid_Size_X",
        "Grid_Size_Y",
        "Grid_Size_Z",
        "Workgroup_Size_X",
        "Workgroup_Size_Y",
        "Workgroup_Size_Z",
    ];
    let mut dispatches = BTreeMap::new();
    csv::read(&decode(bytes), columns, 2, |[id, name, sizes @ ..]| {
        let id = id.number()?;
        if !is_wanted(id) {
            return Ok(());
        }
        let max_waves = max_waves(sizes.map(|size| size.number().ok()));
        let dispatch = Dispatch { name: name.text.to_owned(), max_waves };
        if dispatches.get(&id).is_some_and(|first| *first != dispatch) {
            return Err(Error::invalid(format!("a second, different row for dispatch {id}")));
        }
        dispatches.insert(id, dispatch);
        Ok(())
    })?;
    Ok(dispatches)
}

/// The most waves that a launch can have, from its grid's and workgroup's sizes in work items.
fn max_waves(sizes: [Option<u64>; 6]) -> Option<u64> {
    let (mut groups, mut group_items) = (1u64, 1u64);
    for axis in 0..3 {
        let (grid, group) = (sizes[axis]?, sizes[axis + 3].filter(|&size| size > 0)?);
        groups = groups.checked_mul(grid.div_ceil(group))?;
        group_items = group_items.checked_mul(group)?;
    }
    groups.checked_mul(group_items.div_ceil(MIN_WAVE_SIZE))
}

impl Dispatch {
    /// Sets the span of the launch's kernel, or says why this row may be another launch's.
    pub(super) fn set_span(&self, kernels: &mut [Kernel]) -> Result<(), &'static str> {
        // Other processes' waves are traced too, with code object 0. Prefer a kernel that has one.
        let rank = |kernel: &Kernel| kernel.entry.map(|entry| entry.code_object != 0);
        let best = kernels.iter().map(rank).max().flatten();
        let mut own = kernels.iter_mut().filter(|kernel| rank(kernel) == best);
        let Some(kernel) = own.next() else { return Ok(()) };
        if own.next().is_some() {
            return Err("its traces hold several kernels");
        }
        if self.max_waves.is_some_and(|max| kernel.waves > max) {
            return Err("its traces hold more waves than that one launch has");
        }
        let is_own_name = kernel.name.as_deref().is_some_and(|own| is_same_kernel(&self.name, own));
        kernel.span = (!is_own_name && !self.name.is_empty()).then(|| self.name.clone());
        Ok(())
    }
}

/// Demanglers spell types differently, so of a signature only the function's name is compared.
fn is_same_kernel(listed: &str, own: &str) -> bool {
    fn function(signature: &str) -> Option<&str> {
        let signature = signature.strip_suffix(')')?;
        let name = signature.rsplit("(anonymous namespace)::").next()?;
        name.split(['<', '(']).next()?.rsplit(' ').next()
    }
    let listed = kernel_name(listed);
    listed == own || function(&listed).is_some_and(|name| Some(name) == function(own))
}
