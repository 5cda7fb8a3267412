//! Joins launches to rocprofv3's kernel trace, which has their spans under `--kernel-rename`.

use std::collections::BTreeMap;

use crate::base::Error;
use crate::thread_trace::{Kernel, sheet};

const SMALLEST_WAVE: u64 = 32;

#[derive(PartialEq)]
pub(in crate::thread_trace) struct Dispatch {
    name: String,
    most_waves: Option<u64>,
}

/// The rows of a kernel trace whose dispatch `is_wanted`.
pub(in crate::thread_trace) fn parse(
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
    sheet::read(bytes, columns, 2, |[id, name, sizes @ ..]| {
        let id = id.number()?;
        if !is_wanted(id) {
            return Ok(());
        }
        let most_waves = most_waves(sizes.map(|size| size.number().ok()));
        let dispatch = Dispatch { name: name.text.to_owned(), most_waves };
        if dispatches.get(&id).is_some_and(|first| *first != dispatch) {
            return Err(Error::invalid(format!("a second, different row for dispatch {id}")));
        }
        dispatches.insert(id, dispatch);
        Ok(())
    })?;
    Ok(dispatches)
}

/// From the grid's and the workgroup's three sizes, which count work items.
fn most_waves(sizes: [Option<u64>; 6]) -> Option<u64> {
    let (mut groups, mut group_items) = (1u64, 1u64);
    for axis in 0..3 {
        let (grid, group) = (sizes[axis]?, sizes[axis + 3].filter(|&size| size > 0)?);
        groups = groups.checked_mul(grid.div_ceil(group))?;
        group_items = group_items.checked_mul(group)?;
    }
    groups.checked_mul(group_items.div_ceil(SMALLEST_WAVE))
}

impl Dispatch {
    /// Gives the launch's kernel its span, or says why the row cannot be trusted to be its own.
    pub(super) fn name_span(&self, kernels: &mut [Kernel]) -> Result<(), &'static str> {
        // Other processes' waves are traced too, but have no code object of this one.
        let rank = |kernel: &Kernel| kernel.entry.map(|entry| entry.code_object != 0);
        let best = kernels.iter().map(rank).max().flatten();
        let mut own = kernels.iter_mut().filter(|kernel| rank(kernel) == best);
        let Some(kernel) = own.next() else { return Ok(()) };
        if own.next().is_some() {
            return Err("its traces hold several kernels");
        }
        if self.most_waves.is_some_and(|most| kernel.waves > most) {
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
    let listed = listed.strip_suffix(".kd").unwrap_or(listed);
    let demangled = crate::base::text::demangle(listed);
    let listed = demangled.as_deref().unwrap_or(listed);
    listed == own || function(listed).is_some_and(|name| Some(name) == function(own))
}
