//! Tells the caller how much of the input has been read.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const STEP_BYTES: u64 = 1 << 20;

pub(super) type Callback<'a> = Box<dyn FnMut(&Path, f64) + 'a>;

pub(super) struct Progress<'a> {
    callback: RefCell<Option<Callback<'a>>>,
    total_bytes: u64,
    /// The size of the files before the one that is being read.
    finished_bytes: Cell<u64>,
    told_bytes: Cell<u64>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(callback: Option<Callback<'a>>, total_bytes: u64) -> Self {
        let (finished_bytes, told_bytes) = Default::default();
        Self { callback: RefCell::new(callback), total_bytes, finished_bytes, told_bytes }
    }

    /// Opens a file whose reading is progress.
    pub(super) fn open<'b>(&'b self, path: &'b Path) -> io::Result<Counted<'b, 'a>> {
        Ok(Counted { file: File::open(path)?, path, bytes: 0, progress: self })
    }

    pub(super) fn within_file(&self, path: &Path, bytes: u64) {
        let bytes = self.finished_bytes.get() + bytes;
        if bytes >= self.told_bytes.get() + STEP_BYTES {
            self.tell(path, bytes);
        }
    }

    pub(super) fn finish_file(&self, path: &Path, bytes: u64) {
        self.finished_bytes.set(self.finished_bytes.get() + bytes);
        self.tell(path, self.finished_bytes.get());
    }

    fn tell(&self, path: &Path, bytes: u64) {
        self.told_bytes.set(bytes.max(self.told_bytes.get()));
        if let Some(callback) = &mut *self.callback.borrow_mut() {
            callback(
                path,
                (self.told_bytes.get() as f64 / self.total_bytes.max(1) as f64).min(1.0),
            );
        }
    }
}

pub(super) struct Counted<'b, 'a> {
    file: File,
    path: &'b Path,
    bytes: u64,
    progress: &'b Progress<'a>,
}

impl Read for Counted<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.bytes += count as u64;
        self.progress.within_file(self.path, self.bytes);
        Ok(count)
    }
}
