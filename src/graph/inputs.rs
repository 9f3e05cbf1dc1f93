//! Finding a graph's data by what it was recorded as, or by what it is now.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::order::{Plain, Region, RegionTree, covers};
use crate::schedule::{ArrayView, Views};

/// Data that is named but not kept alive.
pub(super) struct Identity {
    /// It keeps the id from being used again.
    _array: Weak<ArrayView>,
    id: usize,
    region: Region,
}

impl Identity {
    pub fn of(view: &Arc<ArrayView>) -> Self {
        Self { _array: Arc::downgrade(view.whole()), id: view.array_id(), region: view.region }
    }

    pub fn is(&self, view: &ArrayView) -> bool {
        (self.id, self.region) == (view.array_id(), view.region)
    }
}

/// The numbers of some data, by array and region.
#[derive(Default)]
struct Index(HashMap<usize, RegionTree<Plain<BTreeSet<u32>>>>);

impl Index {
    fn of(all: impl Iterator<Item = (usize, Region)>) -> Self {
        let mut index = Self::default();
        all.zip(0..).for_each(|((array, region), number)| index.set(array, &region, number, true));
        index
    }

    fn set(&mut self, array: usize, region: &Region, number: u32, listed: bool) {
        let tree = self.0.entry(array).or_default();
        tree.edit(region, |slot| {
            let numbers = &mut slot.get_or_insert_default().0;
            _ = if listed { numbers.insert(number) } else { numbers.remove(&number) };
            slot.take_if(|numbers| numbers.0.is_empty());
        });
        if tree.len() == 0 {
            self.0.remove(&array);
        }
    }

    fn overlapping(&mut self, key: &Identity) -> Vec<(u32, Region)> {
        let found =
            self.0.get_mut(&key.id).into_iter().flat_map(|tree| tree.overlapping(&key.region, |()| true));
        found.flat_map(|(region, numbers)| numbers.0.iter().map(move |&number| (number, region))).collect()
    }
}

/// The indices are made when they are first needed.
pub(super) struct Keys {
    /// By number.
    pub recorded: Arc<[Identity]>,
    by_recorded: Option<Index>,
    by_current: Option<Index>,
}

impl Keys {
    pub fn new(recorded: Arc<[Identity]>) -> Self {
        Self { recorded, by_recorded: None, by_current: None }
    }

    /// The numbers of the data that overlapped `key` when it was recorded, or else that overlaps it now, each with
    /// its region.
    pub fn find(&mut self, views: &Views, key: &Identity) -> Vec<(u32, Region)> {
        let recorded = || Index::of(self.recorded.iter().map(|it| (it.id, it.region)));
        let found = self.by_recorded.get_or_insert_with(recorded).overlapping(key);
        if !found.is_empty() {
            return found;
        }
        let current = || Index::of(views.iter().map(|view| (view.array_id(), view.region)));
        self.by_current.get_or_insert_with(current).overlapping(key)
    }

    /// What each number that is [found](Self::find) by `key` becomes when `new` takes its place.
    pub fn moved(
        &mut self,
        views: &Views,
        key: &Identity,
        new: &Arc<ArrayView>,
    ) -> Result<Vec<(u32, Arc<ArrayView>)>> {
        let moved = self.find(views, key).into_iter().map(|(number, region)| match region {
            _ if region == key.region => Ok((number, Arc::clone(new))),
            _ if covers(&key.region.extent(), &region.extent()) => {
                Ok((number, new.part(Region { start: region.start - key.region.start, ..region })?))
            }
            _ => Err(Error::invalid(
                "the recording also uses data that reaches beyond it; bind the whole array",
            )),
        });
        moved.collect()
    }

    /// Swaps the data of each change with the one in `views`.
    pub fn apply(&mut self, views: &mut Views, changes: &mut [(u32, Arc<ArrayView>)]) {
        let views = Arc::make_mut(views);
        for (number, view) in changes {
            let slot = &mut views[*number as usize];
            if let Some(index) = &mut self.by_current {
                index.set(slot.array_id(), &slot.region, *number, false);
                index.set(view.array_id(), &view.region, *number, true);
            }
            std::mem::swap(slot, view);
        }
    }
}
