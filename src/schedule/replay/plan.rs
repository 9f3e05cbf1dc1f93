//! The nodes and edges of some recorded tasks.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::footprint::Summary;
use super::tape::{Overlap, Tape};
use crate::backend::graph::outermost;
use crate::order::{Mode, Users};
use crate::schedule::work::Op;

/// The bodies of a control node follow it directly.
#[derive(PartialEq)]
pub(crate) struct Plan(pub Vec<Node>);

#[derive(PartialEq)]
pub(crate) struct Node {
    /// The position of its item in the tape. A join has none.
    pub item: Option<usize>,
    /// How far back each of its predecessors is, the farthest first, with the number of the data between them.
    edges: Vec<(usize, u32)>,
    /// How many nodes each body has, nested ones included.
    pub bodies: [usize; 2],
}

impl Plan {
    pub fn of(tape: &Tape, range: Range<usize>) -> Self {
        // Each with the indices of its predecessors here.
        let (mut drafts, mut users) = (Vec::<(Option<usize>, Vec<(usize, u32)>)>::new(), HashMap::default());
        for at in tape.outermost(range) {
            let (uses, mut after) = (uses(tape, at), Vec::new());
            for &(Overlap { group, region, size }, mode) in &uses {
                let mut join = |members: &[usize]| {
                    drafts.push((None, members.iter().map(|&member| (member, group)).collect()));
                    drafts.len() - 1
                };
                let users = users.entry(group).or_insert_with(|| Users::new(size));
                users.follow(&region, mode.share(0), &mut join, |earlier| after.push((earlier, group)));
            }
            for (Overlap { group, region, .. }, mode) in uses {
                users.entry(group).and_modify(|users| users.enter(&region, mode.share(0), drafts.len()));
            }
            drafts.push((Some(at), after));
        }

        // A join that no task comes after is left out.
        let mut needed: Vec<_> = drafts.iter().map(|(item, _)| item.is_some()).collect();
        for (index, (_, after)) in drafts.iter().enumerate().rev() {
            if needed[index] {
                after.iter().for_each(|&(earlier, _)| needed[earlier] = true);
            }
        }
        let (mut nodes, mut positions) = (Vec::with_capacity(drafts.len()), vec![0; drafts.len()]);
        for (index, (item, mut edges)) in drafts.into_iter().enumerate().filter(|&(index, _)| needed[index]) {
            positions[index] = nodes.len();
            edges.sort_unstable();
            edges.dedup();
            edges.iter_mut().for_each(|(earlier, _)| *earlier = nodes.len() - positions[*earlier]);
            let bodies = match item.map(|at| (at, &tape.items[at].op)) {
                Some((at, Op::Control(control))) => control.ranges(at).map(|body| Self::of(tape, body).0),
                _ => Default::default(),
            };
            nodes.push(Node { item, edges, bodies: bodies.each_ref().map(Vec::len) });
            nodes.extend(bodies.into_iter().flatten());
        }
        Self(nodes)
    }

    /// The position of each predecessor of a node, in order, with the number of the data between them.
    pub fn edges(&self, position: usize) -> impl Iterator<Item = (usize, u32)> {
        self.0[position].edges.iter().map(move |&(back, data)| (position - back, data))
    }

    /// The same without the data, each once.
    pub fn after(&self, position: usize) -> Vec<usize> {
        let mut after: Vec<_> = self.edges(position).map(|(earlier, _)| earlier).collect();
        after.dedup();
        after
    }

    pub fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        outermost(range, |at| self.0[at].bodies.iter().sum())
    }
}

/// What the item at a position uses, with its bodies.
fn uses(tape: &Tape, at: usize) -> SmallVec<[(Overlap, Mode); 4]> {
    let item = &tape.items[at];
    if item.inside() == 0 {
        return item.uses.iter().map(|used| (tape.overlap(used.view), used.mode)).collect();
    }
    let mut summary = Summary::of(tape, at..at + 1 + item.inside());
    summary
        .pieces(tape)
        .map(|(bytes, usage)| (bytes, usage.mode))
        .filter(|&(_, mode)| mode != Mode::Locate)
        .collect()
}
