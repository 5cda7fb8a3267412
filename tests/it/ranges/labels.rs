//! What ranges and marks are called.

use std::fmt;

use tracing::field::Empty;
use tracing::{info, info_span};

use crate::ranges::harness::*;
use crate::support::Child;

#[test]
fn a_label_is_the_name_or_the_message_by_default() {
    let calls = calls_of(
        |layer| layer,
        || info_span!("load", rows = 3).in_scope(|| info!(secret = 1, "read {} files", 2)),
    );
    assert_eq!(calls, "+load *read 2 files -");
}

#[test]
fn an_event_without_a_message_goes_by_its_name() {
    let emit = || {
        info!(name: "tick", a = 1);
        info!(a = 1, message = "late", b = 2);
    };
    assert_eq!(calls_of(|layer| layer, emit), "*tick *late");
    assert_eq!(calls_of(|layer| layer.with_fields(true), emit), "*tick a=1 *late a=1 b=2");
}

#[test]
fn fields_and_targets_are_shown_on_request() {
    let run = || {
        let span =
            info_span!(target: "app::io", "load", a = 1, b = "two", c = -0.5, d = true, e = ?[1]);
        span.in_scope(|| info!(target: "app", a = -1, b = %"two", "done"));
        info_span!(target: "app", "bare").in_scope(|| ());
    };
    assert_eq!(
        calls_of(|layer| layer.with_fields(true), run),
        "+load{a=1 b=two c=-0.5 d=true e=[1]} *done a=-1 b=two - +bare -"
    );
    assert_eq!(
        calls_of(|layer| layer.with_target(true), run),
        "+app::io::load *app::done - +app::bare -"
    );
    assert_eq!(
        calls_of(|layer| layer.with_target(true).with_fields(true).with_events(false), run),
        "+app::io::load{a=1 b=two c=-0.5 d=true e=[1]} - +app::bare -"
    );
}

#[test]
fn a_recorded_value_shows_once_from_the_next_entry() {
    let calls = calls_of(
        |layer| layer.with_fields(true),
        || {
            let span = info_span!("decode", tokens = Empty, batch = 1);
            span.in_scope(|| span.record("tokens", 128));
            span.in_scope(|| span.record("tokens", 256).record("batch", 2));
            span.in_scope(|| ());
        },
    );
    assert_eq!(
        calls,
        "+decode{batch=1} - +decode{tokens=128 batch=1} - +decode{tokens=256 batch=2} -"
    );
}

#[test]
fn a_field_whose_debug_logs_and_opens_a_span_leaves_both_labels_whole() {
    struct Chatty;
    impl fmt::Debug for Chatty {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("be")?;
            info_span!("inner", n = 1).in_scope(|| info!(m = 2, "note"));
            f.write_str("fore")
        }
    }
    // Only a global subscriber hears events from inside its own callbacks.
    Child::new().run(|| {
        let recorder = tracing_roctx::Recorder::new();
        install(|layer| layer.with_fields(true).with_recorder(recorder.clone()));
        let span = info_span!("outer", a = ?Chatty, b = Empty);
        span.record("b", tracing::field::debug(Chatty));
        span.in_scope(|| info!(c = ?Chatty, "said"));
        let inner = "+inner{n=1} *note m=2 -";
        let expected =
            format!("{inner} {inner} +outer{{a=before b=before}} {inner} *said c=before -");
        assert_eq!(spelled(&recorder.calls()), expected);
    });
}

#[test]
fn a_panic_in_a_field_spoils_no_later_label() {
    struct Broken;
    impl fmt::Debug for Broken {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("half")?;
            panic!("on purpose")
        }
    }
    let calls = calls_of(
        |layer| layer.with_fields(true),
        || {
            assert!(std::panic::catch_unwind(|| info!(a = ?Broken, "lost")).is_err());
            info_span!("next", a = 1).in_scope(|| info!("fine"));
        },
    );
    assert_eq!(calls, "+next{a=1} *fine -");
}

#[test]
fn the_crates_own_events_never_become_marks() {
    let calls = calls_of(
        |layer| layer,
        || {
            info!(target: "tracing_roctx::gpu::op", "ours");
            info!(target: "tracing_roctx_user", "theirs");
        },
    );
    assert_eq!(calls, "*theirs");
}

fn quotes_and_control_characters_damage_no_output(tool: Tool) {
    let huge = "é".repeat(1 << 20);
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_fields(true));
        let _outer = info_span!("Foo<'_>; [u8; 4]").entered();
        info_span!("a", text = "\",\"x\0y\r\nz\\").in_scope(|| info!("it's\u{85}\x1b[0m"));
        info_span!("b", huge).in_scope(|| tracing_roctx::roctx::mark("'\0;\""));
    }) else {
        return;
    };
    let cut = format!("b{{huge={}", "é".repeat(508));
    let expected = format!("Foo<`_>, [u8, 4](a{{text=`,`x y  z\\}}(*it`s  [0m) {cut}(*` ,`))");
    assert_eq!(trace.outlines(), [expected]);
    if tool == Tool::Rocprofv3 {
        let read = |end| std::fs::read(&files_ending(trace.output.path(), end)[0]).unwrap();
        let json: serde_json::Value = serde_json::from_slice(&read("results.json")).unwrap();
        assert!(json.to_string().contains("Foo<`_>, [u8, 4]"));
        assert!(String::from_utf8_lossy(&read("results.db")).contains("Foo<`_>, [u8, 4]"));
    }
}

under_each_tool!(and_legacy quotes_and_control_characters_damage_no_output);
