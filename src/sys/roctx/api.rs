//! The functions of either roctx library: rocprofiler-sdk's, or the older `libroctx64`.

use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};

use crate::base::Error;
use crate::sys::find::Wanted;
use crate::sys::{Library, Visibility};

pub(crate) const SDK: Wanted = Wanted {
    stem: "librocprofiler-sdk-roctx.so",
    versions: &["1", "0"],
    visibility: Visibility::Local,
};

pub(crate) const LEGACY: Wanted =
    Wanted { stem: "libroctx64.so", versions: &["4", "1"], visibility: Visibility::Local };

/// Text that ends in NUL. Unlike a `CStr`, it is made without searching the text.
#[derive(Clone, Copy)]
pub(crate) struct Terminated<'a>(&'a str);

impl<'a> Terminated<'a> {
    pub(crate) const EMPTY: Self = Self("\0");

    /// Empty unless `text` ends in NUL.
    #[inline]
    pub(crate) fn new(text: &'a str) -> Self {
        if text.as_bytes().last() == Some(&0) { Self(text) } else { Self::EMPTY }
    }

    /// Adds the NUL to `text`.
    #[inline]
    pub(crate) fn end(text: &'a mut String) -> Self {
        text.push('\0');
        Self(text)
    }

    #[inline]
    pub(crate) fn with_nul(self) -> &'a str {
        self.0
    }

    #[inline]
    pub(crate) fn as_str(self) -> &'a str {
        self.0.strip_suffix('\0').unwrap_or_default()
    }

    #[inline]
    fn as_ptr(self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// Every function copies its text before it returns, and may be called on any thread.
pub(crate) struct Api {
    path: PathBuf,
    mark: unsafe extern "C" fn(*const c_char),
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: extern "C" fn() -> c_int,
    start: unsafe extern "C" fn(*const c_char) -> u64,
    stop: extern "C" fn(u64),
    pause: Option<extern "C" fn(u64) -> c_int>,
    resume: Option<extern "C" fn(u64) -> c_int>,
    thread_id: Option<unsafe extern "C" fn(*mut u64) -> c_int>,
    name_os_thread: Option<unsafe extern "C" fn(*const c_char) -> c_int>,
    name_hsa_agent: Option<unsafe extern "C" fn(*const c_char, *const u64) -> c_int>,
    name_hip_device: Option<unsafe extern "C" fn(*const c_char, c_int) -> c_int>,
    name_hip_stream: Option<unsafe extern "C" fn(*const c_char, *const c_void) -> c_int>,
    /// From the C library that it links.
    at_thread_exit: Option<unsafe extern "C" fn(extern "C" fn(usize), usize, *const ()) -> c_int>,
}

/// In place of a thread id: the whole process.
const ALL_THREADS: u64 = 0;

impl Api {
    pub(crate) fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the fields have the types that `roctx.h` and glibc declare.
        unsafe {
            Ok(Self {
                mark: library.required(c"roctxMarkA")?,
                push: library.required(c"roctxRangePushA")?,
                pop: library.required(c"roctxRangePop")?,
                start: library.required(c"roctxRangeStartA")?,
                stop: library.required(c"roctxRangeStop")?,
                pause: library.symbol(c"roctxProfilerPause"),
                resume: library.symbol(c"roctxProfilerResume"),
                thread_id: library.symbol(c"roctxGetThreadId"),
                name_os_thread: library.symbol(c"roctxNameOsThread"),
                name_hsa_agent: library.symbol(c"roctxNameHsaAgent"),
                name_hip_device: library.symbol(c"roctxNameHipDevice"),
                name_hip_stream: library.symbol(c"roctxNameHipStream"),
                at_thread_exit: library.symbol(c"__cxa_thread_atexit_impl"),
                path: library.path().to_owned(),
            })
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Only rocprofiler-sdk's library can pause.
    pub(crate) fn is_sdk(&self) -> bool {
        self.pause.is_some() && self.resume.is_some()
    }

    /// Runs `handler` as this thread ends, before the thread-locals that it has now are destroyed.
    #[cold]
    pub(crate) fn at_thread_exit(&self, handler: extern "C" fn(usize)) {
        // SAFETY: the last argument is an address in the code that must stay loaded until then.
        self.at_thread_exit.map(|register| unsafe { register(handler, 0, handler as *const ()) });
    }

    #[inline]
    pub(crate) fn mark(&self, label: Terminated<'_>) {
        // SAFETY: `label` is terminated and outlives the call.
        unsafe { (self.mark)(label.as_ptr()) }
    }

    #[inline]
    pub(crate) fn push(&self, label: Terminated<'_>) {
        // SAFETY: `label` is terminated and outlives the call.
        unsafe { (self.push)(label.as_ptr()) };
    }

    #[inline]
    pub(crate) fn pop(&self) {
        (self.pop)();
    }

    pub(crate) fn start(&self, label: Terminated<'_>) -> u64 {
        // SAFETY: `label` is terminated and outlives the call.
        unsafe { (self.start)(label.as_ptr()) }
    }

    pub(crate) fn stop(&self, id: u64) {
        (self.stop)(id);
    }

    pub(crate) fn pause(&self) -> Result<(), Error> {
        self.call("roctxProfilerPause", self.pause, |f| f(ALL_THREADS))
    }

    pub(crate) fn resume(&self) -> Result<(), Error> {
        self.call("roctxProfilerResume", self.resume, |f| f(ALL_THREADS))
    }

    pub(crate) fn thread_id(&self) -> Result<u64, Error> {
        let mut id = 0;
        // SAFETY: the function stores one `uint64_t`.
        self.call("roctxGetThreadId", self.thread_id, |f| unsafe { f(&raw mut id) })?;
        Ok(id)
    }

    pub(crate) fn name_os_thread(&self, name: Terminated<'_>) -> Result<(), Error> {
        // SAFETY: `name` is terminated and outlives the call.
        self.call("roctxNameOsThread", self.name_os_thread, |f| unsafe { f(name.as_ptr()) })
    }

    pub(crate) fn name_hsa_agent(&self, name: Terminated<'_>, agent: u64) -> Result<(), Error> {
        // SAFETY: both outlive the call, and `hsa_agent_t` is a struct of one `uint64_t`.
        let call =
            |f: unsafe extern "C" fn(_, _) -> _| unsafe { f(name.as_ptr(), &raw const agent) };
        self.call("roctxNameHsaAgent", self.name_hsa_agent, call)
    }

    pub(crate) fn name_hip_device(&self, name: Terminated<'_>, device: c_int) -> Result<(), Error> {
        // SAFETY: `name` is terminated and outlives the call.
        self.call("roctxNameHipDevice", self.name_hip_device, |f| unsafe {
            f(name.as_ptr(), device)
        })
    }

    pub(crate) fn name_hip_stream(
        &self,
        name: Terminated<'_>,
        stream: *const c_void,
    ) -> Result<(), Error> {
        // SAFETY: `name` is terminated. The stream's type is opaque, so its address is only a key.
        self.call("roctxNameHipStream", self.name_hip_stream, |f| unsafe {
            f(name.as_ptr(), stream)
        })
    }

    fn call<F>(
        &self,
        name: &str,
        function: Option<F>,
        call: impl FnOnce(F) -> c_int,
    ) -> Result<(), Error> {
        match function.map(call) {
            Some(0) => Ok(()),
            Some(status) => Err(Error::failed(format!("{name} returned {status}"))),
            None => Err(Error::unsupported(format!(
                "{} has no {name}, which needs librocprofiler-sdk-roctx and rocprofv3",
                self.path.display()
            ))),
        }
    }
}
