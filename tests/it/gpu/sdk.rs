//! What is particular to rocprofiler-sdk.
