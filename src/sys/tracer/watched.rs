//! Reads a call of one of the watched [`Function`]s, in the same way for both tracers.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::with_exposed_provenance;

use super::calls::{DEVICE_TO_DEVICE, DEVICE_TO_DEVICE_BY_ENGINE, DEVICE_TO_HOST, HOST_TO_DEVICE};
use super::functions::{AllocationForm, CopyForm, Function, Role};
use super::hip::{DEFAULT_STREAM, HipCalls, LEGACY_STREAM, Memory, PER_THREAD_STREAM};
use super::hip_graphs::Graph;

/// A call that this thread is in.
#[derive(Clone, Copy)]
pub(crate) struct WatchedCall<'a> {
    pub(crate) function: &'static Function,
    first: *const usize,
    spare_words: [usize; 2],
    /// It is known to be the `_spt` form, for which the null stream is the thread's own.
    is_per_thread: bool,
    arguments: PhantomData<&'a [usize]>,
}

/// A call that HIP has done.
pub(crate) struct Returned<'a> {
    pub(crate) call: WatchedCall<'a>,
    /// `None` if only the thread's last error tells.
    has_succeeded: Option<bool>,
}

/// What a watcher keeps from a call's start until its end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Begun {
    pub(crate) start_ns: u64,
    pub(crate) is_pageable: Option<bool>,
}

pub(crate) struct CopyRequest {
    /// The two addresses. An end that the call says is on a device may have none.
    pub(crate) ends: [Option<usize>; 2],
    pub(crate) bytes: Option<u64>,
    /// Only for an async copy.
    pub(crate) stream: Option<usize>,
}

/// What a blocking call or a memory call did. A failed one has no address.
pub(crate) enum HostOutcome {
    Waited,
    Copied(CopyRequest),
    CopyFailed {
        is_async: bool,
    },
    Allocated {
        memory: Option<NewMemory>,
        stream: Option<usize>,
    },
    Freed {
        address: Option<usize>,
        stream: Option<usize>,
    },
    /// The next four are about the handles of virtual memory.
    Retained(usize),
    Released(usize),
    Mapped {
        address: usize,
        handle: usize,
    },
    Unmapped(Range<usize>),
    Reset {
        ordinal: u32,
    },
    AllocatedUnseen,
    Nothing,
}

pub(crate) struct NewMemory {
    /// For virtual memory, the handle.
    pub(crate) address: usize,
    pub(crate) bytes: u64,
    pub(crate) ordinal: Option<u32>,
}

/// What a call is about to destroy or launch. It must be noted first, as its address can be reused.
pub(crate) enum GraphRequest {
    DestroyStream(usize),
    DestroyGraph(usize),
    DestroyNode(usize),
    DestroyExecutable(usize),
    Launch(usize),
}

/// What a call about a capture or a graph did.
pub(crate) enum GraphOutcome<'a> {
    CaptureBegan {
        stream: usize,
    },
    CaptureEnded {
        stream: usize,
        graph: Option<usize>,
    },
    Cloned {
        clone: Graph<'a>,
        original: Graph<'a>,
    },
    Instantiated {
        executable: usize,
        graph: Graph<'a>,
    },
    /// With no graph, it failed, and may have been done in part.
    Updated {
        executable: usize,
        graph: Option<Graph<'a>>,
    },
    NodeSwitched {
        executable: usize,
        node: usize,
        is_enabled: bool,
    },
}

impl<'a> WatchedCall<'a> {
    /// # Safety
    /// `words` must be the program's arguments for `function`.
    pub(super) unsafe fn of_words(
        function: &'static Function,
        words: &'a [usize],
        is_per_thread: bool,
    ) -> Self {
        let (first, spare_words) = (words.as_ptr(), [0, 0]);
        Self { function, first, spare_words, is_per_thread, arguments: PhantomData }
    }

    /// # Safety
    /// `first` must point to the arguments that roctracer shows for `function`, for `'a`.
    pub(super) unsafe fn of_roctracer(function: &'static Function, first: *const usize) -> Self {
        let spare_words = function.role.spare_words();
        Self { function, first, spare_words, is_per_thread: false, arguments: PhantomData }
    }

    /// # Safety
    /// HIP must have done the call, and `has_succeeded` must be its result or `None`.
    pub(super) unsafe fn returned(self, has_succeeded: Option<bool>) -> Returned<'a> {
        Returned { call: self, has_succeeded }
    }

    /// `None` if it is no copy, or has no description.
    pub(crate) fn copy(&self) -> Option<CopyRequest> {
        let Role::Copy { form, stream } = self.function.role else { return None };
        let product = |factors: &mut dyn Iterator<Item = usize>| {
            factors.map(|it| it as u64).try_fold(1, u64::checked_mul)
        };
        /// A driver's description of an end has its type, a host address and a device address.
        fn driver_end(words: &[usize]) -> Option<usize> {
            const HOST: u32 = 1;
            const ARRAY: u32 = 10;
            match words[0] as u32 {
                HOST => Some(words[1]),
                ARRAY => None,
                _ => Some(words[2]),
            }
        }
        // SAFETY: the function's role names its arguments. HIP is about to read the same structs.
        let (ends, bytes) = unsafe {
            match form {
                CopyForm::Arguments { to, from, factors, kind } => {
                    // An async copy must stay cheap, so its stated direction is believed.
                    let (to, from) = match stream.and(kind).map(|at| self.read::<u32>(at)) {
                        Some(HOST_TO_DEVICE) => (None, from),
                        Some(DEVICE_TO_HOST) => (to, None),
                        Some(DEVICE_TO_DEVICE | DEVICE_TO_DEVICE_BY_ENGINE) => (None, None),
                        _ => (to, from),
                    };
                    let ends = [to, from].map(|at| Some(self.read(at?)));
                    (ends, product(&mut factors.iter().map(|&at| self.read(at))))
                }
                CopyForm::Runtime3D => {
                    let words = self.target::<[usize; 19]>(0)?;
                    let ends = [8, 0].map(|at| (words[at] == 0).then_some(words[at + 4]));
                    // With an array, the width is in its elements.
                    let bytes = product(&mut words[16..].iter().copied());
                    (ends, bytes.filter(|_| ends.iter().all(Option::is_some)))
                }
                CopyForm::Driver2D => {
                    let words = self.target::<[usize; 16]>(0)?;
                    let bytes = product(&mut words[14..].iter().copied());
                    ([9, 2].map(|at| driver_end(&words[at..])), bytes)
                }
                CopyForm::Driver3D => {
                    let words = self.target::<[usize; 23]>(0)?;
                    let bytes = product(&mut words[20..].iter().copied());
                    ([14, 4].map(|at| driver_end(&words[at..])), bytes)
                }
            }
        };
        // SAFETY: as above.
        Some(CopyRequest { ends, bytes, stream: stream.map(|at| unsafe { self.stream(at) }) })
    }

    pub(crate) fn graph_request(&self) -> Option<GraphRequest> {
        let request = match self.function.role {
            Role::DestroyStream => GraphRequest::DestroyStream,
            Role::DestroyGraph => GraphRequest::DestroyGraph,
            Role::DestroyNode => GraphRequest::DestroyNode,
            Role::DestroyExecutable => GraphRequest::DestroyExecutable,
            Role::LaunchGraph => GraphRequest::Launch,
            _ => return None,
        };
        // SAFETY: each of these starts with a handle.
        Some(request(unsafe { self.read(0) }))
    }

    /// # Safety
    /// The argument must be a `T`, of one word or less.
    unsafe fn read<T>(&self, argument: u8) -> T {
        let argument = usize::from(argument);
        let spare: usize = self.spare_words.iter().take(argument).sum();
        // SAFETY: each argument starts a word, and the caller vouches for this one.
        unsafe { self.first.add(argument + spare).cast::<T>().read() }
    }

    /// # Safety
    /// The argument must be null, or point to a `T`.
    unsafe fn target<T: Copy>(&self, argument: u8) -> Option<T> {
        // SAFETY: the caller vouches for the argument.
        unsafe { with_exposed_provenance::<T>(self.read(argument)).as_ref().copied() }
    }

    /// # Safety
    /// The argument must be a stream.
    unsafe fn stream(&self, argument: u8) -> usize {
        // SAFETY: the caller vouches for the argument.
        match unsafe { self.read(argument) } {
            ..=LEGACY_STREAM if self.is_per_thread => PER_THREAD_STREAM,
            handle => handle,
        }
    }
}

impl Returned<'_> {
    pub(crate) fn host_outcome(&self, hip: &HipCalls) -> HostOutcome {
        let (call, role) = (&self.call, self.call.function.role);
        if role == Role::Wait {
            return HostOutcome::Waited;
        }
        let has_succeeded = self.has_succeeded(hip);
        // SAFETY: the function's role names its arguments, and its success shows that they are valid.
        unsafe {
            let freed = |stream| match call.read(0) {
                0 => HostOutcome::Nothing,
                address => HostOutcome::Freed { address: has_succeeded.then_some(address), stream },
            };
            match role {
                Role::Copy { stream, .. } => match has_succeeded.then(|| call.copy()).flatten() {
                    Some(copy) => HostOutcome::Copied(copy),
                    None => HostOutcome::CopyFailed { is_async: stream.is_some() },
                },
                Role::Allocate(form) if has_succeeded => {
                    self.allocation(form, hip).unwrap_or(HostOutcome::Nothing)
                }
                Role::Allocate(_) => HostOutcome::Allocated { memory: None, stream: None },
                Role::Free => freed(None),
                Role::FreeAsync => freed(Some(call.stream(1))),
                _ if !has_succeeded => HostOutcome::Nothing,
                Role::AllocateUnseen => HostOutcome::AllocatedUnseen,
                Role::Retain => call.target(0).map_or(HostOutcome::Nothing, HostOutcome::Retained),
                Role::Release => HostOutcome::Released(call.read(0)),
                Role::Map => HostOutcome::Mapped { address: call.read(0), handle: call.read(3) },
                Role::Unmap => {
                    let start: usize = call.read(0);
                    HostOutcome::Unmapped(start..start.saturating_add(call.read(1)))
                }
                Role::ResetDevice => (hip.device_of(DEFAULT_STREAM))
                    .map_or(HostOutcome::Nothing, |ordinal| HostOutcome::Reset { ordinal }),
                _ => HostOutcome::Nothing,
            }
        }
    }

    /// `None` if it is empty, or is not device memory.
    ///
    /// # Safety
    /// The call must be a successful allocation of that form.
    unsafe fn allocation(&self, form: AllocationForm, hip: &HipCalls) -> Option<HostOutcome> {
        const ON_DEVICE: u32 = 1;
        let call = &self.call;
        // SAFETY: the arguments are those of HIP's headers for each form.
        unsafe {
            let address = call.target::<usize>(0).filter(|&address| address != 0)?;
            let bytes = match form {
                AllocationForm::Pitched => call.target::<usize>(1)?.checked_mul(call.read(3))?,
                AllocationForm::Volume => {
                    let [_, pitch] = call.target::<[usize; 2]>(0)?;
                    pitch.checked_mul(call.read(2))?.checked_mul(call.read(3))?
                }
                _ => call.read(1),
            };
            let (ordinal, stream) = match form {
                AllocationForm::Async => (hip.device_of(call.stream(2)), Some(call.stream(2))),
                // A pool need not be on the stream's device.
                AllocationForm::Pooled => match (!hip.has_failed()).then(|| hip.memory_at(address))
                {
                    Some(Some(Memory::Device(ordinal))) => (Some(ordinal), Some(call.stream(3))),
                    _ => (hip.device_of(call.stream(3)), Some(call.stream(3))),
                },
                AllocationForm::Physical => match call.target::<[u32; 4]>(2)? {
                    [_, _, ON_DEVICE, ordinal] => (Some(ordinal), None),
                    _ => return None,
                },
                _ => (hip.device_of(DEFAULT_STREAM), None),
            };
            let memory = Some(NewMemory { address, bytes: bytes as u64, ordinal });
            Some(HostOutcome::Allocated { memory, stream })
        }
    }

    pub(crate) fn graph_outcome<'a>(&'a self, hip: &'a HipCalls) -> Option<GraphOutcome<'a>> {
        let call = &self.call;
        let has_succeeded = || self.has_succeeded(hip);
        // SAFETY: as in `host_outcome`. The program cannot change a graph that its call is using.
        unsafe {
            let graph = |handle| Graph::new(hip.graphs.as_ref(), handle);
            Some(match call.function.role {
                Role::BeginCapture if has_succeeded() => {
                    GraphOutcome::CaptureBegan { stream: call.stream(0) }
                }
                Role::EndCapture => GraphOutcome::CaptureEnded {
                    stream: call.stream(0),
                    graph: has_succeeded().then(|| call.target(1)).flatten(),
                },
                Role::CloneGraph if has_succeeded() => GraphOutcome::Cloned {
                    clone: graph(call.target(0)?),
                    original: graph(call.read(1)),
                },
                Role::Instantiate if has_succeeded() => GraphOutcome::Instantiated {
                    executable: call.target(0)?,
                    graph: graph(call.read(1)),
                },
                Role::Update => GraphOutcome::Updated {
                    executable: call.read(0),
                    graph: has_succeeded().then(|| graph(call.read(1))),
                },
                Role::EnableNode if has_succeeded() => GraphOutcome::NodeSwitched {
                    executable: call.read(0),
                    node: call.read(1),
                    is_enabled: call.read::<u32>(2) != 0,
                },
                _ => return None,
            })
        }
    }

    fn has_succeeded(&self, hip: &HipCalls) -> bool {
        self.has_succeeded.unwrap_or_else(|| !hip.has_failed())
    }
}
