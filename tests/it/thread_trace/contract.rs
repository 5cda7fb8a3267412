//! Tests that run on both versions of the stand-in decoder, and on AMD's decoder.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing_roctx::thread_trace::{
    Address, CodeTable, Decoder, InstructionText, Line, NoText, Summary, Trace,
};

use crate::thread_trace::fixtures::{self, assert_says, mutated};

/// A decoder, a trace with a taken branch, and its code.
pub struct Setup {
    pub decoder: Decoder,
    pub bytes: Vec<u8>,
    pub table: CodeTable,
}

impl Setup {
    fn trace(&self) -> Trace {
        Trace::new(self.bytes.clone()).unwrap()
    }

    fn summary(&self, text: &dyn InstructionText) -> Summary {
        self.decoder.summarize(&self.trace(), text).unwrap()
    }

    /// How many instructions get an address with this text.
    fn addressed(&self, text: impl Fn(Address) -> Option<Line<'static>>) -> u64 {
        self.summary(&Text(text)).kernels[0].addressed_instructions
    }
}

/// A closure as an `InstructionText`.
struct Text<F>(F);

impl<F: Fn(Address) -> Option<Line<'static>>> InstructionText for Text<F> {
    fn instruction(&self, at: Address) -> Option<Line<'_>> {
        self.0(at)
    }
}

fn on_standin(flags: &[&str]) -> Setup {
    let decoder = Decoder::load_from(fixtures::standin_file(fixtures::LIBRARY, flags)).unwrap();
    Setup { decoder, bytes: fixtures::trace_bytes(fixtures::SCRIPT), table: fixtures::table() }
}

macro_rules! on_each_decoder {
    ($($name:ident),+ $(,)?) => {
        mod standin {
            $(#[test]
            fn $name() {
                super::$name(&super::on_standin(&[]));
            })+
        }
        mod standin_0_2 {
            $(#[test]
            fn $name() {
                super::$name(&super::on_standin(&["-DVERSION_0_2"]));
            })+
        }
        mod amd_build {
            $(#[test]
            #[ignore = "needs TEST_DECODER_DIR, TEST_OBJDUMP and ../shared/data"]
            fn $name() {
                super::$name(&crate::thread_trace::amd_build::setup());
            })+
        }
    };
}

on_each_decoder! {
    totals_need_no_text,
    text_is_cleaned_up_for_the_decoder,
    useless_text_cannot_hang_the_decoder,
    a_panic_reaches_the_caller,
    a_visitor_that_decodes_is_refused,
    threads_agree,
    a_cut_is_never_silent_inside_a_block,
    damaged_traces_are_survived,
    the_library_describes_its_numbers,
}

fn totals_need_no_text(setup: &Setup) {
    let [with, without] = [setup.summary(&setup.table), setup.summary(&NoText)];
    assert!(with.is_complete() && without.is_complete());
    let ([with], [without]) = (&with.kernels[..], &without.kernels[..]) else { panic!() };
    assert!(with.instructions.hits > 0);
    assert_eq!(with.addressed_instructions, with.instructions.hits);
    assert_eq!((without.addressed_instructions, without.hotspots.len()), (0, 0));
    assert_eq!((&with.categories, &with.states), (&without.categories, &without.states));
    assert_eq!((with.entry, &with.occupancy), (without.entry, &without.occupancy));
}

fn text_is_cleaned_up_for_the_decoder(setup: &Setup) {
    let addressed = setup.addressed(|at| {
        let line = setup.table.instruction(at)?;
        Some(Line::new(format!("\t{}  // 1600: BF870091 <k+0x1c>\n", line.text), line.size))
    });
    assert_eq!(addressed, setup.summary(&NoText).kernels[0].instructions.hits);
}

fn useless_text_cannot_hang_the_decoder(setup: &Setup) {
    for (text, size) in [("", 4), (" \t", 4), ("\0s_nop", 4), ("s_nop 0", 0), ("?", 4)] {
        let addressed = setup.addressed(|_| Some(Line::new(Cow::Borrowed(text), size)));
        // AMD's decoder gives each wave's first instruction the entry point, whatever the text.
        assert!(addressed <= 2, "{text:?}: {addressed}");
    }
}

fn a_panic_reaches_the_caller(setup: &Setup) {
    let expected = setup.summary(&setup.table);
    let mut calls = 0;
    let visit = catch_unwind(AssertUnwindSafe(|| {
        setup.decoder.visit(&setup.trace(), &setup.table, |_| {
            calls += 1;
            std::panic::panic_any(7u8)
        })
    }));
    assert_eq!((visit.unwrap_err().downcast_ref(), calls), (Some(&7u8), 1));
    let lookup = catch_unwind(AssertUnwindSafe(|| setup.addressed(|_| std::panic::panic_any(8u8))));
    assert_eq!(lookup.unwrap_err().downcast_ref(), Some(&8u8));
    assert_eq!(setup.summary(&setup.table), expected);
}

fn a_visitor_that_decodes_is_refused(setup: &Setup) {
    let (trace, mut inner) = (setup.trace(), Vec::new());
    let visitor = |_: tracing_roctx::thread_trace::Record<'_>| {
        inner.push(setup.decoder.summarize(&trace, &NoText).unwrap_err());
    };
    assert!(setup.decoder.visit(&trace, &NoText, visitor).unwrap().is_complete());
    assert!(inner.len() > 1 && inner.iter().all(|error| error.is_unsupported()));
}

fn threads_agree(setup: &Setup) {
    let start = std::sync::Barrier::new(8);
    let summaries: Vec<Summary> = std::thread::scope(|scope| {
        let work = || {
            start.wait();
            [(); 25].map(|()| setup.summary(&setup.table))
        };
        [(); 8].map(|()| scope.spawn(work)).into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    let alone = setup.summary(&setup.table);
    assert!(summaries.iter().all(|summary| *summary == alone));
}

fn a_cut_is_never_silent_inside_a_block(setup: &Setup) {
    let step = (setup.bytes.len() / 300) | 1;
    for length in (0..setup.bytes.len()).step_by(step).filter(|length| length % 32 != 0) {
        let trace = Trace::new(setup.bytes[..length].to_vec());
        if let Ok(summary) = trace.and_then(|it| setup.decoder.summarize(&it, &setup.table)) {
            assert!(summary.kernels.iter().all(|kernel| !kernel.is_complete));
            assert_says(summary, &["INCOMPLETE: trace: cut short"]);
        }
    }
}

fn damaged_traces_are_survived(setup: &Setup) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut noticed = 0;
    for _ in 0..400 {
        let trace = Trace::new(mutated(&mut random, &setup.bytes));
        match trace.and_then(|trace| setup.decoder.summarize(&trace, &setup.table)) {
            Ok(summary) => {
                assert_eq!(summary.to_string().contains("INCOMPLETE"), !summary.is_complete());
                noticed += u32::from(!summary.is_complete());
            }
            Err(_) => noticed += 1,
        }
    }
    assert!(noticed >= 100, "{noticed}");
}

fn the_library_describes_its_numbers(setup: &Setup) {
    assert_says(setup.decoder.info_text(1).to_lowercase(), &["lost"]);
    assert_says(setup.decoder.status_text(4).to_lowercase(), &["invalid"]);
    assert!(!setup.decoder.info_text(u32::MAX).is_empty());
    assert!(setup.decoder.library().ends_with(fixtures::LIBRARY));
    assert!(setup.decoder.dump(&setup.trace(), |_, _, _| {}).unwrap_err().is_unsupported());
}
