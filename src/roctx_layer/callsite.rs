//! What is worked out once per callsite, and each thread's caches for finding it without a lock.

use std::cell::{Cell, RefCell};

use once_cell::sync::Lazy;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tracing::field::Field;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;

use super::diagnose;
use crate::base::sync::ForkSafeMutex;
use crate::base::{env, status};
use crate::roctx::label::{Label, StaticLabel};
use crate::sys::roctx::Terminated;

const CACHE_SLOTS: usize = 256;

type Cache<T> = [Cell<(u64, Option<T>)>; CACHE_SLOTS];
type Callsites = FxHashMap<u64, &'static Callsite>;

static ALL: ForkSafeMutex<Callsites> = ForkSafeMutex::new(Callsites::with_hasher(FxBuildHasher));

thread_local! {
    static BY_CALLSITE: Cache<&'static Callsite> = const { [const { Cell::new((0, None)) }; CACHE_SLOTS] };
    /// Keeps callsites that share a slot of `BY_CALLSITE` away from the lock of `ALL`.
    static SEEN_BY_THREAD: RefCell<Callsites> = const { RefCell::new(Callsites::with_hasher(FxBuildHasher)) };
    /// Holds only spans that were made on this thread. The registry reuses an id only on the thread
    /// that made it, so an entry is replaced before it can go stale.
    static BY_SPAN: Cache<&'static Callsite> = const { [const { Cell::new((0, None)) }; CACHE_SLOTS] };
}

pub(super) static FILTER: Lazy<Option<Targets>> = Lazy::new(|| {
    let text = env::text("TRACING_ROCTX_FILTER")?;
    let refuse =
        |why: &String| status::warn(format!("TRACING_ROCTX_FILTER={text} is ignored: {why}"));
    parse_filter(&text).inspect_err(refuse).ok()
});

pub(crate) fn parse_filter(text: &str) -> Result<Targets, String> {
    let directives: Vec<String> = text
        .split(',')
        .map(|directive| directive.split('=').map(str::trim).collect::<Vec<_>>().join("="))
        .filter(|directive| !directive.is_empty())
        .collect();
    for directive in &directives {
        // `Targets` would take these for a target that nothing has.
        if directive.contains(|c: char| c.is_whitespace() || "[]{};\"'".contains(c)) {
            return Err(format!("`{directive}` is not a level, a target or target=level"));
        }
        directive.parse::<Targets>().map_err(|error| format!("`{directive}`: {error}"))?;
    }
    directives.join(",").parse().map_err(|error| format!("{error}"))
}

pub(super) fn passes_filter(target: &str, level: &Level) -> bool {
    FILTER.as_ref().is_none_or(|filter| filter.would_enable(target, level))
}

pub(super) struct Callsite {
    pub(super) metadata: &'static Metadata<'static>,
    /// The label without and with the target.
    labels: [Terminated<'static>; 2],
    /// ` name=` for each field.
    field_prefixes: Box<[Box<str>]>,
    /// `usize::MAX` if it has no message.
    pub(super) message_index: usize,
    pub(super) is_shown: bool,
    /// An event from the `log` bridge, which puts the record's target in a field.
    pub(super) is_log: bool,
}

impl Callsite {
    #[inline]
    pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Self {
        let cached = BY_CALLSITE.with(|cache| cached(cache, key_of(metadata)));
        cached.unwrap_or_else(|| Self::look_up(metadata))
    }

    #[cold]
    fn look_up(metadata: &'static Metadata<'static>) -> &'static Self {
        let address = key_of(metadata);
        // Callsites are static, so this leaks a bounded amount.
        let shared = || {
            *ALL.lock().entry(address).or_insert_with(|| Box::leak(Box::new(Self::new(metadata))))
        };
        let here = SEEN_BY_THREAD
            .try_with(|sites| *sites.borrow_mut().entry(address).or_insert_with(shared));
        let site = here.unwrap_or_else(|_| shared());
        BY_CALLSITE.with(|cache| slot(cache, address).set((address, Some(site))));
        site
    }

    fn new(metadata: &'static Metadata<'static>) -> Self {
        let (name, target) = (metadata.name(), metadata.target());
        let is_log = metadata.is_event() && metadata.fields().field("log.target").is_some();
        let is_ours = metadata.is_event() && target.starts_with("tracing_roctx::");
        let is_shown = !is_ours && (is_log || passes_filter(target, metadata.level()));
        if metadata.is_span() {
            diagnose::note(diagnose::SPAN | if is_shown { diagnose::SHOWN_SPAN } else { 0 });
        }
        let labels = [Label::of(&[name]), Label::of(&[target, "::", name])]
            .map(|label| Box::leak(Box::new(label)).finish());
        let prefix = |field: Field| Label::of(&[" ", field.name(), "="]).as_str().into();
        let field_prefixes = metadata.fields().iter().map(prefix).collect();
        let message_index = metadata.fields().field("message").map_or(usize::MAX, |it| it.index());
        Self { metadata, labels, field_prefixes, message_index, is_shown, is_log }
    }

    #[inline]
    pub(super) fn prefix_of(&self, field: &Field) -> &str {
        self.field_prefixes.get(field.index()).map_or(" ", |prefix| prefix)
    }

    #[inline]
    pub(super) fn label(&'static self, with_target: bool) -> StaticLabel {
        &self.labels[usize::from(with_target)]
    }

    #[inline]
    pub(super) fn remember_for(&'static self, key: u64) {
        BY_SPAN.with(|cache| slot(cache, key).set((key, Some(self))));
    }

    #[inline]
    pub(super) fn remembered(key: u64) -> Option<&'static Self> {
        BY_SPAN.with(|cache| cached(cache, key))
    }
}

/// The metadata's address, without the low bits that cannot tell two apart.
#[inline(always)]
fn key_of(metadata: &'static Metadata<'static>) -> u64 {
    const { assert!(size_of::<Metadata<'_>>() >= 32) };
    std::ptr::from_ref(metadata).addr() as u64 >> 5
}

#[inline(always)]
fn slot<T>(cache: &Cache<T>, key: u64) -> &Cell<(u64, Option<T>)> {
    &cache[key as usize % CACHE_SLOTS]
}

#[inline(always)]
fn cached<T: Copy>(cache: &Cache<T>, key: u64) -> Option<T> {
    let (found, value) = slot(cache, key).get();
    if found == key { value } else { None }
}
