//! How a capture setting is read, and what is said when it achieves nothing.

use tracing::{info, info_span};
use tracing_roctx::capture::{self, Capture, Window};

use crate::ranges::harness::*;
use crate::support::Child;

#[test]
fn a_window_as_people_type_it_means_the_clean_one() {
    let clean = Capture::from(Window::new("train_step").skip(1000).take(5));
    for typed in [
        "train_step:skip=1000,take=5",
        "  train_step : SKIP = 1000 , Take=5, ",
        "train_step:take=5 skip=1_000\r\n",
        "\"train_step:skip=1000,,take=5,per=span,every=1\"",
    ] {
        assert_eq!(typed.parse::<Capture>().unwrap(), clean, "{typed}");
    }
    for (typed, expected) in [
        ("app :: step", Window::new("app::step").into()),
        ("app::step:every=7,PER=Entry", Window::new("app::step").every(7).per_entry().into()),
        ("HTTP request:", Window::new("HTTP request").into()),
        ("REGIONS,", Capture::Regions),
        ("off", Capture::All),
    ] {
        assert_eq!(typed.parse::<Capture>().unwrap(), expected, "{typed}");
    }
}

#[test]
fn a_malformed_window_is_refused_with_the_wrong_part() {
    for (typed, part) in [
        ("s:skip=x", "`skip=x`"),
        ("s:skip=-1", "`skip=-1`"),
        ("s:take=1.5", "`take=1.5`"),
        ("s:take=99999999999999999999", "`take=9999"),
        ("s:take=0", "`take=0`"),
        ("s:every=0", "`every=0`"),
        ("s:skip", "`skip`"),
        ("s:skip=1;take=2", "`skip=1;take=2`"),
        ("s:skip=1,SKIP=2", "`skip` is given twice"),
        ("s:per=poll", "`per=poll`"),
        ("s,skip=1", "`s,skip=1`"),
        ("s::skip=1", "`s::skip=1`"),
        (":skip=1", "name is missing"),
        ("on", "`on`"),
    ] {
        let error = typed.parse::<Capture>().unwrap_err();
        assert!(error.is_invalid() && error.to_string().contains(part), "{typed}: {error}");
    }
}

#[test]
fn a_target_narrows_a_window() {
    for (name, expected) in [
        ("step", "+step *1 - +step *2 -"),
        ("app::train::step", "+step *1 -"),
        ("train::step", "+step *1 -"),
        ("app::step", "+step *1 -"),
        ("rain::step", ""),
        ("tep", ""),
    ] {
        let calls = calls_of(
            |layer| layer.with_capture(Window::new(name)),
            || {
                info_span!(target: "app::train", "step").in_scope(|| info!("1"));
                info_span!(target: "other", "step").in_scope(|| info!("2"));
            },
        );
        let ranges = calls.split(' ').filter(|call| !["Pause", "Resume"].contains(call));
        assert_eq!(ranges.collect::<Vec<_>>().join(" "), expected, "{name}");
    }
}

#[test]
fn entries_of_a_long_lived_span_can_be_the_occurrences() {
    let window = Window::new("forward").skip(2).take(2).per_entry();
    let calls = calls_of(
        |layer| layer.with_capture(window),
        || {
            let span = info_span!("forward");
            (0..9).for_each(|n| span.in_scope(|| info!("{n}")));
        },
    );
    assert_eq!(calls, "Pause Resume +forward *2 - Pause Resume +forward *3 - Pause Resume");
}

#[test]
fn nothing_is_formatted_during_a_pause_and_no_stale_value_shows_after_it() {
    struct Costly;
    impl std::fmt::Debug for Costly {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("formatted during a pause")
        }
    }
    let Some(trace) = Profile::new(Tool::StandIn).run(|| {
        install(|layer| layer.with_fields(true));
        let kept = info_span!("kept", a = 1, b = 2);
        let pause = capture::exclude();
        info_span!("s", x = ?Costly).in_scope(|| info!(x = ?Costly, "{:?}", Costly));
        kept.record("a", tracing::field::debug(Costly));
        drop(pause);
        kept.in_scope(|| ());
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["kept{b=2}"]);
    assert_eq!(trace.log.lines().count(), ["name-thread", "pause", "resume", "push", "pop"].len());
}

#[test]
fn a_capture_that_records_nothing_says_why_at_the_end() {
    for (setting, parts) in [
        ("trian_step:take=1", &["no span `trian_step` ran", "`train_step`"][..]),
        ("model::train_step", &["`it::ranges::capture_settings::train_step`"]),
        ("train_step:skip=100", &["made 3 times", "skip=100"]),
        ("forward:skip=2", &["entered 3 times", "per=entry"]),
        ("regions", &["opened none"]),
        ("", &["--selected-regions", "nothing resumed"]),
    ] {
        let profile = Profile::case(Tool::StandIn, setting).option("--selected-regions");
        let Some(trace) = profile.env("TRACING_ROCTX_CAPTURE", setting).run(|| {
            install(|layer| layer);
            let forward = info_span!("forward");
            (0..3).for_each(|_| info_span!("train_step").in_scope(|| forward.in_scope(|| ())));
        }) else {
            continue;
        };
        assert_eq!(trace.rows, []);
        trace.run.assert_one_warning(parts);
    }
}

#[test]
fn a_capture_that_cannot_work_warns_once() {
    let (sdk, legacy) = (stand_in(SDK_NAME, &[]), stand_in(LEGACY_NAME, &["-DLEGACY"]));
    for (library, setting, parts) in [
        ("".into(), "", &["no profiler", "rocprofv3 --marker-trace"][..]),
        ("".into(), "step:take=1", &["no profiler", "rocprofv3 --marker-trace"]),
        (legacy, "regions", &["has no roctxProfilerPause", "rocprofv3 --marker-trace"]),
        (sdk, "", &["changes nothing", "--selected-regions", "TRACING_ROCTX_CAPTURE=regions"]),
    ] {
        let child = Child::case(parts.to_vec().join(setting)).env("TRACING_ROCTX_LIB", library);
        let Some(run) = child.env("TRACING_ROCTX_CAPTURE", setting).run(|| {
            install(|layer| layer);
            for _ in 0..3 {
                let _region = (!setting.starts_with("step")).then(capture::region);
                info_span!("step").in_scope(|| ());
            }
        }) else {
            continue;
        };
        run.assert_one_warning(parts);
    }
}

#[test]
fn selected_regions_alone_are_resumed_where_rocprofv3_hears_that() {
    for (version, resumes) in [(Some(10100), 0), (Some(10302), 1), (None, 1)] {
        let library =
            version.map_or_else(|| stand_in(SDK_NAME, &[]).display().to_string(), stand_ins);
        let profile = Profile::case(Tool::StandIn, version).env("LD_PRELOAD", library);
        let profile = profile.env("ROCPROF_MARKER_API_TRACE", "").option("--selected-regions");
        let Some(trace) = profile.run(|| drop(capture::region())) else { continue };
        assert_eq!(trace.log.matches(" resume").count(), resumes, "{version:?}");
        assert_eq!(trace.run.stderr.contains("capture cannot work"), resumes == 0, "{version:?}");
    }
}

#[test]
fn a_pause_by_other_code_does_not_make_ours_a_second_one() {
    let library = stand_in(SDK_NAME, &[]);
    let Some(trace) = Profile::new(Tool::StandIn).run(|| {
        install(|layer| layer);
        // SAFETY: it is the stand-in, which is loaded already, and this is the function's type.
        unsafe {
            let library = libloading::Library::new(&library).unwrap();
            library.get::<extern "C" fn(u64) -> i32>("roctxProfilerPause").unwrap()(0);
        }
        drop(capture::exclude());
        info_span!("after").in_scope(|| ());
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["after"]);
}

#[test]
fn a_profiler_that_counts_resumes_gets_no_spare_one() {
    let profile = Profile::new(Tool::StandIn).option("--selected-regions");
    let Some(trace) = profile.option("--selected-regions-ref-count").run(|| {
        (0..2).for_each(|_| drop(capture::region()));
    }) else {
        return;
    };
    assert_eq!(trace.log.matches(" pause").count(), 2);
}
