//! Reads the arguments of a HIP call inside roctracer's callback.

use std::borrow::Cow;
use std::ffi::c_char;
use std::hash::Hasher;

use rustc_hash::FxHasher;

use super::calls::{Call, CopyKind, Effect, Size, Stream, Work};
use super::ffi::{bytes_of, check_layout, slice_of};
use super::hip::HipCalls;
use super::hip_graphs::{Graph, GraphNodes};
use super::watched::WatchedCall;

/// The start of `hip_api_data_t`.
#[repr(C)]
pub(super) struct CallData {
    pub(super) correlation_id: u64,
    pub(super) phase: u32,
    arguments: [u64; 0],
}
check_layout!(CallData, 16, correlation_id: 0, phase: 8, arguments: 16);

/// A call that is about to run on this thread, or is returning.
pub(crate) struct Arguments<'a> {
    call: &'a Call,
    data: *const CallData,
}

/// What a call has made.
pub(crate) enum Made<'a> {
    Graph {
        executable: usize,
        nodes: Option<GraphNodes>,
    },
    /// `elf` is empty if the code is in another form, such as a bundle for several GPUs.
    Module {
        module: usize,
        elf: Cow<'a, [u8]>,
    },
    Function {
        function: usize,
        module: usize,
        symbol: &'a [u8],
    },
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// `data` must be what roctracer gave for `call`, and live for `'a`.
    pub(super) unsafe fn new(call: &'a Call, data: *const CallData) -> Self {
        Self { call, data }
    }

    pub(crate) fn effect(&self) -> Effect {
        self.call.effect
    }

    /// The same call, if it is of a function that both tracers watch.
    #[inline]
    pub(crate) fn watched(&self) -> Option<WatchedCall<'a>> {
        // SAFETY: the function was found by this call's name, and the arguments follow the data.
        Some(unsafe { WatchedCall::of_roctracer(self.call.watched?, self.data.add(1).cast()) })
    }

    #[inline]
    pub(crate) fn stream(&self) -> Option<usize> {
        const IN_CONFIGURATION: usize = 32;
        match self.call.stream {
            Stream::Unknown => None,
            Stream::Always(stream) => Some(stream),
            // SAFETY: the call has a stream there.
            Stream::At(at) => Some(unsafe { self.read(at) }),
            // SAFETY: the argument is null, or points to a `hipLaunchConfig_t` or a
            // `HIP_LAUNCH_CONFIG`, which have the stream at the same offset.
            Stream::InConfiguration => unsafe {
                let configuration = self.read::<*const usize>(0);
                (!configuration.is_null()).then(|| configuration.byte_add(IN_CONFIGURATION).read())
            },
        }
    }

    /// The function, executable graph or module that the call is about.
    #[inline]
    pub(crate) fn handle(&self) -> Option<usize> {
        // SAFETY: the call has a pointer there.
        self.call.handle_at.map(|at| unsafe { self.read(at) })
    }

    /// The function and the stream, for the forms of a kernel's launch that have them as arguments.
    #[inline(always)]
    pub(crate) fn kernel_and_stream(&self) -> Option<(usize, usize)> {
        // SAFETY: these calls start with the function, and have a stream there.
        self.kernels_stream_at().map(|at| unsafe { (self.read(0), self.read(at)) })
    }

    /// A hash of what HIP checks in such a launch: function, sizes, LDS bytes and stream.
    #[inline(always)]
    pub(crate) fn launch_hash(&self) -> Option<u64> {
        let at = self.kernels_stream_at()?;
        let mut hasher = FxHasher::default();
        // SAFETY: these calls start with a pointer and six 32-bit sizes, and have the LDS bytes,
        // in 32 bits or more, before the stream.
        unsafe {
            self.read::<[u64; 4]>(0).into_iter().for_each(|word| hasher.write_u64(word));
            hasher.write_u32(self.read(at - 8));
            hasher.write_usize(self.read(at));
        }
        Some(hasher.finish())
    }

    #[inline(always)]
    fn kernels_stream_at(&self) -> Option<u8> {
        match (self.call.effect, self.call.stream) {
            (Effect::Launch(Work::Kernel), Stream::At(at)) => Some(at),
            _ => None,
        }
    }

    /// Bytes for a copy, elements for a fill.
    #[inline]
    pub(crate) fn size(&self) -> Option<u64> {
        // SAFETY: it is called only with the offsets of the call's `size_t` arguments.
        let size = |at| unsafe { self.read::<usize>(at) } as u64;
        match self.call.size {
            Size::Unknown => None,
            Size::At(at) => Some(size(at)),
            Size::WidthAndHeightAt(at) => size(at).checked_mul(size(at + 8)),
        }
    }

    /// The `hipMemcpyKind` that the caller states.
    pub(crate) fn copy_kind(&self) -> Option<u32> {
        match self.call.copy_kind {
            CopyKind::Unknown => None,
            // SAFETY: the call has a `hipMemcpyKind` there.
            CopyKind::At(at) => Some(unsafe { self.read(at) }),
            CopyKind::Always(kind) => Some(kind),
        }
    }

    /// `None` if the call makes nothing, or has failed.
    ///
    /// # Safety
    /// The call must be returning.
    pub(super) unsafe fn made(&self, hip: &HipCalls) -> Option<Made<'a>> {
        // SAFETY: each of these calls has the arguments that are read for it, and its success shows
        // that they are valid. All but an update put their result where the first one points.
        unsafe {
            let result = || self.read::<*const usize>(0).as_ref().copied();
            let nodes_of = |at| Graph::new(hip.graphs.as_ref(), self.read(at)).contents();
            let text = |at| bytes_of(self.read::<*const c_char>(at));
            Some(match self.call.effect {
                Effect::InstantiateGraph if !hip.has_failed() => {
                    Made::Graph { executable: result()?, nodes: nodes_of(16) }
                }
                Effect::UpdateGraph if !hip.has_failed() => {
                    Made::Graph { executable: self.handle()?, nodes: nodes_of(8) }
                }
                Effect::LoadModuleImage if !hip.has_failed() => {
                    Made::Module { module: result()?, elf: elf_at(self.read(16)).into() }
                }
                Effect::LoadModuleFile if !hip.has_failed() => {
                    let elf = str::from_utf8(text(16)?).ok().and_then(|it| std::fs::read(it).ok());
                    Made::Module { module: result()?, elf: elf.unwrap_or_default().into() }
                }
                Effect::GetFunction if !hip.has_failed() => Made::Function {
                    function: result()?,
                    module: self.handle()?,
                    symbol: text(24)?,
                },
                _ => return None,
            })
        }
    }

    /// # Safety
    /// The call must have a `T` at that offset.
    unsafe fn read<T>(&self, at: u8) -> T {
        // SAFETY: the arguments follow the start of the data, and the caller vouches for this one.
        unsafe { self.data.add(1).byte_add(at.into()).cast::<T>().read() }
    }
}

/// The ELF file at `image`, up to the end of its section headers, which linkers put last.
///
/// # Safety
/// `image` must be null, or point to a code object that HIP has accepted and that lives for `'a`.
unsafe fn elf_at<'a>(image: *const u8) -> &'a [u8] {
    // SAFETY: every form of code object starts with four bytes that name it, and HIP has read an
    // ELF file's header and section headers.
    unsafe {
        if slice_of(image, 4) != b"\x7fELF" {
            return &[];
        }
        let headers_at = image.add(40).cast::<u64>().read_unaligned() as usize;
        let [size, count] = image.add(58).cast::<[u16; 2]>().read_unaligned().map(usize::from);
        slice_of(image, headers_at + size * count)
    }
}
