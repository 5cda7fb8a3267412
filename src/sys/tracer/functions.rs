//! HIP's functions that block, change memory or make graphs, and what their arguments mean.
//!
//! Both tracers use this one list: roctracer by name, and the SDK by position in HIP's table.
//! Numbers in a [`Role`] count arguments from 0.

pub(crate) struct Function {
    /// Also stands for the `_spt` form, as roctracer does not tell the two apart.
    pub(crate) name: &'static str,
    pub(super) positions: &'static [usize],
    pub(crate) role: Role,
}

/// Why a function is watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Topic {
    /// It waits for the GPU, or may.
    Blocking,
    /// It changes what device memory is held.
    Memory,
    /// It begins or ends a stream capture.
    Capture,
    Graph,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Wait,
    /// It is async if it has a stream.
    Copy {
        form: CopyForm,
        stream: Option<u8>,
    },
    /// The first argument points to the result.
    Allocate(AllocationForm),
    /// Device memory whose size or lifetime no call shows: an array, or a graph's.
    AllocateUnseen,
    Free,
    FreeAsync,
    Retain,
    Release,
    Map,
    Unmap,
    ResetDevice,
    BeginCapture,
    EndCapture,
    DestroyStream,
    CloneGraph,
    DestroyGraph,
    DestroyNode,
    Instantiate,
    Update,
    EnableNode,
    DestroyExecutable,
    LaunchGraph,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CopyForm {
    /// An end that is a symbol or an array has no address. The size is the product of `factors`.
    Arguments { to: Option<u8>, from: Option<u8>, factors: &'static [u8], kind: Option<u8> },
    /// The first argument points to a `hipMemcpy3DParms`.
    Runtime3D,
    /// To a `hip_Memcpy2D`.
    Driver2D,
    /// To a `HIP_MEMCPY3D`.
    Driver3D,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AllocationForm {
    Plain,
    Pitched,
    Volume,
    Async,
    Pooled,
    Physical,
}

impl Role {
    /// How many words roctracer puts after the first argument and after the second, for a copy of
    /// what they point to.
    pub(super) fn spare_words(self) -> [usize; 2] {
        match self {
            Self::Allocate(AllocationForm::Pitched) => [1, 1],
            Self::Allocate(AllocationForm::Volume) => [4, 0],
            Self::Allocate(_) | Self::Retain | Self::CloneGraph | Self::Instantiate => [1, 0],
            Self::Copy { form: CopyForm::Runtime3D, .. } => [20, 0],
            Self::Copy { form: CopyForm::Driver2D, .. } => [16, 0],
            Self::Copy { form: CopyForm::Driver3D, .. } => [23, 0],
            _ => [0, 0],
        }
    }
}

impl Function {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    pub(super) const fn at(position: usize) -> Option<&'static Self> {
        let mut rest = FUNCTIONS;
        while let [function, others @ ..] = rest {
            if matches!(function.positions, [it, ..] | [_, it] if *it == position) {
                return Some(function);
            }
            rest = others;
        }
        None
    }

    pub(crate) fn topic(&self) -> Topic {
        use Role::*;
        match self.role {
            Wait | Copy { .. } => Topic::Blocking,
            Allocate(_) | AllocateUnseen | Free | FreeAsync | Retain | Release | Map | Unmap
            | ResetDevice => Topic::Memory,
            BeginCapture | EndCapture | DestroyStream => Topic::Capture,
            CloneGraph | DestroyGraph | DestroyNode | Instantiate | Update | EnableNode
            | DestroyExecutable | LaunchGraph => Topic::Graph,
        }
    }
}

#[rustfmt::skip]
const FUNCTIONS: &[Function] = {
    use AllocationForm::*;
    use CopyForm::{Driver2D, Driver3D, Runtime3D};
    use Role::*;

    const fn function(name: &'static str, positions: &'static [usize], role: Role) -> Function {
        Function { name, positions, role }
    }
    const fn ends(to: Option<u8>, from: Option<u8>, factors: &'static [u8], kind: Option<u8>) -> CopyForm {
        CopyForm::Arguments { to, from, factors, kind }
    }
    const fn blocking(form: CopyForm) -> Role {
        Copy { form, stream: None }
    }
    const fn on_stream(form: CopyForm, stream: u8) -> Role {
        Copy { form, stream: Some(stream) }
    }
    const LINEAR: CopyForm = ends(Some(0), Some(1), &[2], Some(3));
    const DIRECTED: CopyForm = ends(Some(0), Some(1), &[2], None);
    const PEER: CopyForm = ends(Some(0), Some(2), &[4], None);
    const ROWS: CopyForm = ends(Some(0), Some(2), &[4, 5], Some(6));
    const UPLOAD: CopyForm = ends(None, Some(1), &[2], None);
    const DOWNLOAD: CopyForm = ends(Some(0), None, &[2], None);
    const TO_ARRAY: CopyForm = ends(None, Some(2), &[3], None);
    const FROM_ARRAY: CopyForm = ends(Some(0), None, &[3], None);
    const ROWS_TO_ARRAY: CopyForm = ends(None, Some(3), &[5, 6], None);
    const ROWS_FROM_ARRAY: CopyForm = ends(Some(0), None, &[5, 6], None);

    &[
        function("hipDeviceSynchronize", &[66], Wait),
        function("hipStreamSynchronize", &[346, 412], Wait),
        function("hipEventSynchronize", &[82], Wait),
        // These free no memory that is counted, but wait for the device as `hipFree` does.
        function("hipHostUnregister", &[199], Wait),
        function("hipFreeArray", &[91], Wait),
        function("hipArrayDestroy", &[4], Wait),

        function("hipMemcpy", &[259, 390], blocking(LINEAR)),
        function("hipMemcpyWithStream", &[287], blocking(LINEAR)),
        function("hipMemcpyAsync", &[268, 402], on_stream(LINEAR, 4)),
        function("hipMemcpyHtoD", &[278], blocking(UPLOAD)),
        function("hipMemcpyHtoDAsync", &[279], on_stream(UPLOAD, 3)),
        function("hipMemcpyDtoH", &[272], blocking(DOWNLOAD)),
        function("hipMemcpyDtoHAsync", &[273], on_stream(DOWNLOAD, 3)),
        function("hipMemcpyDtoD", &[270], blocking(DIRECTED)),
        function("hipMemcpyPeer", &[282], blocking(PEER)),
        function("hipMemcpyToSymbol", &[285, 391], blocking(UPLOAD)),
        function("hipMemcpyToSymbolAsync", &[286, 406], on_stream(UPLOAD, 5)),
        function("hipMemcpyFromSymbol", &[275, 392], blocking(DOWNLOAD)),
        function("hipMemcpyFromSymbolAsync", &[276, 405], on_stream(DOWNLOAD, 5)),
        function("hipMemcpy2D", &[260, 393], blocking(ROWS)),
        function("hipMemcpy2DAsync", &[261, 404], on_stream(ROWS, 7)),
        function("hipMemcpyParam2D", &[280], blocking(Driver2D)),
        function("hipMemcpyParam2DAsync", &[281], on_stream(Driver2D, 1)),
        function("hipDrvMemcpy2DUnaligned", &[72], blocking(Driver2D)),
        function("hipMemcpy3D", &[266, 395], blocking(Runtime3D)),
        function("hipMemcpy3DAsync", &[267, 403], on_stream(Runtime3D, 1)),
        function("hipDrvMemcpy3D", &[73], blocking(Driver3D)),
        function("hipDrvMemcpy3DAsync", &[74], on_stream(Driver3D, 1)),
        function("hipMemcpyHtoA", &[277], blocking(TO_ARRAY)),
        function("hipMemcpyHtoAAsync", &[450], on_stream(TO_ARRAY, 4)),
        function("hipMemcpyAtoH", &[269], blocking(FROM_ARRAY)),
        function("hipMemcpyAtoHAsync", &[449], on_stream(FROM_ARRAY, 4)),
        function("hipMemcpyDtoA", &[447], blocking(TO_ARRAY)),
        function("hipMemcpyAtoD", &[446], blocking(FROM_ARRAY)),
        function("hipMemcpyAtoA", &[448], blocking(ends(None, None, &[4], None))),
        function("hipMemcpyToArray", &[284], blocking(ends(None, Some(3), &[4], None))),
        function("hipMemcpyFromArray", &[274, 407], blocking(ends(Some(0), None, &[4], None))),
        function("hipMemcpy2DToArray", &[264, 408], blocking(ROWS_TO_ARRAY)),
        function("hipMemcpy2DToArrayAsync", &[265, 410], on_stream(ROWS_TO_ARRAY, 8)),
        function("hipMemcpy2DFromArray", &[262, 394], blocking(ROWS_FROM_ARRAY)),
        function("hipMemcpy2DFromArrayAsync", &[263, 409], on_stream(ROWS_FROM_ARRAY, 8)),
        function("hipMemcpy2DArrayToArray", &[451], blocking(ends(None, None, &[6, 7], None))),

        function("hipMalloc", &[215], Allocate(Plain)),
        function("hipExtMallocWithFlags", &[86], Allocate(Plain)),
        function("hipMallocManaged", &[222], Allocate(Plain)),
        function("hipMallocPitch", &[224], Allocate(Pitched)),
        function("hipMemAllocPitch", &[229], Allocate(Pitched)),
        function("hipMalloc3D", &[216], Allocate(Volume)),
        function("hipMallocAsync", &[219], Allocate(Async)),
        function("hipMallocFromPoolAsync", &[220], Allocate(Pooled)),
        function("hipMemCreate", &[230], Allocate(Physical)),
        function("hipMallocArray", &[218], AllocateUnseen),
        function("hipMalloc3DArray", &[217], AllocateUnseen),
        function("hipMallocMipmappedArray", &[223], AllocateUnseen),
        function("hipArrayCreate", &[3], AllocateUnseen),
        function("hipArray3DCreate", &[1], AllocateUnseen),
        function("hipMipmappedArrayCreate", &[300], AllocateUnseen),
        function("hipGraphAddMemAllocNode", &[125], AllocateUnseen),
        // Each of these frees device memory as well as pinned memory.
        function("hipFree", &[90], Free),
        function("hipHostFree", &[194], Free),
        function("hipFreeHost", &[93], Free),
        function("hipFreeAsync", &[92], FreeAsync),
        function("hipMemRetainAllocationHandle", &[256], Retain),
        function("hipMemRelease", &[255], Release),
        function("hipMemMap", &[238], Map),
        function("hipMemUnmap", &[258], Unmap),
        function("hipDeviceReset", &[60], ResetDevice),

        function("hipStreamBeginCapture", &[333, 421], BeginCapture),
        function("hipStreamBeginCaptureToGraph", &[443], BeginCapture),
        function("hipStreamEndCapture", &[338, 422], EndCapture),
        function("hipStreamDestroy", &[337], DestroyStream),
        function("hipGraphClone", &[133], CloneGraph),
        function("hipGraphDestroy", &[136], DestroyGraph),
        function("hipGraphDestroyNode", &[137], DestroyNode),
        function("hipGraphInstantiate", &[159], Instantiate),
        function("hipGraphInstantiateWithFlags", &[160], Instantiate),
        function("hipGraphInstantiateWithParams", &[438], Instantiate),
        function("hipGraphExecUpdate", &[153], Update),
        function("hipGraphNodeSetEnabled", &[181], EnableNode),
        function("hipGraphExecDestroy", &[143], DestroyExecutable),
        function("hipGraphLaunch", &[166, 420], LaunchGraph),
    ]
};
