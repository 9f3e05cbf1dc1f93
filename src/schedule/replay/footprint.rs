//! How some recorded tasks, taken as one, use their data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::tape::{Overlap, Tape};
use crate::error::Result;
use crate::order::{Flagged, Mode, Pieces, Region};
use crate::schedule::array::{ArrayView, Use, Uses};
use crate::schedule::work::Op;

const MODES: [Mode; 6] =
    [Mode::Read, Mode::Write, Mode::Overwrite, Mode::Amend, Mode::Accumulate, Mode::Locate];

/// One task cannot use the same bytes twice. So data that overlaps other data is used only for its address, and
/// its group's bytes are used as pieces that lie apart.
pub(crate) struct Footprint {
    /// In the order of their numbers. Each one's slot is its position.
    pub uses: Vec<Use<u32>>,
    /// Each region is counted from the start of its group's first data.
    pieces: Vec<(Use<u32>, Region)>,
}

/// How some bytes are used. `Locate` stands for not at all.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Usage {
    pub mode: Mode,
    /// Some task writes them that does not spare them.
    harmed: bool,
}

impl Flagged for Usage {
    const UNIQUE: u128 = 0;

    fn flags(&self) -> u128 {
        1 << (2 * self.mode as u8 + u8::from(self.harmed))
    }
}

impl Usage {
    const NONE: Self = Self { mode: Mode::Locate, harmed: false };

    /// The first use decides whether contents are needed, and any use whether they change.
    fn then(self, next: Self) -> Self {
        let mode = match (self.mode, next.mode) {
            (Mode::Locate, mode) | (mode, Mode::Locate) => mode,
            (first @ (Mode::Read | Mode::Accumulate), next) if first != next => Mode::Write,
            (first, _) => first,
        };
        Self { mode, harmed: self.harmed || next.harmed }
    }

    /// One of the two happens.
    fn or(self, other: Self) -> Self {
        let mode = match (self.mode, other.mode) {
            (one, other) if one == other => one,
            (Mode::Locate, Mode::Overwrite) | (Mode::Overwrite, Mode::Locate) => Mode::Amend,
            (Mode::Locate, mode) | (mode, Mode::Locate) => mode,
            (Mode::Overwrite | Mode::Amend, Mode::Overwrite | Mode::Amend) => Mode::Amend,
            _ => Mode::Write,
        };
        Self { mode, harmed: self.harmed || other.harmed }
    }
}

/// By group.
#[derive(Default)]
pub(super) struct Summary(BTreeMap<u32, Pieces<Usage>>);

impl Summary {
    pub fn of(tape: &Tape, range: Range<usize>) -> Self {
        let mut summary = Self::default();
        for at in tape.outermost(range) {
            let item = &tape.items[at];
            for used in &item.uses {
                // What runs nothing leaves the contents, or their absence, alone.
                let mode = if matches!(item.op, Op::Nothing) && used.mode.writes() {
                    Mode::Amend
                } else {
                    used.mode
                };
                summary.change(tape.overlap(used.view), |old| {
                    old.then(Usage { mode, harmed: mode.writes() && !used.spares })
                });
            }
            let Op::Control(control) = &item.op else { continue };
            let [mut first, mut second] = control.ranges(at).map(|body| Self::of(tape, body));
            if control.test.is_some() || control.cap == Some(0) {
                first.0.keys().for_each(|&group| second.change(tape.overlap(group), |same| same));
                second.0.keys().for_each(|&group| first.change(tape.overlap(group), |same| same));
                second.pieces(tape).for_each(|(bytes, other)| first.change(bytes, |one| one.or(other)));
            }
            first.pieces(tape).for_each(|(bytes, usage)| summary.change(bytes, |old| old.then(usage)));
        }
        summary
    }

    fn change(&mut self, Overlap { group, region, size }: Overlap, change: impl Fn(Usage) -> Usage) {
        let all = MODES.into_iter().flat_map(|mode| [false, true].map(|harmed| Usage { mode, harmed }));
        // Only a search among several pieces gains from knowing which would change.
        let changing =
            if size == 0 { u128::MAX } else { all.filter(|&it| change(it) != it).map(|it| it.flags()).sum() };
        let pieces = self.0.entry(group).or_insert_with(|| Pieces::new(size, Usage::NONE));
        pieces.update(&region, |it| it.any & changing != 0, |usage| *usage = change(*usage));
    }

    /// Those that are not used too.
    pub fn pieces(&mut self, tape: &Tape) -> impl Iterator<Item = (Overlap, Usage)> {
        self.0.iter_mut().flat_map(|(&group, pieces)| {
            let first = tape.overlap(group);
            pieces.all().map(move |(region, &usage)| (Overlap { region, ..first }, usage))
        })
    }
}

impl Footprint {
    pub fn of(tape: &Tape, range: Range<usize>) -> Self {
        let all = || tape.items[range.clone()].iter().flat_map(|item| &item.uses);
        let sites: HashMap<_, _> =
            all().filter_map(|used| Some((tape.overlap(used.view).group, used.at?))).collect();
        let one = |number, Usage { mode, harmed }| {
            let at = sites.get(&tape.overlap(number).group).copied();
            Use { spares: !harmed, at, ..Use::new(number, mode, Use::UNUSED) }
        };
        let overlapping = all().filter(|used| tape.overlaps.contains_key(&used.view));
        let (mut uses, mut pieces) =
            (Vec::from_iter(overlapping.map(|used| one(used.view, Usage::NONE))), Vec::new());
        for (Overlap { group, region, size }, usage) in Summary::of(tape, range.clone()).pieces(tape) {
            if size == 0 {
                uses.push(one(group, usage));
            } else if usage.mode != Mode::Locate {
                let start = region.start.wrapping_sub(tape.overlap(group).region.start);
                pieces.push((one(group, usage), Region { start, ..region }));
            }
        }
        uses.sort_unstable_by_key(|used| used.view);
        uses.dedup_by_key(|used| used.view);
        uses.iter_mut().zip(0..).for_each(|(used, slot)| used.slot = slot);
        Self { uses, pieces }
    }

    /// The slot of a number that the tasks use.
    pub(super) fn slot(&self, number: u32) -> usize {
        self.uses.partition_point(|used| used.view < number)
    }

    /// Gives each use its data.
    pub fn resolve(&self, views: &[Arc<ArrayView>]) -> Result<Uses> {
        let whole = self.uses.iter().map(|used| Ok(used.of(Arc::clone(&views[used.view as usize]))));
        let pieces =
            self.pieces.iter().map(|(used, region)| Ok(used.of(views[used.view as usize].part(*region)?)));
        whole.chain(pieces).collect::<Result<_>>().map(Uses)
    }
}
