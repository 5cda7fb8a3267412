//! Numbers the distinct values that many rows share.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::Index;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(super) struct Interner<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    #[inline]
    pub(super) fn add(&mut self, value: T) -> u32 {
        self.add_with(&value, || value.clone())
    }

    #[inline]
    fn add_with<K: Eq + Hash + ?Sized>(&mut self, key: &K, value: impl FnOnce() -> T) -> u32
    where
        T: Borrow<K>,
    {
        if let Some(&number) = self.numbers.get(key) {
            return number;
        }
        let (value, number) = (value(), self.values.len() as u32);
        self.values.push(value.clone());
        self.numbers.insert(value, number);
        number
    }

    /// In the order of their numbers.
    pub(super) fn values(&self) -> &[T] {
        &self.values
    }
}

impl Interner<Rc<str>> {
    #[inline]
    pub(super) fn add_text(&mut self, text: &str) -> u32 {
        self.add_with(text, || text.into())
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}
