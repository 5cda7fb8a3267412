//! Every figure is right, or says that it is incomplete.
