//! A list that its members need not leave.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

/// First in, first out. Members that have gone are cleared out before it grows, so it stays in proportion to the
/// others. Dropping an entry runs no code of the member's, so any lock may be held.
pub(crate) struct WeakList<T: ?Sized>(VecDeque<Weak<T>>);

impl<T: ?Sized> Default for WeakList<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: ?Sized> WeakList<T> {
    pub fn push(&mut self, member: Weak<T>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|member| member.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push_back(member);
    }

    pub fn push_front(&mut self, member: Weak<T>) {
        self.0.push_front(member);
    }

    pub fn pop(&mut self) -> Option<Arc<T>> {
        std::iter::from_fn(|| self.0.pop_front()).find_map(|member| member.upgrade())
    }

    /// It can say no when all members have gone.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn members(&self) -> Vec<Arc<T>> {
        self.0.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn take(&mut self) -> impl Iterator<Item = Weak<T>> + use<T> {
        std::mem::take(&mut self.0).into_iter()
    }

    /// Frees what is kept for the members that have gone.
    pub fn trim(&mut self) {
        self.0.retain(|member| member.strong_count() > 0);
        self.0.shrink_to_fit();
    }
}
