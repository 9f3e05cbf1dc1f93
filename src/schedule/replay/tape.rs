//! Recorded tasks, which name their data by number and know no backend.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::backend::graph::{Control, outermost};
use crate::code::scalar::Variable;
use crate::label::Label;
use crate::order::{Plain, Region, RegionTree};
use crate::schedule::array::{ArrayView, UseList};
use crate::schedule::engine::Target;
use crate::schedule::work::{KernelOp, Op, Peers};

/// The data that each number stands for.
pub(crate) type Views = Arc<Vec<Arc<ArrayView>>>;

/// A control item's slots.
pub(crate) const STATUS: u32 = 0;
pub(crate) const VALUE: u32 = 1;

#[derive(Clone, Default)]
pub(crate) struct Tape {
    /// In order of submission. The bodies of a control item follow it directly.
    pub items: Vec<Item>,
    /// By number, the data that overlaps other data of the tape.
    pub(super) overlaps: BTreeMap<u32, Overlap>,
    /// By a scalar's id: its number, and each item that is passed it, in order.
    pub(super) scalars: HashMap<u64, (usize, Vec<(usize, Variable)>)>,
    /// The communicators of its collectives, each once.
    pub peers: Vec<Arc<dyn Peers>>,
}

/// Parts that overlap, directly or through others, form a group. Binding moves a group as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Overlap {
    /// The lowest number in the group.
    pub group: u32,
    pub region: Region,
    /// That of the array.
    pub size: usize,
}

#[derive(Clone)]
pub(crate) struct Item {
    pub label: Label,
    /// Its uses have their sites already.
    pub target: Target,
    pub uses: UseList<u32>,
    pub op: Op,
}

impl Item {
    /// How many of the following items are its bodies.
    pub fn inside(&self) -> usize {
        if let Op::Control(control) = &self.op { control.bodies.iter().sum() } else { 0 }
    }

    /// Whether it is plain work for a stream. A symbol's launches have to be ordered among all others.
    pub fn fits_a_capture(&self) -> bool {
        match &self.op {
            Op::Kernel(op) => !op.kernel.has_symbols(),
            Op::Stream(_) | Op::Nothing => true,
            Op::Host(_) | Op::Control(_) => false,
        }
    }

    pub fn kernel(&self) -> Option<&KernelOp> {
        if let Op::Kernel(op) = &self.op { Some(op) } else { None }
    }

    /// Its uses, with their data.
    pub fn resolve<'a>(&self, views: &'a [Arc<ArrayView>]) -> UseList<&'a Arc<ArrayView>> {
        self.uses.iter().map(|used| used.of(&views[used.view as usize])).collect()
    }

    fn has_structure_of(&self, other: &Self) -> bool {
        let alike = match (&self.op, &other.op) {
            (Op::Kernel(a), Op::Kernel(b)) => {
                let structure = |op: &KernelOp| (op.kernel.address(), op.grid.features(), op.check.is_some());
                structure(a) == structure(b)
            }
            (Op::Control(a), Op::Control(b)) => {
                let structure = |it: &Control| (it.bodies, it.cap.is_some(), it.test.map(|test| test.stride));
                structure(a) == structure(b)
            }
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        alike && self.target == other.target && self.uses == other.uses
    }

    /// Whether two items of one structure do the same, given the same addresses.
    pub(super) fn has_values_of(&self, other: &Self) -> bool {
        match (&self.op, &other.op) {
            (Op::Kernel(a), Op::Kernel(b)) => a.words == b.words && a.grid == b.grid,
            (Op::Control(a), Op::Control(b)) => a == b,
            (Op::Stream(a), Op::Stream(b)) => Arc::ptr_eq(&a.body, &b.body),
            _ => true,
        }
    }
}

impl Tape {
    pub fn new(items: Vec<Item>, views: &[Arc<ArrayView>]) -> Self {
        let mut scalars = HashMap::<_, (_, Vec<_>)>::default();
        for (at, op) in items.iter().enumerate().filter_map(|(at, item)| Some((at, item.kernel()?))) {
            for variable in &op.variables {
                let number = scalars.len();
                scalars.entry(variable.id).or_insert((number, Vec::new())).1.push((at, *variable));
            }
        }
        let all = items.iter().filter_map(|item| item.op.peers()).map(|it| (it.source(), Arc::clone(it)));
        let peers = BTreeMap::from_iter(all).into_values().collect();
        Self { items, overlaps: overlaps(views), scalars, peers }
    }

    /// A tape whose numbers all count as apart.
    pub fn unchecked(items: Vec<Item>) -> Self {
        Self { items, ..Self::default() }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.items.len()
    }

    pub fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        outermost(range, |at| self.items[at].inside())
    }

    /// How deep its control items are nested.
    pub fn depth(&self) -> usize {
        let mut ends = Vec::new();
        let depth = |(at, item): (usize, &Item)| {
            while ends.pop_if(|end| *end < at).is_some() {}
            ends.extend(matches!(item.op, Op::Control(_)).then(|| at + item.inside()));
            ends.len()
        };
        self.items.iter().enumerate().map(depth).max().unwrap_or(0)
    }

    /// Data that overlaps nothing is a group of its own, and counts as an empty array.
    pub(super) fn overlap(&self, number: u32) -> Overlap {
        self.overlaps.get(&number).copied().unwrap_or(Overlap {
            group: number,
            region: Region::flat(0..0),
            size: 0,
        })
    }

    /// Whether the data of both overlaps in the same way.
    pub fn has_overlaps_of(&self, other: &Self) -> bool {
        self.overlaps == other.overlaps
    }

    /// Whether executables made for one can be updated to the other, if their plans are the same.
    pub fn has_structure_of(&self, other: &Self) -> bool {
        let groups =
            |tape: &Self| Vec::from_iter(tape.overlaps.iter().map(|(&number, it)| (number, it.group)));
        self.items.len() == other.items.len()
            && self.items.iter().zip(&other.items).all(|(ours, theirs)| ours.has_structure_of(theirs))
            && groups(self) == groups(other)
    }

    /// The same for tapes of one structure.
    pub fn structure_hash(&self) -> u64 {
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        for item in &self.items {
            let data = item
                .uses
                .iter()
                .fold(item.target.engine, |all, used| all.rotate_left(13) ^ used.view as usize);
            hasher.write_usize(item.kernel().map_or(0, |op| op.kernel.address()));
            hasher.write_usize(data);
        }
        hasher.finish()
    }

    /// Says which numbers are of data that items use at different sites. One graph has one address for each.
    pub fn roaming(&self) -> impl Fn(u32) -> bool {
        let all = || {
            self.items.iter().flat_map(|item| &item.uses).map(|used| (self.overlap(used.view).group, used.at))
        };
        let sites: HashMap<_, _> = all().filter_map(|(group, at)| Some((group, at?))).collect();
        let elsewhere =
            all().take_while(|_| !sites.is_empty()).filter(|(group, at)| sites.get(group) != at.as_ref());
        let groups: HashSet<_> = elsewhere.map(|(group, _)| group).collect();
        move |number| groups.contains(&self.overlap(number).group)
    }
}

fn overlaps(views: &[Arc<ArrayView>]) -> BTreeMap<u32, Overlap> {
    let (mut found, mut arrays) = (BTreeMap::new(), HashMap::<_, RegionTree<_>>::default());
    let cut: HashSet<_> =
        views.iter().filter(|view| view.bytes < view.size).map(|view| view.array_id()).collect();
    let numbered = || (0..).zip(views).filter(|(_, view)| cut.contains(&view.array_id()));
    numbered().for_each(|(number, view)| {
        arrays.entry(view.array_id()).or_default().insert(&view.region, Plain(number))
    });
    for (group, view) in numbered() {
        let Some(left) = arrays.get_mut(&view.array_id()) else { continue };
        let mut members = Vec::from_iter(left.remove(&view.region).map(|_| (view.region, group)));
        // Each member takes what it overlaps out of the tree, so none is found twice.
        let mut next = 0;
        while let Some(&(region, _)) = members.get(next) {
            let first = members.len();
            members.extend(left.overlapping(&region, |()| true).map(|(region, number)| (region, number.0)));
            members[first..].iter().for_each(|(region, _)| _ = left.remove(region));
            next += 1;
        }
        if members.len() > 1 {
            found.extend(
                members
                    .into_iter()
                    .map(|(region, number)| (number, Overlap { group, region, size: view.size })),
            );
        }
    }
    found
}
