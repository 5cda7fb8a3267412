//! Lists the kernels of a loaded executable.

use std::ffi::c_void;

use super::agent::Agent;
use super::api::{Handle, Status, collect};
use super::consts::*;
use crate::base::Error;

/// A kernel of a loaded executable, with what its dispatch packet needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The demangled name, such as `scale(float*)`.
    pub name: String,
    /// The symbol, such as `_Z5scalePf.kd`.
    pub symbol: String,
    /// The packet's `kernel_object`.
    pub object: u64,
    /// The size of its arguments (the kernarg segment).
    pub argument_bytes: u32,
    /// Static LDS per workgroup (the group segment).
    pub lds_bytes: u32,
    /// Scratch per work-item (the private segment).
    pub scratch_bytes: u32,
}

impl Agent {
    /// # Safety
    /// `executable` must be the handle of a live executable.
    pub(crate) unsafe fn kernels(self, executable: Handle) -> Result<Vec<Kernel>, Error> {
        unsafe extern "C" fn add(
            _: Handle,
            _: Handle,
            symbol: Handle,
            list: *mut c_void,
        ) -> Status {
            // SAFETY: `list` is the vector below.
            unsafe { collect(symbol, list) }
        }
        let (api, get) = (self.api, self.api.hsa_executable_symbol_get_info);
        let mut symbols: Vec<Handle> = Vec::new();
        // SAFETY: the caller vouches for the executable, and `add` gets the vector that it expects.
        api.checked(api.hsa_executable_iterate_agent_symbols, |iterate| unsafe {
            iterate(executable, self.handle, add, (&raw mut symbols).cast())
        })?;

        let mut kernels = Vec::new();
        for symbol in symbols {
            // SAFETY: the runtime listed this symbol.
            unsafe {
                if api.info(get, symbol, SYMBOL_KIND)? != SYMBOL_IS_KERNEL {
                    continue;
                }
                let full = api.long_name(get, symbol, (SYMBOL_NAME_LENGTH, SYMBOL_NAME))?;
                kernels.push(Kernel {
                    name: crate::base::text::kernel_name(&full),
                    symbol: full,
                    object: api.info(get, symbol, KERNEL_OBJECT)?,
                    argument_bytes: api.info(get, symbol, KERNEL_ARGUMENT_BYTES)?,
                    lds_bytes: api.info(get, symbol, KERNEL_LDS_BYTES)?,
                    scratch_bytes: api.info(get, symbol, KERNEL_SCRATCH_BYTES)?,
                });
            }
        }
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(kernels)
    }
}
