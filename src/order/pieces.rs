//! A value for each byte of an array, kept once for each piece in which it is the same.

use super::region::{Region, UNTILED};
use super::tree::{RegionTree, Summarize};

/// A value that searches pick by its flags.
pub(crate) trait Flagged: Clone + PartialEq {
    /// Values with the same flags are equal, unless they have one of these.
    const UNIQUE: u128;

    fn flags(&self) -> u128;
}

/// The flags that any of some pieces have, and those that all have.
#[derive(Clone, Copy)]
pub(crate) struct Flags {
    pub any: u128,
    pub all: u128,
}

struct Piece<V>(V);

impl<V: Flagged> Summarize for Piece<V> {
    type Summary = Flags;

    #[inline(always)]
    fn summary(&self) -> Flags {
        flags_of(&self.0)
    }

    fn combine(a: Flags, b: Flags) -> Flags {
        Flags { any: a.any | b.any, all: a.all & b.all }
    }
}

#[inline(always)]
fn flags_of(value: &impl Flagged) -> Flags {
    Flags { any: value.flags(), all: value.flags() }
}

/// Only a change cuts pieces, and only those that it changes. Equal neighbours are joined.
///
/// Each method takes a test of flags that picks the pieces. It has to hold for a set if it does for a member.
pub(crate) struct Pieces<V: Flagged> {
    bytes: usize,
    state: State<V>,
}

enum State<V: Flagged> {
    Whole(V),
    Cut(Box<RegionTree<Piece<V>>>),
}

impl<V: Flagged> Pieces<V> {
    pub fn new(bytes: usize, value: V) -> Self {
        Self { bytes, state: State::Whole(value) }
    }

    /// Whether any byte of `region` is picked.
    #[inline(always)]
    pub fn any(&mut self, region: &Region, picks: impl Fn(Flags) -> bool) -> bool {
        match &mut self.state {
            State::Whole(value) => picks(flags_of(value)),
            State::Cut(tree) => any_piece(tree, region, &picks),
        }
    }

    /// The picked pieces that overlap `region`, whole.
    pub fn overlapping<P: Fn(Flags) -> bool>(
        &mut self,
        region: &Region,
        picks: P,
    ) -> impl Iterator<Item = (Region, &V)> + use<'_, V, P> {
        let (whole, cut) = match &mut self.state {
            State::Whole(value) => {
                (picks(flags_of(value)).then_some((Region::flat(0..self.bytes), &*value)), None)
            }
            State::Cut(tree) => (None, Some(tree.overlapping(region, picks))),
        };
        whole.into_iter().chain(cut.into_iter().flatten().map(|(region, piece)| (region, &piece.0)))
    }

    /// What lies within `region` of the picked pieces.
    pub fn within<P: Fn(Flags) -> bool>(
        &mut self,
        region: &Region,
        picks: P,
    ) -> impl Iterator<Item = (Region, &V)> + use<'_, V, P> {
        let region = *region;
        self.overlapping(&region, picks)
            .flat_map(move |(piece, value)| piece.split(&region).0.into_iter().map(move |part| (part, value)))
    }

    /// Every piece.
    pub fn all(&mut self) -> impl Iterator<Item = (Region, &V)> {
        self.overlapping(&Region::flat(0..self.bytes), |_| true)
    }

    /// Changes the picked values within `region`.
    #[inline(always)]
    pub fn update(&mut self, region: &Region, picks: impl Fn(Flags) -> bool, mut change: impl FnMut(&mut V)) {
        match &mut self.state {
            State::Whole(value) if !picks(flags_of(value)) => {}
            State::Whole(value) if region.width == self.bytes => change(value),
            _ => self.update_part(region, &picks, &mut change),
        }
    }

    #[inline(never)]
    fn update_part(
        &mut self,
        region: &Region,
        picks: &dyn Fn(Flags) -> bool,
        change: &mut dyn FnMut(&mut V),
    ) {
        let mut changed = Vec::new();
        for (piece, old) in self.overlapping(region, picks) {
            let mut new = old.clone();
            change(&mut new);
            changed.extend((new != *old).then_some((piece, new)));
        }
        if changed.is_empty() {
            return;
        }
        if let State::Whole(value) = &self.state {
            let mut tree = Box::<RegionTree<_>>::default();
            tree.insert(&Region::flat(0..self.bytes), Piece(value.clone()));
            self.state = State::Cut(tree);
        }
        let State::Cut(tree) = &mut self.state else { return };
        // All go out first, so that none is joined to one that is yet to change.
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for (piece, new) in changed {
            let (Some(Piece(old)), (within, rest)) = (tree.remove(&piece), piece.split(region)) else {
                continue;
            };
            inside.extend(within.into_iter().map(|part| (part, new.clone())));
            outside.extend(rest.into_iter().map(|part| (part, old.clone())));
        }
        let covered = inside.iter().map(|(part, _)| part.bytes()).sum::<usize>() == region.bytes();
        if covered && inside.iter().all(|(_, value)| *value == inside[0].1) {
            inside.truncate(1);
            inside[0].0 = *region;
        }
        inside.into_iter().chain(outside).for_each(|(part, value)| join(tree, part, value));

        let alike = tree.summary().is_some_and(|Flags { any, all }| any == all && any & V::UNIQUE == 0);
        if (alike || tree.len() == 1)
            && let Some((_, Piece(value))) = tree.drain().next()
        {
            self.state = State::Whole(value);
        }
    }
}

#[inline(never)]
fn any_piece<V: Flagged>(
    tree: &mut RegionTree<Piece<V>>,
    region: &Region,
    picks: &dyn Fn(Flags) -> bool,
) -> bool {
    tree.overlapping(region, picks).next().is_some()
}

/// Adds a piece, as one with the equal neighbours that it makes a region with.
fn join<V: Flagged>(tree: &mut RegionTree<Piece<V>>, mut region: Region, value: V) {
    let flags = value.flags();
    let may_have = |it: Flags| it.any & flags == flags && it.all & !flags == 0;
    loop {
        let pitch = if region.is_flat() { tree.pitch() } else { region.pitch };
        let Region { start, width, rows, .. } = region;
        let beside = [start.checked_sub(1), Some(start + width)];
        let vertical = (pitch != UNTILED).then(|| [start.checked_sub(pitch), Some(start + rows * pitch)]);
        let joined = beside.into_iter().chain(vertical.into_iter().flatten()).flatten().find_map(|byte| {
            let (other, piece) = tree.overlapping(&Region::flat(byte..byte + 1), may_have).next()?;
            Some((other, region.union(&other, pitch).filter(|_| piece.0 == value)?))
        });
        let Some((other, both)) = joined else { return tree.insert(&region, Piece(value)) };
        tree.remove(&other);
        region = both;
    }
}
