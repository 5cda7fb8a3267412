//! What to collect, and its text form.

use std::borrow::Cow;
use std::str::FromStr;

use tracing::Metadata;

use crate::base::{Error, env};

/// When a layer collects. `TRACING_ROCTX_CAPTURE` takes the text form, which `parse` reads too:
/// `all`, `regions`, or a window such as `train_step:skip=100,take=5`.
///
/// ```
/// use tracing_roctx::capture::{Capture, Window};
///
/// let typed: Capture = "train_step : SKIP = 100, take=5,".parse()?;
/// assert_eq!(typed, Window::new("train_step").skip(100).take(5).into());
/// # Ok::<(), tracing_roctx::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capture {
    /// All the time, except during an [`exclude`](super::exclude).
    #[default]
    All,
    /// Only while a [`region`](super::region) is alive.
    Regions,
    /// During the chosen occurrences of a span, and while a region is alive.
    Window(Window),
}

/// Chosen occurrences of a span.
///
/// **An occurrence is one span**, counted from 0 as spans are made. Collection runs from its first
/// entry to its close, so all polls of an async span are one occurrence. For a span that is made
/// once and entered many times, use [`per_entry`](Self::per_entry).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Window {
    pub(super) span: Cow<'static, str>,
    pub(super) skip: u64,
    take: Option<u64>,
    every: u64,
    pub(super) per_entry: bool,
}

impl Window {
    /// Every occurrence of the span `name`, or `target::name`. The target may be shortened to its
    /// first or last parts.
    pub fn new(span: impl Into<Cow<'static, str>>) -> Self {
        Self { span: span.into(), skip: 0, take: None, every: 1, per_entry: false }
    }

    /// Leaves the first `count` occurrences out (`skip=N`).
    pub fn skip(self, count: u64) -> Self {
        Self { skip: count, ..self }
    }

    /// Stops once `count` occurrences have been collected (`take=N`). At least 1.
    pub fn take(self, count: u64) -> Self {
        Self { take: Some(count), ..self }
    }

    /// Collects one occurrence in `count`, starting with the first one that is not skipped
    /// (`every=N`). At least 1.
    pub fn every(self, count: u64) -> Self {
        Self { every: count, ..self }
    }

    /// Makes each entry an occurrence, which lasts until its exit (`per=entry`). An async span is
    /// entered at every poll.
    pub fn per_entry(self) -> Self {
        Self { per_entry: true, ..self }
    }

    pub(super) fn chooses(&self, occurrence: u64) -> bool {
        occurrence.checked_sub(self.skip).is_some_and(|n| {
            n.checked_rem(self.every) == Some(0)
                && self.take.is_none_or(|take| n / self.every < take)
        })
    }

    pub(super) fn matches(&self, span: &Metadata<'_>) -> bool {
        let Some(lead) = self.span.strip_suffix(span.name()) else { return false };
        let target = span.target();
        lead.is_empty()
            || lead.strip_suffix("::").is_some_and(|path| {
                target
                    .strip_prefix(path)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
                    || target.strip_suffix(path).is_some_and(|rest| rest.ends_with("::"))
            })
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.span.is_empty() {
            Err(Error::invalid("the span's name is missing"))
        } else if self.take == Some(0) {
            Err(Error::invalid("`take=0` would collect nothing"))
        } else if self.every == 0 {
            Err(Error::invalid("`every=0` must be at least 1"))
        } else {
            Ok(())
        }
    }

    fn with_option(self, key: &str, value: &str) -> Result<Self, Error> {
        let refuse = |why: &str| Error::invalid(format!("`{key}={value}` {why}"));
        let count = || value.replace('_', "").parse().map_err(|_| refuse("needs a whole number"));
        match (key, value.to_ascii_lowercase().as_str()) {
            ("skip", _) => Ok(self.skip(count()?)),
            ("take", _) => Ok(self.take(count()?)),
            ("every", _) => Ok(self.every(count()?)),
            ("per", "entry") => Ok(self.per_entry()),
            ("per", "span") => Ok(self),
            ("per", _) => Err(refuse("must be `per=span` or `per=entry`")),
            _ => Err(refuse("is unknown: the keys are skip, take, every and per")),
        }
    }
}

impl From<Window> for Capture {
    fn from(window: Window) -> Self {
        Self::Window(window)
    }
}

impl FromStr for Capture {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = unquoted(text.trim()).trim_matches(|c: char| c == ',' || c.is_whitespace());
        if text.eq_ignore_ascii_case("regions") {
            Ok(Self::Regions)
        } else if text.eq_ignore_ascii_case("all") || env::parse_switch(text) == Some(false) {
            Ok(Self::All)
        } else if env::parse_switch(text).is_some() {
            Err(Error::invalid(format!("`{text}` is not `regions`, `all` or a span's name")))
        } else {
            parse_window(text).map(Self::Window)
        }
    }
}

/// Docker's `--env-file` and the like leave the quotes in a value.
fn unquoted(text: &str) -> &str {
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

fn parse_window(text: &str) -> Result<Window, Error> {
    let (span, options) = match text.rsplit_once(':') {
        Some((span, options)) if !span.ends_with(':') => (span, options),
        _ => (text, ""),
    };
    if span.contains('=') {
        return Err(Error::invalid(format!(
            "`{span}` is no span name: write the name, one colon, then the options with commas"
        )));
    }
    let mut window = Window::new(span.split("::").map(str::trim).collect::<Vec<_>>().join("::"));
    let options = options.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut keys = Vec::new();
    for option in options.split(|c: char| c == ',' || c.is_whitespace()).filter(|o| !o.is_empty()) {
        let Some((key, value)) = option.split_once('=') else {
            return Err(Error::invalid(format!("`{option}` is not of the form key=value")));
        };
        let key = key.to_ascii_lowercase();
        if keys.contains(&key) {
            return Err(Error::invalid(format!("`{key}` is given twice")));
        }
        window = window.with_option(&key, value)?;
        keys.push(key);
    }
    window.check().map(|()| window)
}
