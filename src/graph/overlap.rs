//! Recorded parts of one array that overlap.
//!
//! A tape orders its tasks by the numbers of their data, so no two numbers may share a byte that either
//! stands for. A part that overlaps others keeps its number only for its address, and its task uses each
//! piece that it is cut into.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::order::{Mode, Mosaic, Region, covers};
use crate::schedule::tape::Tape;
use crate::schedule::{ArrayView, Use};

/// By number, the regions of the pieces of each part that has to be cut.
pub(super) fn pieces(views: &[Arc<ArrayView>]) -> BTreeMap<u32, Vec<Region>> {
    let mut cut = BTreeMap::new();
    if views.iter().all(|view| view.bytes == view.size) {
        return cut;
    }
    let mut numbered: Vec<_> = (0..).zip(views).collect();
    numbered.sort_by_key(|(_, view)| view.array_id());
    for family in numbered.chunk_by(|a, b| a.1.array_id() == b.1.array_id()) {
        let mut users = Mosaic::new(family[0].1.size, 0);
        for (_, view) in family {
            users.cut(&view.region, Clone::clone);
            users.within(&view.region).for_each(|index| users[index] += 1);
        }
        for &(number, view) in family {
            let within = users.within(&view.region);
            if within.clone().count() > 1 && within.clone().any(|index| users[index] > 1) {
                cut.insert(number, within.map(|index| users.region(index, index)).collect());
            }
        }
    }
    cut
}

/// Makes the tasks use the numbers of the pieces.
pub(super) fn substitute(tape: &mut Tape, pieces: &BTreeMap<u32, Vec<u32>>) {
    for item in &mut tape.0 {
        for at in 0..item.uses.len() {
            let used = item.uses[at];
            if let Some(pieces) = pieces.get(&used.view).filter(|_| used.mode != Mode::Locate) {
                item.uses[at].mode = Mode::Locate;
                item.uses.extend(pieces.iter().map(|&piece| used.of(piece).for_slot(used.slot | Use::PIECE)));
            }
        }
    }
}

/// What each of the `recorded` cells that lie within `old` becomes when `new` takes its place.
pub(super) fn rebase(
    recorded: &[Arc<ArrayView>],
    old: &ArrayView,
    new: &Arc<ArrayView>,
) -> Result<Vec<(usize, Arc<ArrayView>)>> {
    let affected = recorded.iter().enumerate().filter(|(_, view)| view.overlaps(old));
    let moved = affected.map(|(number, view)| match view.region {
        region if region == old.region => Ok((number, Arc::clone(new))),
        region if covers(&old.region.extent(), &region.extent()) => {
            Ok((number, new.part(Region { start: region.start - old.region.start, ..region })?))
        }
        _ => Err(Error::invalid("the recording also uses data that reaches beyond it; bind the whole array")),
    });
    moved.collect()
}
