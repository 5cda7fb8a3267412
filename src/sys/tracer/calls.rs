//! Which of HIP's calls matter for tracing, and where roctracer shows their arguments.
//!
//! Calls go by name, as their numbers vary. The offsets are into the `args` of `hip_api_data_t`,
//! and are the same from HIP 5.7 to 7.2.

use super::functions::Function;
use super::hip::DEFAULT_STREAM;

/// What a call means for tracing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Launch(Work),
    BeginCapture,
    /// Makes its stream join a capture, if the event is part of one.
    WaitForEvent,
    RecordEvent,
    /// Makes a stream wait for a function that HIP runs on the CPU.
    QueueCallback,
    SynchronizeStream,
    SynchronizeDevice,
    DestroyStream,
    ResetDevice,
    InstantiateGraph,
    /// Gives an executable graph the contents of another graph.
    UpdateGraph,
    /// Any other change to an executable graph.
    ChangeGraph,
    DestroyGraph,
    LoadModuleImage,
    LoadModuleFile,
    GetFunction,
    UnloadModule,
    /// A harmless call that we make ourselves, to see whether roctracer still reports calls.
    Probe,
    /// It matters only as a watched function.
    None,
}

/// What a call puts on the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Work {
    Kernel,
    /// A kernel on each of several devices.
    Kernels,
    Copy,
    Fill,
    /// Any number of copies or fills.
    Transfers,
    Graph,
    /// Stands for every call if roctracer can name none.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) effect: Effect,
    pub(super) watched: Option<&'static Function>,
    pub(super) stream: Stream,
    /// The offset of the function, executable graph or module that the call is about.
    pub(super) handle_at: Option<u8>,
    pub(super) size: Size,
    pub(super) copy_kind: CopyKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stream {
    Unknown,
    Always(usize),
    At(u8),
    /// In the launch configuration that the first argument points to.
    InConfiguration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Size {
    Unknown,
    At(u8),
    WidthAndHeightAt(u8),
}

/// Where a call's `hipMemcpyKind` comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CopyKind {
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
    pub(super) const UNKNOWN: Self = Self::plain(Effect::Launch(Work::Unknown));

    /// The usual launches: of a module's kernel, and of one that is built into the program.
    pub(super) const MODULE_KERNEL: Self = Self::kernel(40);
    pub(super) const RUNTIME_KERNEL: Self = Self::kernel(56);

    const fn kernel(stream_at: u8) -> Self {
        let launch = Self::plain(Effect::Launch(Work::Kernel));
        Self { stream: Stream::At(stream_at), handle_at: Some(0), ..launch }
    }

    /// Whether it is the same as one of those.
    pub(super) fn is_like(&self, kernel: &Self) -> bool {
        (self.effect, self.stream, self.watched.is_none()) == (kernel.effect, kernel.stream, true)
    }

    const fn plain(effect: Effect) -> Self {
        let (size, copy_kind) = (Size::Unknown, CopyKind::Unknown);
        Self { effect, watched: None, stream: Stream::Unknown, handle_at: None, size, copy_kind }
    }

    /// `None` for a call that does not matter.
    pub(super) fn named(name: &str) -> Option<Self> {
        let watched = Function::named(name);
        let call = Self::with_effect(name).or(watched.map(|_| Self::plain(Effect::None)))?;
        Some(Self { watched, ..call })
    }

    /// Whole families match, to take in later additions.
    fn with_effect(whole: &str) -> Option<Self> {
        let on_stream = |effect, at| Self { stream: Stream::At(at), ..Self::plain(effect) };
        let about = |effect, at| Self { handle_at: Some(at), ..Self::plain(effect) };
        let launch = |work, at, stream| Self { stream, ..about(Effect::Launch(work), at) };
        let name = whole.strip_prefix("hip")?;
        let name = name.strip_prefix("Drv").unwrap_or(name);
        Some(match name {
            "ModuleLaunchKernel"
            | "ModuleLaunchCooperativeKernel"
            | "ExtModuleLaunchKernel"
            | "HccModuleLaunchKernel" => Self::MODULE_KERNEL,
            "LaunchKernel" | "LaunchCooperativeKernel" | "ExtLaunchKernel" => Self::RUNTIME_KERNEL,
            "LaunchKernelEx" | "LaunchKernelExC" => {
                launch(Work::Kernel, 64, Stream::InConfiguration)
            }
            "LaunchByPtr" => launch(Work::Kernel, 0, Stream::Unknown),
            "GraphLaunch" => launch(Work::Graph, 0, Stream::At(8)),
            "StreamBeginCapture" | "StreamBeginCaptureToGraph" => {
                on_stream(Effect::BeginCapture, 0)
            }
            "StreamWaitEvent" => on_stream(Effect::WaitForEvent, 0),
            "EventRecord" | "EventRecordWithFlags" => on_stream(Effect::RecordEvent, 8),
            "LaunchHostFunc" | "StreamAddCallback" => Self::plain(Effect::QueueCallback),
            "StreamSynchronize" => on_stream(Effect::SynchronizeStream, 0),
            "DeviceSynchronize" => Self::plain(Effect::SynchronizeDevice),
            "StreamDestroy" => on_stream(Effect::DestroyStream, 0),
            "DeviceReset" => Self::plain(Effect::ResetDevice),
            "GraphInstantiate" | "GraphInstantiateWithFlags" | "GraphInstantiateWithParams" => {
                Self::plain(Effect::InstantiateGraph)
            }
            "GraphExecUpdate" => about(Effect::UpdateGraph, 0),
            "GraphExecDestroy" => about(Effect::DestroyGraph, 0),
            // The node is still one kernel afterwards.
            "GraphExecKernelNodeSetParams" => return None,
            "ModuleLoadData" | "ModuleLoadDataEx" => Self::plain(Effect::LoadModuleImage),
            "ModuleLoad" => Self::plain(Effect::LoadModuleFile),
            "ModuleGetFunction" => about(Effect::GetFunction, 16),
            "ModuleUnload" => about(Effect::UnloadModule, 0),
            "DriverGetVersion" => Self::plain(Effect::Probe),
            _ if name.starts_with("GraphExec") || name == "GraphNodeSetEnabled" => {
                about(Effect::ChangeGraph, 0)
            }
            _ if name.contains("Launch") && !name.contains("HostFunc") => {
                let work = if name.contains("MultiDevice") { Work::Kernels } else { Work::Kernel };
                Self::plain(Effect::Launch(work))
            }
            _ => return Self::transfer(whole),
        })
    }

    /// A copy or a fill.
    fn transfer(name: &str) -> Option<Self> {
        use CopyKind::Always;
        let (stem, has_stream) = match name.strip_suffix("Async") {
            Some(stem) => (stem, true),
            None => (name, name.ends_with("WithStream")),
        };
        let call = |work, size, copy_kind, stream_at: Option<u8>| {
            let stream = match stream_at {
                _ if !has_stream => Stream::Always(DEFAULT_STREAM),
                Some(at) => Stream::At(at),
                None => Stream::Unknown,
            };
            Self { stream, size, copy_kind, ..Self::plain(Effect::Launch(work)) }
        };
        let copy = |size, copy_kind, at| call(Work::Copy, size, copy_kind, Some(at));
        let sizeless = |work, at| call(work, Size::Unknown, CopyKind::Unknown, at);
        Some(match stem.strip_prefix("hip")? {
            "Memcpy" | "MemcpyWithStream" => copy(Size::At(16), CopyKind::At(24), 32),
            "MemcpyHtoD" => copy(Size::At(16), Always(HOST_TO_DEVICE), 24),
            "MemcpyDtoH" => copy(Size::At(16), Always(DEVICE_TO_HOST), 24),
            "MemcpyDtoD" => copy(Size::At(16), Always(DEVICE_TO_DEVICE), 24),
            "MemcpyPeer" => copy(Size::At(32), Always(DEVICE_TO_DEVICE), 40),
            "Memcpy2D" => copy(Size::WidthAndHeightAt(32), CopyKind::At(48), 56),
            "MemcpyToSymbol" | "MemcpyFromSymbol" => copy(Size::At(16), CopyKind::At(32), 40),
            "Memcpy2DToArray" | "Memcpy2DFromArray" => sizeless(Work::Copy, Some(64)),
            "MemcpyAtoH" | "MemcpyHtoA" => sizeless(Work::Copy, Some(32)),
            "MemcpyParam2D" => sizeless(Work::Copy, Some(136)),
            "Memcpy3D" => sizeless(Work::Copy, Some(168)),
            "Memcpy3DPeer" => sizeless(Work::Copy, Some(176)),
            "DrvMemcpy3D" => sizeless(Work::Copy, Some(192)),
            "MemcpyBatch" => sizeless(Work::Transfers, Some(128)),
            "Memcpy3DBatch" => sizeless(Work::Transfers, Some(152)),
            "Memset" | "MemsetD8" | "MemsetD16" | "MemsetD32" => {
                call(Work::Fill, Size::At(16), CopyKind::Unknown, Some(24))
            }
            "Memset2D" | "MemsetD2D8" | "MemsetD2D16" | "MemsetD2D32" => {
                sizeless(Work::Transfers, Some(40))
            }
            "Memset3D" => sizeless(Work::Transfers, Some(64)),
            stem if ["Memcpy", "Memset", "DrvMemcpy"].iter().any(|it| stem.starts_with(it)) => {
                sizeless(Work::Transfers, None)
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_known_by_family() {
        let cases = [
            ("hipLaunchByPtr", Some(Effect::Launch(Work::Kernel))),
            ("hipDrvLaunchKernelEx", Some(Effect::Launch(Work::Kernel))),
            ("hipLaunchKernelExC", Some(Effect::Launch(Work::Kernel))),
            ("hipExtLaunchMultiKernelMultiDevice", Some(Effect::Launch(Work::Kernels))),
            ("hipMemcpyBatchAsync", Some(Effect::Launch(Work::Transfers))),
            ("hipDrvMemcpy2DUnaligned", Some(Effect::Launch(Work::Transfers))),
            ("hipMemsetD2D16Async", Some(Effect::Launch(Work::Transfers))),
            ("hipMemcpyToSymbol", Some(Effect::Launch(Work::Copy))),
            ("hipDrvGraphExecMemsetNodeSetParams", Some(Effect::ChangeGraph)),
            ("hipLaunchHostFunc", Some(Effect::QueueCallback)),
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
        let stream = |name| Call::named(name).unwrap().stream;
        assert_eq!(stream("hipMemcpy"), Stream::Always(DEFAULT_STREAM));
        assert_eq!(stream("hipMemcpyAsync"), Stream::At(32));
        assert_eq!(stream("hipMemcpyWithStream"), Stream::At(32));
        assert_eq!(stream("hipMemsetD8"), Stream::Always(DEFAULT_STREAM));
        assert_eq!(stream("hipMemcpyOfTomorrowAsync"), Stream::Unknown);
    }
}
