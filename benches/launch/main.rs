//! What `ActivityLayer` costs a program that launches kernels, with each of AMD's tracers.
//!
//! ```sh
//! ROCM_PATH=/opt/rocm cargo bench --bench launch -- [launch] [run] [soak] [roctracer] [sdk]
//! ```
//!
//! The words choose among the measurements and the tracers. A tracer has one client per process, so
//! each subject is a process.

#[cfg(target_os = "linux")]
mod counter;
#[cfg(target_os = "linux")]
#[path = "../goal.rs"]
mod goal;
#[cfg(target_os = "linux")]
#[path = "../../examples/hip/mod.rs"]
mod hip;
#[cfg(target_os = "linux")]
#[path = "../measure.rs"]
mod measure;
#[cfg(target_os = "linux")]
mod per_launch;
#[cfg(target_os = "linux")]
mod soak;
#[cfg(target_os = "linux")]
mod subject;
#[cfg(target_os = "linux")]
mod whole_run;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    type Measurement = (&'static str, fn(&subject::Setup) -> bool, fn(&str));
    let measurements: [Measurement; 3] = [
        ("launch", per_launch::measure, per_launch::run),
        ("run", whole_run::measure, whole_run::run),
        ("soak", soak::measure, soak::run),
    ];
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, measurement, subject] = &words[..]
        && flag == subject::FLAG
    {
        measurements.iter().filter(|it| it.0 == measurement).for_each(|it| it.2(subject));
        return std::process::ExitCode::SUCCESS;
    }
    let chosen = |all: &[&'static str]| {
        let named = Vec::from_iter(all.iter().copied().filter(|it| words.iter().any(|w| w == it)));
        if named.is_empty() { all.to_vec() } else { named }
    };
    let (names, mut is_met) = (chosen(&measurements.map(|it| it.0)), true);
    for tracer in chosen(&["roctracer", "sdk"]) {
        for (name, measure, _) in measurements.into_iter().filter(|it| names.contains(&it.0)) {
            is_met &= measure(&subject::Setup::new(name, tracer));
        }
    }
    u8::from(!is_met).into()
}
