//! The report as tables: which of them show, their cells, and their form as text.
//!
//! Any form can be drawn from a `Page`. It uses `labels`, `notes`, `report` and `base`.

mod cells;
mod host;
mod kernels;
mod occurrences;
mod page;
mod processes;
mod rows;
mod spans;
mod text;
mod work;

#[allow(unused_imports)]
pub(super) use page::Page;
#[allow(unused_imports)]
pub(super) use rows::Table;
