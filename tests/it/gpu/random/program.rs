//! A HIP program as data, and how a seed makes one.
//!
//! Any step can be left out and the rest still runs, which is how a failing program is shortened.

use fastrand::Rng;

use crate::support::gpu::hip::{CaptureMode, Wait};

pub const DEVICES: usize = 2;
/// How many streams of a kind, and how many graphs, a thread can have on each device.
pub const SLOTS: usize = 3;

#[derive(Clone, Debug)]
pub struct Program {
    pub threads: Vec<Vec<Step>>,
    /// Collects only the spans named `request` whose number, less the first, divides by the second.
    pub window: Option<(u64, u64)>,
    /// [`Step::Switch`] uses `capture::exclude`, and not `set_enabled`.
    pub switches_by_exclusion: bool,
    /// The threads are still there when the figures are read.
    pub threads_stay: bool,
    /// The threads wait by events and the guard is dropped. Otherwise nobody waits before a flush.
    pub ends_by_drop: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Its name and its tag, which no other span has.
    Span(&'static str, u32, Vec<Step>),
    Queue(Place, Work),
    /// A kernel, launched that many times in a row.
    Burst(Place, u32, u32),
    /// A copy whose call waits for it.
    BlockingCopy(Place, Route, usize),
    FailedLaunch(Place),
    FailedCapture,
    /// The first stream waits for the second.
    Order(Place, Place),
    Wait(Place, Wait),
    /// `hipFree`, which waits for the device.
    Free(usize),
    DestroyStream(Place),
    Build(Slot, Vec<Node>),
    /// Captures the nodes on that many streams. The steps run meanwhile, on other streams.
    Capture(Slot, Vec<Node>, CaptureMode, usize, Vec<Step>),
    Replay(Slot, StreamKind),
    Change(Slot, Change),
    DestroyGraph(Slot),
    /// Collection goes off if it is on, and on if it is off.
    Switch,
    Flush,
    SleepMicros(u64),
}

/// A device, and a stream on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub usize, pub StreamKind);

/// A device, and which of the thread's graphs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub usize, pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamKind {
    Default,
    Legacy,
    PerThread,
    Blocking,
    /// Non-blocking, and the only kind that is captured.
    Own(usize),
    /// Non-blocking, and used by all threads.
    Shared(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// Its duration in µs, which no other kernel in the program's text has.
    Kernel(u32),
    Copy(Route, usize),
    Fill(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Upload,
    Download,
    PageableUpload,
    WithinDevice,
}

/// What a graph's node does, and the earlier nodes that it waits for.
#[derive(Clone, Debug)]
pub struct Node(pub NodeKind, pub Vec<usize>);

#[derive(Clone, Debug)]
pub enum NodeKind {
    Work(Work),
    Empty,
    Host,
    Child(Vec<Node>),
}

/// A change to a graph that was built node by node. The first number chooses one of its kernels.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    SetKernel(usize, u32),
    /// As `SetKernel`, through `hipGraphExecUpdate`.
    Update(usize, u32),
    SetEnabled(usize, bool),
}

impl Program {
    pub fn from_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let devices = random.usize(1..=DEVICES);
        let mut maker = Maker {
            random: random.fork(),
            devices,
            last: 0,
            may_switch: false,
            graphs: Vec::new(),
        };
        let switches = random.u8(..4) == 0;
        let count = random.choice([1, 1, 2, 3, 4, 8]).unwrap();
        let thread = |number| {
            maker.may_switch = switches && number == 0;
            maker.graphs.clear();
            maker.steps(3 + 12 / count, 0)
        };
        Self {
            threads: (0..count).map(thread).collect(),
            window: (random.u8(..4) == 0).then(|| (random.u64(..3), random.u64(1..4))),
            switches_by_exclusion: random.bool(),
            threads_stay: random.bool(),
            ends_by_drop: random.bool(),
        }
    }

    /// The program less its `nth` step, counting those inside others too.
    pub fn without_step(&self, mut nth: usize) -> Option<Self> {
        fn remove(steps: &mut Vec<Step>, nth: &mut usize) -> bool {
            if *nth < steps.len() {
                steps.remove(*nth);
                return true;
            }
            *nth -= steps.len();
            steps.iter_mut().any(|step| match step {
                Step::Span(.., inner) | Step::Capture(.., inner) => remove(inner, nth),
                _ => false,
            })
        }
        let mut shorter = self.clone();
        shorter.threads.iter_mut().any(|steps| remove(steps, &mut nth)).then_some(shorter)
    }
}

struct Maker {
    random: Rng,
    devices: usize,
    /// The latest tag or duration.
    last: u32,
    may_switch: bool,
    /// Where this thread has made graphs.
    graphs: Vec<Slot>,
}

impl Maker {
    fn steps(&mut self, count: usize, depth: usize) -> Vec<Step> {
        (0..count).map(|_| self.step(depth)).collect()
    }

    fn step(&mut self, depth: usize) -> Step {
        if self.random.u8(..100) < [75, 20, 10, 0][depth] {
            let name = if depth == 0 { "request" } else { self.pick(["a", "b", "c"]) };
            let count = self.random.usize(..8);
            return Step::Span(name, self.unique(), self.steps(count, depth + 1));
        }
        let (place, graph) = (self.place(), self.random.choice(&self.graphs).copied());
        // HIP 6 takes `hipStreamLegacy` for an address in several calls.
        let usual =
            if place.1 == StreamKind::Legacy { Place(place.0, StreamKind::Default) } else { place };
        match (self.random.u8(..100), graph) {
            (0..18, Some(slot)) => Step::Replay(slot, usual.1),
            (18..23, Some(slot)) => Step::Change(slot, self.change()),
            (23, Some(slot)) => Step::DestroyGraph(slot),
            (0..10 | 24..30, _) => self.graph(place.0),
            (30..36, _) => Step::Order(
                usual,
                Place(
                    self.device(),
                    self.pick([StreamKind::Own(0), StreamKind::Shared(0), StreamKind::Default]),
                ),
            ),
            (36..46, _) => Step::Wait(usual, self.pick(Wait::ALL)),
            (46..48, _) => Step::BlockingCopy(usual, self.route(), self.bytes()),
            (48..51, _) => Step::Burst(place, self.unique(), self.random.u32(2..60)),
            (51, _) => Step::FailedLaunch(place),
            (52, _) => Step::FailedCapture,
            (53, _) => Step::Free(place.0),
            (54..56, _) => Step::DestroyStream(place),
            (56..58, _) => Step::Flush,
            (58..60, _) => Step::SleepMicros(self.random.u64(..15_000)),
            (60..70, _) if self.may_switch => Step::Switch,
            (70..82, _) => Step::Queue(usual, self.transfer()),
            _ => Step::Queue(place, Work::Kernel(self.micros())),
        }
    }

    fn graph(&mut self, device: usize) -> Step {
        let slot = Slot(device, self.random.usize(..SLOTS));
        self.graphs.push(slot);
        if self.random.bool() {
            return Step::Build(slot, self.nodes(true));
        }
        let mode = self.pick([CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed]);
        let elsewhere = Place(device, StreamKind::Shared(1));
        let meanwhile = (0..self.random.usize(..3)).map(|_| {
            let launch = Step::Queue(elsewhere, Work::Kernel(self.micros()));
            Step::Span("meanwhile", self.unique(), vec![launch])
        });
        let meanwhile = meanwhile.collect();
        Step::Capture(slot, self.nodes(false), mode, self.random.usize(1..=SLOTS), meanwhile)
    }

    fn nodes(&mut self, may_nest: bool) -> Vec<Node> {
        let (count, is_chain) = (self.random.usize(1..10), self.random.u8(..3) == 0);
        let node = |index: usize| {
            let kind = match self.random.u8(..20) {
                0 => NodeKind::Empty,
                1 => NodeKind::Host,
                2 if may_nest => NodeKind::Child(self.nodes(false)),
                3 => NodeKind::Work(Work::Fill(self.bytes())),
                4 => NodeKind::Work(Work::Copy(
                    self.pick([Route::Upload, Route::WithinDevice]),
                    self.bytes(),
                )),
                _ => NodeKind::Work(Work::Kernel(self.micros())),
            };
            let waits = |earlier: &usize| {
                if is_chain { earlier + 1 == index } else { self.random.u8(..3) == 0 }
            };
            Node(kind, (0..index).filter(waits).collect())
        };
        (0..count).map(node).collect()
    }

    fn change(&mut self) -> Change {
        let kernel = self.random.usize(..10);
        match self.random.u8(..4) {
            0 => Change::SetKernel(kernel, self.micros()),
            1 => Change::Update(kernel, self.micros()),
            other => Change::SetEnabled(kernel, other == 2 && self.random.bool()),
        }
    }

    fn place(&mut self) -> Place {
        use StreamKind::*;
        let [own, shared] = [Own(self.random.usize(..SLOTS)), Shared(self.random.usize(..2))];
        Place(
            self.device(),
            self.pick([Default, Legacy, PerThread, Blocking, own, own, own, shared]),
        )
    }

    fn device(&mut self) -> usize {
        self.random.usize(..self.devices)
    }

    fn transfer(&mut self) -> Work {
        if self.random.u8(..4) == 0 {
            Work::Fill(self.bytes())
        } else {
            Work::Copy(self.route(), self.bytes())
        }
    }

    fn route(&mut self) -> Route {
        self.pick([Route::Upload, Route::Download, Route::PageableUpload, Route::WithinDevice])
    }

    /// Enough for HIP to use the copy engine, and whole words, so that a fill is one kernel.
    fn bytes(&mut self) -> usize {
        100_000 + 400 * self.unique() as usize
    }

    /// Now and then a long kernel, so that the CPU gets ahead.
    fn micros(&mut self) -> u32 {
        self.unique() + if self.random.u8(..40) == 0 { 10_000 } else { 0 }
    }

    fn unique(&mut self) -> u32 {
        self.last += 1;
        self.last
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.random.choice(choices).unwrap()
    }
}
