//! A map from the regions of one array, which finds those that overlap another.
//!
//! It is a treap whose nodes know the bounding rectangle and a summary of their subtrees. Regions are sorted by
//! the magnitude of their height and width, and then along a Z curve, so that rows, columns and tiles each get
//! tight rectangles. Its first few entries lie in a plain list, which is quicker to scan than a tree is to keep.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use smallvec::SmallVec;

use super::region::{Rectangle, Region, UNTILED};

const FEW: usize = 24;

/// A value whose subtrees a search can skip.
pub(crate) trait Summarize {
    type Summary: Copy;

    fn summary(&self) -> Self::Summary;
    fn combine(a: Self::Summary, b: Self::Summary) -> Self::Summary;
}

/// A value that is found by its region alone.
#[derive(Default)]
pub(crate) struct Plain<V>(pub V);

impl<V> Summarize for Plain<V> {
    type Summary = ();

    fn summary(&self) {}
    fn combine((): (), (): ()) {}
}

pub(crate) struct RegionTree<V: Summarize> {
    /// Empty while there is a root.
    few: Vec<(Region, V)>,
    root: Link<V>,
    /// The entries under the root.
    len: usize,
    /// That of the array's tiles, once the tree has met one.
    pitch: usize,
}

type Link<V> = Option<Box<Node<V>>>;

struct Node<V: Summarize> {
    key: Key,
    priority: u64,
    /// Absent only during an edit.
    value: Option<V>,
    bounds: Rectangle,
    summary: V::Summary,
    children: [Link<V>; 2],
}

#[derive(Clone, Copy)]
struct Key {
    region: Region,
    rectangle: Rectangle,
    /// Those of its height and width.
    magnitudes: [u32; 2],
}

impl Key {
    fn compare(&self, other: &Self) -> Ordering {
        let (a, b) = (&self.rectangle, &other.rectangle);
        let [down, across] = self.magnitudes;
        (down, across).cmp(&other.magnitudes.into()).then_with(|| {
            let (rows, columns) = ((a.top ^ b.top) >> down, (a.left ^ b.left) >> across);
            match rows | columns {
                0 => self.region.cmp(&other.region),
                _ if rows.leading_zeros() <= columns.leading_zeros() => a.top.cmp(&b.top),
                _ => a.left.cmp(&b.left),
            }
        })
    }
}

impl<V: Summarize> Default for RegionTree<V> {
    fn default() -> Self {
        Self { few: Vec::new(), root: None, len: 0, pitch: UNTILED }
    }
}

impl<V: Summarize> RegionTree<V> {
    pub fn len(&self) -> usize {
        self.few.len() + self.len
    }

    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// That of all values, if there are any.
    pub fn summary(&self) -> Option<V::Summary> {
        let few = self.few.iter().map(|(_, value)| value.summary());
        few.chain(self.root.as_ref().map(|root| root.summary)).reduce(V::combine)
    }

    /// Lets `change` add, alter or remove the value of exactly this region.
    pub fn edit<R>(&mut self, region: &Region, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        self.note_pitch(region);
        if self.root.is_some() {
            return self.edit_tree(region, change);
        }
        let mut slot =
            self.few.iter().rposition(|(known, _)| known == region).map(|at| self.few.swap_remove(at).1);
        let result = change(&mut slot);
        self.few.extend(slot.map(|value| (*region, value)));
        if self.few.len() > FEW {
            self.plant();
        }
        result
    }

    #[cold]
    fn plant(&mut self) {
        for (region, value) in std::mem::take(&mut self.few) {
            self.edit_tree(&region, |slot| *slot = Some(value));
        }
    }

    #[inline(never)]
    fn edit_tree<R>(&mut self, region: &Region, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        let (key, len) = (self.key(region), &mut self.len);
        edit(&mut self.root, &key, |slot| {
            *len -= usize::from(slot.is_some());
            let result = change(slot);
            *len += usize::from(slot.is_some());
            result
        })
    }

    pub fn insert(&mut self, region: &Region, value: V) {
        self.edit(region, |slot| *slot = Some(value));
    }

    pub fn remove(&mut self, region: &Region) -> Option<V> {
        self.edit(region, Option::take)
    }

    /// The entries that overlap `region` and whose summaries are `wanted`. A summary has to be wanted if any
    /// that it was combined from is.
    pub fn overlapping<W: Fn(V::Summary) -> bool>(
        &mut self,
        region: &Region,
        wanted: W,
    ) -> impl Iterator<Item = (Region, &V)> + use<'_, V, W> {
        self.search(region, move |summary| wanted(summary).then_some(0))
    }

    /// The same, where a summary that is wanted has a score. Of two subtrees, the higher comes first.
    pub fn search<S: Fn(V::Summary) -> Option<u64>>(
        &mut self,
        region: &Region,
        score: S,
    ) -> impl Iterator<Item = (Region, &V)> + use<'_, V, S> {
        self.note_pitch(region);
        let (region, mut few) = (*region, self.few.iter());
        let rectangle = self.root.as_ref().map(|_| region.bounds(self.pitch));
        let mut stack = SmallVec::<[&Node<V>; 24]>::new();
        self.root.iter().for_each(|root| stack.push(root));
        std::iter::from_fn(move || {
            let Some(rectangle) = &rectangle else {
                let found =
                    few.find(|(known, value)| known.overlaps(&region) && score(value.summary()).is_some());
                return found.map(|(known, value)| (*known, value));
            };
            loop {
                let node = stack.pop()?;
                count_visit();
                if !node.bounds.meets(rectangle) || score(node.summary).is_none() {
                    continue;
                }
                let [left, right] = node.children.each_ref().map(Option::as_deref);
                let of = |child: Option<&Node<V>>| child.and_then(|child| score(child.summary));
                for child in if of(right) > of(left) { [left, right] } else { [right, left] } {
                    child.into_iter().for_each(|child| stack.push(child));
                }
                let overlaps = node.key.rectangle.meets(rectangle) && node.key.region.overlaps(&region);
                if let Some(value) =
                    node.value.as_ref().filter(|it| overlaps && score(it.summary()).is_some())
                {
                    return Some((node.key.region, value));
                }
            }
        })
    }

    /// Takes every entry out.
    pub fn drain(&mut self) -> impl Iterator<Item = (Region, V)> + use<V> {
        let mut stack = Vec::from_iter(self.root.take());
        self.len = 0;
        std::mem::take(&mut self.few).into_iter().chain(std::iter::from_fn(move || {
            let Node { key, value, children, .. } = *stack.pop()?;
            stack.extend(children.into_iter().flatten());
            Some((key.region, value?))
        }))
    }

    /// Keeps the entries for which `stays` says so.
    pub fn retain(&mut self, mut stays: impl FnMut(&mut V) -> bool) {
        if self.root.is_none() {
            return self.few.retain_mut(|(_, value)| stays(value));
        }
        for (region, mut value) in self.drain() {
            stays(&mut value).then(|| self.insert(&region, value));
        }
    }

    /// The first tile tells where rows end, which moves all entries.
    #[inline]
    fn note_pitch(&mut self, region: &Region) {
        if !region.is_flat() && self.pitch != region.pitch {
            self.pitch = region.pitch;
            self.retain(|_| true);
        }
    }

    fn key(&self, region: &Region) -> Key {
        let rectangle @ Rectangle { top, bottom, left, right } = region.bounds(self.pitch);
        Key {
            region: *region,
            rectangle,
            magnitudes: [bottom - top, right - left].map(|len| len.ilog2() & !3),
        }
    }
}

fn edit<V: Summarize, R>(link: &mut Link<V>, key: &Key, change: impl FnOnce(&mut Option<V>) -> R) -> R {
    count_visit();
    let Some(node) = link else {
        let mut value = None;
        let result = change(&mut value);
        if let Some(summary) = value.as_ref().map(V::summary) {
            let priority = foldhash::quality::FixedState::default().hash_one(key.region);
            let (bounds, children) = (key.rectangle, [None, None]);
            *link = Some(Box::new(Node { key: *key, priority, value, bounds, summary, children }));
        }
        return result;
    };
    let order = key.compare(&node.key);
    let side = usize::from(order.is_gt());
    let result =
        if order.is_eq() { change(&mut node.value) } else { edit(&mut node.children[side], key, change) };
    if node.value.is_none() {
        *link = concatenate(std::mem::take(&mut node.children));
        return result;
    }
    if let Some(mut child) = node.children[side].take_if(|child| child.priority > node.priority) {
        node.children[side] = child.children[1 - side].take();
        node.refresh();
        std::mem::swap(node, &mut child);
        node.children[1 - side] = Some(child);
    }
    node.refresh();
    result
}

fn concatenate<V: Summarize>(trees: [Link<V>; 2]) -> Link<V> {
    let (mut left, mut right) = match trees {
        [Some(left), Some(right)] => (left, right),
        [left, right] => return left.or(right),
    };
    let mut top = if left.priority > right.priority {
        left.children[1] = concatenate([left.children[1].take(), Some(right)]);
        left
    } else {
        right.children[0] = concatenate([Some(left), right.children[0].take()]);
        right
    };
    top.refresh();
    Some(top)
}

impl<V: Summarize> Node<V> {
    fn refresh(&mut self) {
        let Some(value) = &self.value else { return };
        (self.bounds, self.summary) = (self.key.rectangle, value.summary());
        for child in self.children.iter().flatten() {
            (self.bounds, self.summary) =
                (self.bounds.hull(&child.bounds), V::combine(self.summary, child.summary));
        }
    }
}

/// Tests of growth count the nodes that are visited.
#[inline(always)]
fn count_visit() {
    #[cfg(test)]
    crate::tests::growth::count_step();
}
