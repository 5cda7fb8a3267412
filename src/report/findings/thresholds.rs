//! Every threshold of the findings, with its reason. docs/findings.md lists them for users.
//!
//! A share is of the time in the program's loops: see `Loops::time_ns`.

/// What happens less often in a process is set-up, or chance.
pub(super) const REPEATS: u64 = 5;

/// A healthy loop loses a few percent to the wait that ends each step, and to the scheduler.
pub(super) const COST_SHARE: f64 = 0.1;

/// For outliers and pageable copies, which a healthy loop does not have at all.
pub(super) const SMALL_COST_SHARE: f64 = 0.02;

/// A fault belongs to an inner span that has this much of it, and so twice what the others have.
pub(super) const INNER_SHARE: f64 = 2. / 3.;

/// Waiting for requests counts as up to this many times the rest. Small faults then do not show
/// in a server with time to spare, but one that doubles each request's time shows at any load.
pub(super) const MAX_WAITING_RATIO: u64 = 4;

/// A span is start-up if this much of all kernel time comes after its end.
pub(super) const AFTER_START_UP_SHARE: f64 = 0.75;

/// The same for a span that fills memory and keeps it, as loading weights does.
pub(super) const AFTER_LOADING_SHARE: f64 = 0.5;

/// The first steps compile kernels and fill caches.
pub(super) const WARM_UP_STEPS: u64 = 3;

/// Besides the warm-up, this share of the steps may meet a busy scheduler.
pub(super) const HICCUP_SHARE: f64 = 0.01;

/// Warm-up and hiccups are never more of the steps than this: what is more frequent is the rule.
pub(super) const MAX_ONE_OFF_SHARE: f64 = 0.2;

/// An occurrence is a one-off only if it took this many times as long as all the usual ones.
pub(super) const ONE_OFF_RATIO: u64 = 2;

/// The waits for random arrivals differ 22-fold from p10 to p90, and like pieces of work far less.
pub(super) const IRREGULAR_RATIO: u64 = 4;

/// Without a wait, the CPU gains only the time that it waited. If the GPU then idles more than this
/// many times as long, the CPU's work is the fault.
pub(super) const MAX_IDLE_PER_WAIT: u64 = 3;

/// A smaller copy reads a result, such as a loss. Its cost is the wait, which pinning does not end.
pub(super) const LARGE_COPY_BYTES: u64 = 64 * 1024;

/// With fewer short kernels in a step, fusing them or replaying a graph gains little.
pub(super) const MANY_KERNELS: u64 = 10;

/// A kernel is short if it runs less than this many times the gap before it, so that the GPU idles
/// a third of the time.
pub(super) const SHORT_KERNEL_RATIO: u64 = 2;

/// A thread that launches without pause is also preempted. Up to this many times its short gaps,
/// its long ones count as the cost of launching.
pub(super) const PREEMPTION_RATIO: u64 = 4;

/// Clock changes and other users of a GPU slow work down by less than this factor.
pub(super) const OUTLIER_RATIO: u64 = 4;

/// What is slow in more of the steps than this is a second kind of step.
pub(super) const MAX_OUTLIER_SHARE: f64 = 0.1;

/// If GPU times differ by more than this from p10 to p80, the occurrences get work of differing size.
pub(super) const SAME_SIZE_RATIO: f64 = 1.5;

/// A busy machine delays a thread by tens of milliseconds again and again.
pub(super) const REPEATED_DELAY_NS: u64 = 100_000_000;

/// And now and then, once, by a few hundred.
pub(super) const SINGLE_DELAY_NS: u64 = 500_000_000;

/// A leak grows in the first and in the last part of the loop, each at most this share of it. A cache
/// stops growing, and a queue of buffers holds only recent ones.
pub(super) const LEAK_EDGE_SHARE: f64 = 0.25;

/// A pool that grows for each new largest request does so ever more rarely: about this often in
/// 10,000 requests. A leak in only some of the steps must have grown more often.
pub(super) const POOL_GROWTHS: u64 = 10;

/// GPUs of one model differ by up to about a tenth.
pub(super) const STRAGGLER_RATIO: f64 = 1.2;

/// Ranks in lockstep differ by a step at most. Processes that differ by more have their own loads.
pub(super) const LOCKSTEP_SHARE: f64 = 0.9;

/// With more of the work missing, late or estimated, times prove nothing.
pub(super) const MAX_INEXACT_SHARE: f64 = 0.1;
