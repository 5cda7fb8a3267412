//! Makes two tests of each `fn(Source)`, named `roctracer` and `sdk`.
//!
//! After the names may come `;` and a block of more tests for each, which call it as `case`.
#![allow(unused_macros, reason = "each set of features uses a part")]

/// With the most real libraries that the environment names.
macro_rules! on_every_source {
    ($($case:ident),+ $(,)? $(; $more:tt)?) => {
        on_both_tracers!([$($case)+] most_real [] [$($more)?]);
    };
}

/// With the stand-in tracers, which can be told to fail.
macro_rules! on_stand_ins {
    ($($case:ident),+ $(,)? $(; $more:tt)?) => {
        on_both_tracers!([$($case)+] stand_in [] [$($more)?]);
    };
}

/// As `on_every_source!`, for what the stand-in HIP cannot show.
macro_rules! on_real_hip {
    ($($case:ident),+ $(,)? $(; $more:tt)?) => {
        on_both_tracers!([$($case)+] on_real_hip ["needs TEST_HIP_DIR"] [$($more)?]);
    };
}

macro_rules! on_both_tracers {
    ([$($case:ident)+] $choose:ident $needs:tt $more:tt) => {
        $(on_both_tracers!($case $choose $needs $more);)+
    };
    ($case:ident $choose:ident [$($needs:literal)?] [$({ $($more:tt)* })?]) => {
        mod $case {
            use super::$case as case;
            on!(roctracer, Roctracer.$choose() $(, $needs)?);
            on!(sdk, Sdk.$choose() $(, $needs)?);
            $($($more)*)?
        }
    };
}

/// One test of `case`. It is ignored if it names what it needs.
macro_rules! on {
    ($test:ident, $source:ident $(.$choose:ident())? $(, $needs:literal)?) => {
        #[test]
        $(#[ignore = $needs])?
        fn $test() {
            #[allow(clippy::useless_conversion, reason = "some cases take more than tracers")]
            case(crate::support::gpu::Source::$source$(.$choose())?.into());
        }
    };
}
