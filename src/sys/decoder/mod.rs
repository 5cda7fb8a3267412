//! The thread-trace decoder and comgr.
