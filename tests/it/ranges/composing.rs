//! Filters, `reload`, the `log` bridge and the environment.

use tracing::{debug_span, info, info_span};
use tracing_roctx::{Recorder, RoctxLayer};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{registry, reload};

use crate::ranges::harness::*;
use crate::support::Child;

#[test]
fn a_filter_on_the_layer_hides_spans_from_it_alone() {
    Child::new().run(|| {
        let ((coarse, few), (fine, all)) = (recorded(), recorded());
        registry().with(coarse.with_filter(LevelFilter::INFO)).with(fine).init();
        info_span!("a").in_scope(|| debug_span!("b").in_scope(|| info!("m")));
        assert_eq!(spelled(&few.calls()), "+a *m -");
        assert_eq!(spelled(&all.calls()), "+a +b *m - -");
    });
}

#[test]
fn a_layer_added_by_reload_pops_only_what_it_pushed() {
    Child::new().run(|| {
        let (slot, handle) = reload::Layer::new(None::<RoctxLayer>);
        registry().with(slot).with(tracing_subscriber::fmt::layer()).init();
        let (layer, recorder) = recorded();
        let a = info_span!("a");
        a.in_scope(|| {
            handle.reload(layer).unwrap();
            info_span!("b").in_scope(|| ());
        });
        assert_eq!(spelled(&recorder.calls()), "+b -");
        a.in_scope(|| info!("inside"));
        assert_eq!(spelled(&recorder.calls()), "+b - +a *inside -");
    });
}

#[test]
fn a_log_record_shows_its_message_and_its_own_target() {
    Child::new().env("TRACING_ROCTX_FILTER", "cubecl=warn").run(|| {
        let ((plain, short), (full, long)) = (recorded(), recorded());
        registry().with(plain.with_fields(true)).with(full.with_target(true)).init();
        log::warn!(target: "cubecl", "out of memory");
        log::warn!(target: "other", "filtered");
        assert_eq!(spelled(&short.calls()), "*out of memory");
        assert_eq!(spelled(&long.calls()), "*cubecl::out of memory");
    });
}

#[test]
fn variables_override_the_code_and_bad_ones_are_named() {
    let all = "+a{n=1} +b - -";
    for (name, value, expected, is_bad) in [
        ("TRACING_ROCTX_FIELDS", " OFF ", "+a +b - -", false),
        ("TRACING_ROCTX_FIELDS", "", all, false),
        ("TRACING_ROCTX_FIELDS", "maybe", all, true),
        ("TRACING_ROCTX_FILTER", "info", "+a{n=1} -", false),
        ("TRACING_ROCTX_FILTER", " x = WARN , y=debug,", "+b -", false),
        ("TRACING_ROCTX_FILTER", "x=loud", all, true),
        ("TRACING_ROCTX_FILTER", "x[a]=info", all, true),
        ("TRACING_ROCTX", "No", "", false),
        ("TRACING_ROCTX", "2", all, true),
        ("TRACING_ROCTX_LOG", "\x1b[2J", all, true),
    ] {
        let Some(run) = Child::case((name, value)).env(name, value).run(|| {
            let recorder = Recorder::new();
            install(|layer| layer.with_fields(true).with_recorder(recorder.clone()));
            info_span!(target: "x", "a", n = 1)
                .in_scope(|| debug_span!(target: "y", "b").in_scope(|| ()));
            assert_eq!(spelled(&recorder.calls()), expected);
            assert_eq!(tracing_roctx::status().problems().len(), usize::from(is_bad));
        }) else {
            continue;
        };
        assert!(!run.stderr.contains('\x1b'));
        if is_bad { run.assert_one_warning(&[name, "ignored"]) } else { assert_eq!(run.stderr, "") }
    }
}

#[test]
fn the_status_is_printed_on_request() {
    let Some(run) = Child::new().env("TRACING_ROCTX_LOG", "yes").run(|| install(|layer| layer))
    else {
        return;
    };
    assert!(run.stderr.contains("idle: no profiler was detected"), "{}", run.stderr);
}
