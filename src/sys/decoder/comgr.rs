//! The disassembler of comgr, AMD's code object manager library.

use std::ffi::{CString, c_char, c_void};

use super::callbacks::owned_text;
use crate::base::Error;
use crate::base::sync::ForkSafeMutex;
use crate::sys::find::{self, Wanted};
use crate::sys::{Library, Visibility};

const COMGR: Wanted =
    Wanted { stem: "libamd_comgr.so", versions: &["3", "2"], visibility: Visibility::Local };

/// Locked during every call: some versions start LLVM without a lock, and a disassembler has state.
static API: ForkSafeMutex<Option<Api>> = ForkSafeMutex::new(None);

/// In C, a struct of this one number.
type Handle = u64;
type Read = unsafe extern "C" fn(u64, *mut u8, u64, *mut c_void) -> u64;
type Print = unsafe extern "C" fn(*const c_char, *mut c_void);
type Annotate = extern "C" fn(u64, *mut c_void);

#[derive(Clone, Copy, Debug)]
struct Api {
    create: unsafe extern "C" fn(*const c_char, Read, Print, Annotate, *mut Handle) -> u32,
    disassemble: unsafe extern "C" fn(Handle, u64, *mut c_void, *mut u64) -> u32,
    destroy: unsafe extern "C" fn(Handle) -> u32,
}

impl Api {
    fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the types are those of amd_comgr.h.
        unsafe {
            Ok(Self {
                create: library.required(c"amd_comgr_create_disassembly_info")?,
                disassemble: library.required(c"amd_comgr_disassemble_instruction")?,
                destroy: library.required(c"amd_comgr_destroy_disassembly_info")?,
            })
        }
    }
}

#[derive(Debug)]
pub(crate) struct Disassembler {
    api: Api,
    handle: Handle,
}

struct Request<'a> {
    code: &'a [u8],
    text: String,
}

impl Disassembler {
    /// `target` is a GPU's name, such as `gfx1100`.
    pub(crate) fn new(target: &str) -> Result<Self, Error> {
        let mut loaded = API.lock();
        let api =
            loaded.map_or_else(|| find::anywhere(&[COMGR], Api::bind), Ok).map_err(|error| {
                Error::unavailable(format!(
                    "{error}. Disassembly needs ROCm's comgr: set ROCM_PATH"
                ))
            })?;
        *loaded = Some(api);
        let unknown = || {
            Error::unsupported(format!(
                "the installed comgr cannot disassemble {target}; that of a newer ROCm may"
            ))
        };
        let name = CString::new(format!("amdgcn-amd-amdhsa--{target}")).map_err(|_| unknown())?;
        let mut handle = 0;
        // SAFETY: the name is terminated, and the callbacks have the types that comgr calls.
        match unsafe { (api.create)(name.as_ptr(), read, print, annotate, &mut handle) } {
            0 => Ok(Self { api, handle }),
            _ => Err(unknown()),
        }
    }

    /// The text and size of the instruction at the start of `code`.
    pub(crate) fn decode(&self, code: &[u8]) -> Option<(String, u32)> {
        if crashes_llvm(code) {
            return None;
        }
        let mut request = Request { code, text: String::new() };
        let mut size = 0;
        let _lock = API.lock();
        // SAFETY: the handle is live, and the callbacks expect a `Request`, during the call only.
        let status =
            unsafe { (self.api.disassemble)(self.handle, 0, (&raw mut request).cast(), &mut size) };
        (status == 0).then_some((request.text, u32::try_from(size).ok()?))
    }
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        let _lock = API.lock();
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.api.destroy)(self.handle) };
    }
}

/// LLVM accepts an SDWA (sub-dword addressing) instruction whose selector has a reserved value, and
/// then crashes as it prints it.
fn crashes_llvm(code: &[u8]) -> bool {
    const SDWA: u64 = 0xf9;
    const COMPARISON: u64 = 0x3e;
    let Some(word) = code.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) else {
        return false;
    };
    let bits = |first: u32, count: u32| word >> first & ((1 << count) - 1);
    let is_sdwa = bits(31, 1) == 0 && bits(0, 9) == SDWA;
    let bad_source = bits(48, 3) == 7 || bits(56, 3) == 7;
    let bad_result = bits(25, 6) != COMPARISON && (bits(40, 3) == 7 || bits(43, 2) == 3);
    is_sdwa && (bad_source || bad_result)
}

unsafe extern "C" fn read(from: u64, to: *mut u8, room: u64, request: *mut c_void) -> u64 {
    // SAFETY: `request` is the `Request` of this call, and `to` has `room` bytes.
    unsafe {
        let code = (*request.cast::<Request<'_>>()).code;
        let rest = code.get(from as usize..).unwrap_or_default();
        let count = rest.len().min(room as usize);
        to.copy_from_nonoverlapping(rest.as_ptr(), count);
        count as u64
    }
}

unsafe extern "C" fn print(text: *const c_char, request: *mut c_void) {
    // SAFETY: `request` is the `Request` of this call, and the text is terminated.
    unsafe { (*request.cast::<Request<'_>>()).text = owned_text(text).trim().to_owned() };
}

extern "C" fn annotate(_: u64, _: *mut c_void) {}
