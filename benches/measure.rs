//! What the benchmarks read off the system, and how they sum it up.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub const MIB: f64 = (1 << 20) as f64;

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// A ratio is taken within each turn, as the machine's speed drifts by far more than it.
pub fn median_of<T: Copy>(turns: &[T], figure: impl Fn(T) -> f64) -> f64 {
    median(turns.iter().copied().map(figure).collect())
}

pub fn thread_cpu_ns() -> i64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn other_threads_cpu_ns() -> i64 {
    read(libc::CLOCK_PROCESS_CPUTIME_ID) - thread_cpu_ns()
}

fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// A size in `/proc/self/status`: `VmRSS` is the resident memory, and `VmHWM` its peak.
pub fn process_bytes(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("our status");
    let line = status.lines().find_map(|line| line.strip_prefix(name)).expect(name);
    1024 * line.trim_matches(|it: char| !it.is_ascii_digit()).parse::<u64>().expect("a number")
}
