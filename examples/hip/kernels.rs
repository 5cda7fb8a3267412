//! Compiles, loads and launches kernels.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use super::library::{Handle, Hip, Library, call};
use super::streams::Stream;

#[derive(Clone, Copy, Debug)]
pub struct Module(pub Handle);

#[derive(Clone, Copy, Debug)]
pub struct Kernel(pub Handle);

impl Hip {
    /// Compiles kernels for the current device.
    pub fn compile(&self, source: &str) -> Vec<u8> {
        let rtc = Library::open("libhiprtc.so");
        let source = CString::new(source).unwrap();
        let (mut program, mut size): (Handle, usize) = (0, 0);
        call!(rtc, hiprtcCreateProgram(
            &mut program => *mut Handle,
            source.as_ptr() => *const c_char,
            c"kernels.hip".as_ptr() => *const c_char,
            0 => c_int,
            null() => *const c_void,
            null() => *const c_void,
        ));
        call!(rtc, hiprtcCompileProgram(program => Handle, 0 => c_int, null() => *const c_void));
        call!(rtc, hiprtcGetCodeSize(program => Handle, &mut size => *mut usize));
        let mut code = vec![0; size];
        call!(rtc, hiprtcGetCode(program => Handle, code.as_mut_ptr() => *mut u8));
        call!(rtc, hiprtcDestroyProgram(&mut program => *mut Handle));
        code
    }

    /// Loads compiled kernels on the current device.
    pub fn load(&self, code: Vec<u8>) -> Module {
        let (mut module, code) = (0, code.leak().as_ptr());
        call!(self, hipModuleLoadData(&mut module => *mut Handle, code => *const u8));
        Module(module)
    }

    pub fn kernel(&self, module: Module, symbol: &str) -> Kernel {
        // With --hip-trace, rocprofv3 reads the name only as the process ends.
        let (mut kernel, symbol) = (0, Box::leak(CString::new(symbol).unwrap().into_boxed_c_str()));
        call!(self, hipModuleGetFunction(
            &mut kernel => *mut Handle,
            module.0 => Handle,
            symbol.as_ptr() => *const c_char,
        ));
        Kernel(kernel)
    }

    /// Launches a kernel without parameters, on `groups` workgroups of 100 work-items.
    pub fn launch(&self, kernel: Kernel, groups: u32, stream: Stream) {
        assert_eq!(self.try_launch(kernel, [groups, 1, 1], [100, 1, 1], 0, stream), 0);
    }

    pub fn try_launch(
        &self,
        kernel: Kernel,
        [x, y, z]: [u32; 3],
        [width, height, depth]: [u32; 3],
        lds_bytes: u32,
        stream: Stream,
    ) -> c_int {
        let none = null_mut();
        // SAFETY: the kernel takes no parameters, and HIP checks the rest.
        unsafe {
            (self.launch)(kernel.0, x, y, z, width, height, depth, lds_bytes, stream.0, none, none)
        }
    }
}
