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
#[cfg(test)]
mod tests;
mod text;
mod work;

pub(super) use page::Page;
pub(super) use rows::Table;
