//! A list that only grows, and is read with no lock.

use std::ops::Index;
use std::sync::OnceLock;

/// It has room for `N` items from the start, so that finding one takes a single load.
pub(crate) struct Table<T, const N: usize>([OnceLock<T>; N]);

impl<T, const N: usize> Default for Table<T, N> {
    fn default() -> Self {
        Self([const { OnceLock::new() }; N])
    }
}

impl<T, const N: usize> Table<T, N> {
    /// Only one thread calls it at a time, and only while there is room.
    pub fn push(&self, item: T) {
        self.0[self.count()].get_or_init(|| item);
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index)?.get()
    }

    pub fn count(&self) -> usize {
        self.iter().count()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().map_while(OnceLock::get)
    }
}

impl<T, const N: usize> Index<usize> for Table<T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.0[index].get().expect("an index comes from the item that was added there")
    }
}
