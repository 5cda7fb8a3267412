//! Which of HIP's calls queue GPU work, and where roctracer shows their arguments.
//!
//! Calls go by name, as their numbers vary. The offsets are into the `args` of `hip_api_data_t`,
//! and are the same from HIP 5.7 to 7.2.

use super::check_layout;

/// What a call means for tracing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Kernel,
    Kernels,
    Copy,
    Fill,
    /// One or more copies or fills.
    Transfers,
    Graph,
    /// Any call at all, where none is known by name.
    Unknown,
    BeginCapture,
    EndCapture,
    DestroyStream,
    ResetDevice,
}

/// The start of `hip_api_data_t`.
#[repr(C)]
pub(super) struct CallData {
    pub(super) correlation_id: u64,
    pub(super) phase: u32,
    arguments: [u64; 0],
}
check_layout!(CallData, 16, correlation_id: 0, phase: 8, arguments: 16);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) effect: Effect,
    stream_at: Option<u8>,
    size: Size,
    route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Unknown,
    At(u8),
    WidthAndHeightAt(u8),
}

/// Where a call's `hipMemcpyKind` comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Unknown,
    At(u8),
    Always(u32),
}

pub(crate) const HOST_TO_HOST: u32 = 0;
pub(crate) const HOST_TO_DEVICE: u32 = 1;
pub(crate) const DEVICE_TO_HOST: u32 = 2;
pub(crate) const DEVICE_TO_DEVICE: u32 = 3;
pub(crate) const DEVICE_TO_DEVICE_BY_ENGINE: u32 = 1024;

impl Call {
    pub(super) const UNKNOWN: Self = Self::plain(Effect::Unknown);

    const fn plain(effect: Effect) -> Self {
        Self { effect, stream_at: None, size: Size::Unknown, route: Route::Unknown }
    }

    /// `None` for a call that does not matter. Whole families match, to take in later additions.
    pub(super) fn named(name: &str) -> Option<Self> {
        let on_stream = |effect, at| Self { stream_at: Some(at), ..Self::plain(effect) };
        let moving = |effect, size, route, stream_at: u8| {
            let has_stream = name.ends_with("Async") || name.ends_with("WithStream");
            Self { effect, size, route, stream_at: has_stream.then_some(stream_at) }
        };
        let copy = |size, route, stream_at| moving(Effect::Copy, size, route, stream_at);
        let stem = name.strip_prefix("hip")?;
        let stem = stem.strip_suffix("Async").unwrap_or(stem);
        Some(match stem {
            "ModuleLaunchKernel"
            | "ModuleLaunchCooperativeKernel"
            | "ExtModuleLaunchKernel"
            | "HccModuleLaunchKernel" => on_stream(Effect::Kernel, 40),
            "LaunchKernel" | "LaunchCooperativeKernel" | "ExtLaunchKernel" => {
                on_stream(Effect::Kernel, 56)
            }
            "GraphLaunch" => on_stream(Effect::Graph, 8),
            "Memcpy" | "MemcpyWithStream" => copy(Size::At(16), Route::At(24), 32),
            "MemcpyHtoD" => copy(Size::At(16), Route::Always(HOST_TO_DEVICE), 24),
            "MemcpyDtoH" => copy(Size::At(16), Route::Always(DEVICE_TO_HOST), 24),
            "MemcpyDtoD" => copy(Size::At(16), Route::Always(DEVICE_TO_DEVICE), 24),
            "MemcpyPeer" => copy(Size::At(32), Route::Always(DEVICE_TO_DEVICE), 40),
            "Memcpy2D" => copy(Size::WidthAndHeightAt(32), Route::At(48), 56),
            "Memset" | "MemsetD8" | "MemsetD16" | "MemsetD32" => {
                moving(Effect::Fill, Size::At(16), Route::Unknown, 24)
            }
            "StreamBeginCapture" | "StreamBeginCaptureToGraph" => {
                on_stream(Effect::BeginCapture, 0)
            }
            "StreamEndCapture" => on_stream(Effect::EndCapture, 0),
            "StreamDestroy" => on_stream(Effect::DestroyStream, 0),
            "DeviceReset" => Self::plain(Effect::ResetDevice),
            _ if stem.contains("Launch") && !stem.contains("HostFunc") => {
                let is_many = stem.contains("MultiDevice");
                Self::plain(if is_many { Effect::Kernels } else { Effect::Kernel })
            }
            _ if ["Memcpy", "Memset", "DrvMemcpy"].iter().any(|start| stem.starts_with(start)) => {
                Self::plain(Effect::Transfers)
            }
            _ => return None,
        })
    }
}

/// A call that is about to run on this thread.
pub(crate) struct Entered<'a> {
    call: &'a Call,
    data: *const CallData,
}

impl<'a> Entered<'a> {
    /// # Safety
    /// `data` must be what roctracer gave for `call`, and live for `'a`.
    pub(super) unsafe fn new(call: &'a Call, data: *const CallData) -> Self {
        Self { call, data }
    }

    pub(crate) fn effect(&self) -> Effect {
        self.call.effect
    }

    pub(crate) fn stream(&self) -> Option<usize> {
        // SAFETY: the call has a stream there.
        self.call.stream_at.map(|at| unsafe { self.argument(at) })
    }

    /// Bytes for a copy, elements for a fill.
    pub(crate) fn size(&self) -> Option<u64> {
        // SAFETY: it is called only with the offsets of the call's `size_t` arguments.
        let size = |at| unsafe { self.argument::<usize>(at) } as u64;
        match self.call.size {
            Size::Unknown => None,
            Size::At(at) => Some(size(at)),
            Size::WidthAndHeightAt(at) => size(at).checked_mul(size(at + 8)),
        }
    }

    /// The `hipMemcpyKind` that the caller states.
    pub(crate) fn route(&self) -> Option<u32> {
        match self.call.route {
            Route::Unknown => None,
            // SAFETY: the call has a `hipMemcpyKind` there.
            Route::At(at) => Some(unsafe { self.argument(at) }),
            Route::Always(route) => Some(route),
        }
    }

    /// # Safety
    /// The call must have a `T` at that offset.
    unsafe fn argument<T>(&self, at: u8) -> T {
        // SAFETY: the arguments follow the start of the data, and the caller vouches for this one.
        unsafe { self.data.add(1).byte_add(at.into()).cast::<T>().read() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_known_by_family() {
        let cases = [
            ("hipLaunchByPtr", Some(Effect::Kernel)),
            ("hipDrvLaunchKernelEx", Some(Effect::Kernel)),
            ("hipLaunchKernelExC", Some(Effect::Kernel)),
            ("hipExtLaunchMultiKernelMultiDevice", Some(Effect::Kernels)),
            ("hipMemcpyBatchAsync", Some(Effect::Transfers)),
            ("hipDrvMemcpy2DUnaligned", Some(Effect::Transfers)),
            ("hipMemsetD2D16Async", Some(Effect::Transfers)),
            ("hipMemcpyToSymbol", Some(Effect::Transfers)),
            ("hipLaunchHostFunc", None),
            ("hipGraphAddMemcpyNode", None),
            ("hipDrvGraphMemcpyNodeSetParams", None),
            ("hipMemPoolCreate", None),
            ("unknown", None),
        ];
        for (name, effect) in cases {
            assert_eq!(Call::named(name).map(|call| call.effect), effect, "{name}");
        }
    }

    #[test]
    fn only_calls_with_a_stream_have_one_read() {
        let stream_at = |name| Call::named(name).unwrap().stream_at;
        assert_eq!(stream_at("hipMemcpy"), None);
        assert_eq!(stream_at("hipMemcpyAsync"), Some(32));
        assert_eq!(stream_at("hipMemcpyWithStream"), Some(32));
        assert_eq!(stream_at("hipMemsetD8"), None);
    }
}
