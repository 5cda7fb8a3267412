//! The scopes that a round of joining is done with.
//!
//! Dropping a scope releases its span, which must come after the span's totals and events.

use std::sync::Arc;

use crate::activity::attribution::{Releases, Scope};

/// So many scopes are dropped together, while they are still in the cache.
const TOGETHER: usize = 128;

#[derive(Default)]
pub(super) struct PastScopes {
    kept: Vec<Arc<Scope>>,
    releases: Releases,
}

impl PastScopes {
    /// Keeps the span open until [`Self::drop_kept`].
    #[inline(always)]
    pub(super) fn keep(&mut self, scope: Arc<Scope>) {
        if !self.kept.last().is_some_and(|last| Arc::ptr_eq(last, &scope)) {
            self.kept.push(scope);
        }
    }

    /// For a scope whose parent the caller keeps. It is dropped now, if that releases no span yet.
    #[inline(always)]
    pub(super) fn drop_or_keep(&mut self, scope: Arc<Scope>) {
        if !self.releases.take_hold(&scope) {
            self.keep(scope);
        }
    }

    pub(super) fn has_many(&self) -> bool {
        self.kept.len() >= TOGETHER
    }

    /// Call it with no collector locked, and with the totals and events so far sent.
    pub(super) fn drop_kept(&mut self) {
        self.kept.drain(..).for_each(|scope| _ = self.releases.take_hold(&scope));
    }

    /// Lets the spans of all dropped scopes close.
    pub(super) fn release(&mut self) {
        self.releases.send();
    }
}
