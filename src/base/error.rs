//! The crate's one error type.

use std::{fmt, sync::Arc};

/// Why something could not be done. The text names the cause and, where there is one, the remedy.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Unavailable,
    Unsupported,
    Invalid,
    Failed,
}

impl Error {
    /// The library that the call needs is not in use: it is missing, nobody is profiling, or the
    /// crate is switched off.
    pub fn is_unavailable(&self) -> bool {
        self.0.kind == Kind::Unavailable
    }

    /// The library, profiler or build in use cannot do this.
    pub fn is_unsupported(&self) -> bool {
        self.0.kind == Kind::Unsupported
    }

    /// A setting, an argument or a file's content was refused.
    pub fn is_invalid(&self) -> bool {
        self.0.kind == Kind::Invalid
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Kind::Unavailable, message.into())
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(Kind::Unsupported, message.into())
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, message.into())
    }

    /// A library or the operating system reported a failure; `message` quotes it.
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message.into())
    }

    /// The same error with `subject`, such as a file's name, in front of its message.
    #[cfg(any(feature = "json", feature = "thread-trace"))]
    pub(crate) fn about(&self, subject: impl fmt::Display) -> Self {
        Self::new(self.0.kind, format!("{subject}: {}", self.0.message))
    }

    #[cold]
    fn new(kind: Kind, message: String) -> Self {
        Self(Arc::new(Inner { kind, message }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::text::printable(&self.0.message))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
