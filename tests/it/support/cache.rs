//! Files that tests make once and share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

/// Writes a file so that other tests never see a part of it.
pub fn write_whole(path: &Path, bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    std::fs::write(&file, bytes).unwrap();
    file.persist(path).unwrap();
}

/// A path under `target` that is the same for the same `key`.
pub fn scratch(prefix: &str, key: impl Hash) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{prefix}-{:016x}", hasher.finish()))
}
