//! The dependencies between tasks as edges, for recordings and traces.
//!
//! Tasks that use the same bytes side by side form a group, which comes after the group before. Where many tasks
//! follow many, an empty node called a *join* stands between them, so the edges are linear in the tasks.

use smallvec::{SmallVec, smallvec};

use super::mode::Share;
use super::pieces::{Flagged, Pieces};
use super::region::Region;

/// A larger group gets a join, unless one task alone follows it.
const DIRECT: usize = 4;
/// A group of this size gets one in any case, so that cutting a piece copies little.
const MEMBERS: usize = 16;
/// A task that touches more pieces makes them one. Later tasks on any of them then come after the earlier ones on
/// all, which costs some overlap, and keeps rows that cross columns from making an edge for each crossing.
const PIECES: usize = 16;

type Nodes = SmallVec<[usize; 4]>;

/// Makes a node that comes after these, and returns its id.
pub(crate) type Join<'a> = &'a mut dyn FnMut(&[usize]) -> usize;

#[derive(Clone, PartialEq)]
struct Group {
    share: Share,
    members: Nodes,
    before: Nodes,
}

impl Flagged for Group {
    const UNIQUE: u128 = 1;

    fn flags(&self) -> u128 {
        1
    }
}

impl Group {
    /// What a new user comes after.
    fn ahead_of(&self, share: Share) -> &[usize] {
        if share.conflicts(self.share) { &self.members } else { &self.before }
    }
}

/// The latest users of one array. A task first [follows](Self::follow) with all its uses, and then
/// [enters](Self::enter) with them.
pub(crate) struct Users(Pieces<Group>);

impl Users {
    pub fn new(bytes: usize) -> Self {
        Self(Pieces::new(bytes, Group { share: Share::Nobody, members: Nodes::new(), before: Nodes::new() }))
    }

    /// Hands `after` each node that a use comes after.
    pub fn follow(&mut self, region: &Region, share: Share, join: Join<'_>, mut after: impl FnMut(usize)) {
        let (mut pieces, mut large) = (0, Vec::new());
        for (piece, group) in self.0.overlapping(region, |_| true) {
            let len = group.members.len();
            let alone = || share == Share::Nobody && piece.split(region).1.is_empty();
            large.extend(
                (len >= MEMBERS || (len > DIRECT && share.conflicts(group.share) && !alone()))
                    .then_some(piece),
            );
            pieces += 1;
        }
        if pieces > PIECES {
            self.unite(region, share, join);
        } else {
            for piece in large {
                self.0.update(&piece, |_| true, |group| group.members = smallvec![join(&group.members)]);
            }
        }
        for (_, group) in self.0.overlapping(region, |_| true) {
            group.ahead_of(share).iter().copied().for_each(&mut after);
        }
    }

    pub fn enter(&mut self, region: &Region, share: Share, task: usize) {
        let enter = |group: &mut Group| {
            if share.conflicts(group.share) {
                let members = std::mem::take(&mut group.members);
                (group.share, group.before) =
                    (share, if share == Share::Nobody { Nodes::new() } else { members });
            }
            if group.members.last() != Some(&task) {
                group.members.push(task);
            }
        };
        self.0.update(region, |_| true, enter);
    }

    /// Makes one piece, with a group of `share`, of the region around all that `region` touches.
    fn unite(&mut self, region: &Region, share: Share, join: Join<'_>) {
        let touched: Vec<_> = self.0.overlapping(region, |_| true).map(|(piece, _)| piece).collect();
        let around = Region::around(region, &touched);
        let (mut before, mut members) = (Vec::new(), Vec::new());
        for (_, group) in self.0.overlapping(&around, |_| true) {
            before.extend_from_slice(group.ahead_of(share));
            members.extend(group.members.iter().filter(|_| !share.conflicts(group.share)));
        }
        let mut one = |mut nodes: Vec<usize>| {
            nodes.sort_unstable();
            nodes.dedup();
            if nodes.len() > 1 { smallvec![join(&nodes)] } else { Nodes::from_vec(nodes) }
        };
        let before = one(before);
        members.extend_from_slice(&before);
        let united = Group { share, members: one(members), before };
        self.0.update(&around, |_| true, |group| group.clone_from(&united));
    }
}
