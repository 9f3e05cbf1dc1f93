//! The items that wait, and which of them make the next batch. It has no clock and no threads.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

/// A bucket's key of any type, with its hash.
#[derive(Clone)]
pub(super) struct Key(u64, Arc<dyn AnyKey>);

trait AnyKey: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<K: Eq + Any + Send + Sync> AnyKey for K {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Key {
    pub fn new(key: impl Hash + Eq + Any + Send + Sync) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(&key), Arc::new(key))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        AnyKey::equals(&*self.1, &*other.1)
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

struct Entry<T> {
    item: T,
    size: usize,
    key: Option<Key>,
}

#[derive(Default)]
struct Bucket {
    members: BTreeSet<u64>,
    size: u128,
}

/// Items are numbered in the order of their arrival.
pub(super) struct Queue<T> {
    max_batch: usize,
    next: u64,
    entries: BTreeMap<u64, Entry<T>>,
    /// None is empty.
    buckets: HashMap<Option<Key>, Bucket, foldhash::fast::RandomState>,
    /// The first member of each bucket that has a whole batch.
    full: BTreeSet<u64>,
}

impl<T> Queue<T> {
    pub fn new(max_batch: usize) -> Self {
        let (entries, buckets, full) = Default::default();
        Self { max_batch, next: 0, entries, buckets, full }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// `size` is at most that of a batch.
    pub fn push(&mut self, item: T, size: usize, key: Option<Key>) -> u64 {
        let number = self.next;
        self.next += 1;
        self.edit(&key, |bucket| {
            bucket.members.insert(number);
            bucket.size += size as u128;
        });
        self.entries.insert(number, Entry { item, size, key });
        number
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        let Entry { item, size, key } = self.entries.remove(&number)?;
        self.edit(&key, |bucket| {
            bucket.members.remove(&number);
            bucket.size -= size as u128;
        });
        Some(item)
    }

    fn edit(&mut self, key: &Option<Key>, change: impl FnOnce(&mut Bucket)) {
        let bucket = self.buckets.entry(key.clone()).or_default();
        bucket.members.first().map(|first| self.full.remove(first));
        change(bucket);
        match bucket.members.first() {
            Some(&first) if bucket.size >= self.max_batch as u128 => _ = self.full.insert(first),
            Some(_) => {}
            None => _ = self.buckets.remove(key),
        }
    }

    pub fn oldest(&self) -> Option<&T> {
        self.entries.first_key_value().map(|(_, entry)| &entry.item)
    }

    /// The first item of the next batch: the oldest if it `is_due`, and else the oldest that has a whole batch.
    pub fn next_batch(&self, is_due: impl FnOnce(&T) -> bool) -> Option<u64> {
        let (&oldest, entry) = self.entries.first_key_value()?;
        if is_due(&entry.item) { Some(oldest) } else { self.full.first().copied() }
    }

    /// Takes out the batch that begins with `first`.
    pub fn take_batch(&mut self, first: u64) -> Vec<T> {
        let bucket = self.entries.get(&first).and_then(|entry| self.buckets.get(&entry.key));
        let fitting = bucket.into_iter().flat_map(|it| &it.members).scan(self.max_batch, |room, number| {
            *room = room.checked_sub(self.entries.get(number)?.size)?;
            Some(*number)
        });
        Vec::from_iter(fitting).into_iter().filter_map(|number| self.remove(number)).collect()
    }
}
