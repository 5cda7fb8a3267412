//! What is particular to rocprofiler-sdk.

/// Makes a test of each `fn(Source)` on the most real SDK that the environment names.
macro_rules! on_sdk {
    ($($case:ident),+ $(,)?) => {
        $(mod $case {
            use super::$case as case;
            on!(sdk, Sdk.most_real());
        })+
    };
}

mod attribution;
mod start_and_exit;
mod streams;
