//! The names of operations in the timeline. Perfetto adds slices up by name, so each kernel needs
//! its own.

use std::borrow::Cow;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::text::cut;
use crate::record::Name;

/// Every event repeats its name, and a kernel's can take many kilobytes.
const MAX_NAME_BYTES: usize = 1024;

/// Past this many names, a new one always shows its code id.
const MAX_NAMES: usize = 64 * 1024;

/// The first code that ran under each name, by the name's hash.
#[derive(Default)]
pub(super) struct OpNames(FxHashMap<u64, Option<u64>>);

impl OpNames {
    /// The first kernel of a name keeps it. Other code of that name gets its id added.
    pub(super) fn of<'a>(&mut self, name: &'a Name) -> Cow<'a, str> {
        let (hash, code_id) = (FxBuildHasher.hash_one(name.as_str()), name.code_id());
        let first = match self.0.len() {
            MAX_NAMES.. => self.0.get(&hash).copied().flatten(),
            _ => *self.0.entry(hash).or_insert(code_id),
        };
        let text = shortened(name.as_str());
        match code_id {
            _ if code_id == first => text,
            Some(code_id) => format!("{text} [{code_id:016x}]").into(),
            None => format!("{text} [unknown code]").into(),
        }
    }
}

/// A name that is too long ends with a hash of the whole of it.
pub(super) fn shortened(name: &str) -> Cow<'_, str> {
    match cut(name, MAX_NAME_BYTES) {
        whole if whole.len() == name.len() => whole.into(),
        start => format!("{start}…{:016x}", FxBuildHasher.hash_one(name)).into(),
    }
}
