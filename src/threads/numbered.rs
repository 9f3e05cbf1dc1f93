//! A map for numbers that mostly come and go in order.

use std::collections::VecDeque;

/// It keeps room for this many without shrinking.
const SMALL: usize = 16;

/// Tasks are held on one core and issued on another. Neighbours in number are neighbours in memory here, so the second
/// core finds them prefetched, where each step of a tree or a hash table would miss its cache.
pub(crate) struct NumberMap<V> {
    /// Sorted. The first and the last have their values, and the gaps between are fewer than the values.
    entries: VecDeque<(u64, Option<V>)>,
    len: usize,
}

impl<V> Default for NumberMap<V> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), len: 0 }
    }
}

impl<V> NumberMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The least number.
    pub fn first(&self) -> Option<u64> {
        self.entries.front().map(|&(number, _)| number)
    }

    pub fn get(&self, number: u64) -> Option<&V> {
        self.entries[self.find(number).ok()?].1.as_ref()
    }

    /// In order of number.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        self.entries.iter().filter_map(|(number, value)| Some((*number, value.as_ref()?)))
    }

    pub fn insert(&mut self, number: u64, value: V) {
        match self.find(number) {
            Ok(at) => self.len += usize::from(self.entries[at].1.replace(value).is_none()),
            Err(at) => {
                self.entries.insert(at, (number, Some(value)));
                self.len += 1;
            }
        }
    }

    pub fn remove(&mut self, number: u64) -> Option<V> {
        let at = self.find(number).ok()?;
        let value = self.entries[at].1.take()?;
        self.len -= 1;
        while self.entries.pop_front_if(|(_, it)| it.is_none()).is_some() {}
        // The other end is left alone otherwise, as another core is writing there.
        while at > 0 && self.entries.pop_back_if(|(_, it)| it.is_none()).is_some() {}
        if self.entries.len() > 2 * self.len {
            self.entries.retain(|(_, it)| it.is_some());
        }
        if self.entries.capacity() > SMALL.max(4 * self.entries.len()) {
            self.entries.shrink_to(2 * self.entries.len());
        }
        Some(value)
    }

    /// Its position, or the one where it belongs.
    fn find(&self, number: u64) -> Result<usize, usize> {
        let Some(offset) = self.first().and_then(|first| number.checked_sub(first)) else { return Err(0) };
        // Numbers differ, so it lies at most this far from the first.
        let last = (offset as usize).min(self.entries.len() - 1);
        match self.entries[last].0 {
            found if found == number => Ok(last),
            found if found < number => Err(last + 1),
            _ => self.entries.binary_search_by_key(&number, |&(number, _)| number),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_and_takes_room_by_its_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ours, mut tree) = (NumberMap::default(), BTreeMap::new());
        for step in 0..20_000u64 {
            let (number, is_filling) = (step / 40 + random.u64(..200), step / 2000 % 2 == 0);
            if random.u8(..10) < if is_filling { 8 } else { 0 } {
                ours.insert(number, step);
                tree.insert(number, step);
            } else {
                assert_eq!(ours.remove(number), tree.remove(&number));
            }
            assert!(ours.iter().eq(tree.iter().map(|(&number, value)| (number, value))));
            assert_eq!((ours.len(), ours.first()), (tree.len(), tree.keys().next().copied()));
            assert_eq!(ours.get(number + 1), tree.get(&(number + 1)));
            assert!(ours.entries.capacity() <= SMALL.max(8 * ours.len()));
        }
    }
}
