//! What is worked out once per callsite, and each thread's caches for finding it without a lock.

use std::cell::{Cell, RefCell};
use std::ffi::CString;

use once_cell::sync::Lazy;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;

use super::silence;
use crate::roctx::label::Label;
use crate::sync::ForkSafeMutex;
use crate::{env, status};

const CACHE_SLOTS: usize = 256;

type Cache = [Cell<(u64, Option<&'static Site>)>; CACHE_SLOTS];
type Sites = FxHashMap<u64, &'static Site>;

static ALL: ForkSafeMutex<Sites> = ForkSafeMutex::new(Sites::with_hasher(FxBuildHasher));

thread_local! {
    static BY_CALLSITE: Cache = const { [const { Cell::new((0, None)) }; CACHE_SLOTS] };
    static SEEN_HERE: RefCell<Sites> = const { RefCell::new(Sites::with_hasher(FxBuildHasher)) };
    /// Only spans that were made on this thread: the registry reuses an id on no other, so an entry
    /// is replaced before it can go stale.
    static BY_SPAN: Cache = const { [const { Cell::new((0, None)) }; CACHE_SLOTS] };
}

pub(super) static FILTER: Lazy<Option<Targets>> = Lazy::new(|| {
    let text = env::text("TRACING_ROCTX_FILTER")?;
    let refuse =
        |why: &String| status::warn(format!("TRACING_ROCTX_FILTER={text} is ignored: {why}"));
    parse_filter(&text).inspect_err(refuse).ok()
});

fn parse_filter(text: &str) -> Result<Targets, String> {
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

pub(super) struct Site {
    pub(super) metadata: &'static Metadata<'static>,
    /// Without and with the target.
    labels: [CString; 2],
    pub(super) is_shown: bool,
    /// From the `log` bridge, which has the real target in a field.
    pub(super) is_log: bool,
}

impl Site {
    #[inline]
    pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Self {
        let address = std::ptr::from_ref(metadata).addr() as u64;
        BY_CALLSITE.with(|cache| {
            let slot = &cache[(address >> 6) as usize % CACHE_SLOTS];
            match slot.get() {
                (key, Some(site)) if key == address => site,
                _ => {
                    let site = Self::look_up(address, metadata);
                    slot.set((address, Some(site)));
                    site
                }
            }
        })
    }

    #[cold]
    fn look_up(address: u64, metadata: &'static Metadata<'static>) -> &'static Self {
        // Callsites are static, so this leaks a bounded amount.
        let shared = || {
            *ALL.lock().entry(address).or_insert_with(|| Box::leak(Box::new(Self::new(metadata))))
        };
        let here =
            SEEN_HERE.try_with(|sites| *sites.borrow_mut().entry(address).or_insert_with(shared));
        here.unwrap_or_else(|_| shared())
    }

    fn new(metadata: &'static Metadata<'static>) -> Self {
        let (name, target) = (metadata.name(), metadata.target());
        let is_log = metadata.is_event() && metadata.fields().field("log.target").is_some();
        let is_ours = metadata.is_event() && target.starts_with("tracing_roctx::");
        let is_shown = !is_ours && (is_log || passes_filter(target, metadata.level()));
        if metadata.is_span() {
            silence::saw_span(is_shown);
        }
        let labels = [Label::owned(&[name]), Label::owned(&[target, "::", name])];
        Self { metadata, labels, is_shown, is_log }
    }

    #[inline]
    pub(super) fn label(&'static self, with_target: bool) -> &'static CString {
        &self.labels[usize::from(with_target)]
    }

    #[inline]
    pub(super) fn remember_for(&'static self, key: u64) {
        BY_SPAN.with(|cache| cache[key as usize % CACHE_SLOTS].set((key, Some(self))));
    }

    #[inline]
    pub(super) fn remembered(key: u64) -> Option<&'static Self> {
        let (found, site) = BY_SPAN.with(|cache| cache[key as usize % CACHE_SLOTS].get());
        site.filter(|_| found == key)
    }
}
