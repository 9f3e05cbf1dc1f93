//! Gives each block of memory to the position that owns most of its bytes.

use std::cmp::Reverse;
use std::ops::Range;

use super::Owners;
use super::coordinates::{Coordinates, Space, size};
use crate::error::{Error, Result};

// These keep a vote within seconds, and let `Win` be small.
const MAX_BLOCKS: usize = 1 << 24;
const MAX_POSITIONS: usize = 1 << 16;
const MAX_PROBES: usize = 1 << 28;

/// An exact vote may make this many entries in its tally, or `ENTRIES_PER_BLOCK` for each block.
const ENTRIES: usize = 1 << 26;
const ENTRIES_PER_BLOCK: usize = 64;
/// How far a vote may run ahead of that, so that one which is too costly gives up early.
const ADVANCE: usize = 1 << 20;

const SEED: u64 = 0x706c_6163_6573;

/// Adjacent blocks that one position has won.
#[derive(Clone, Copy, Debug)]
pub(super) struct Win {
    position: u32,
    start: u32,
    end: u32,
}

impl Win {
    pub fn position(&self) -> usize {
        self.position as usize
    }

    pub fn blocks(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub wins: Vec<Win>,
    pub blocks: usize,
    pub winning_votes: usize,
    pub votes: usize,
    pub sampled: bool,
}

/// The votes in one block. Its cost depends on the positions that get any, and not on the grid.
struct Tally {
    votes: Vec<usize>,
    candidates: Vec<usize>,
    /// In all blocks so far.
    entries: usize,
}

impl Tally {
    fn new(positions: usize) -> Self {
        Self { votes: vec![0; positions], candidates: Vec::new(), entries: 0 }
    }

    fn add(&mut self, position: usize, votes: usize) {
        if self.votes[position] == 0 {
            self.candidates.push(position);
        }
        self.votes[position] += votes;
        self.entries += 1;
    }

    /// Ends the block, and starts the next.
    fn close(&mut self, outcome: &mut Outcome) {
        let mut best = (0, Reverse(0));
        for position in self.candidates.drain(..) {
            let votes = std::mem::take(&mut self.votes[position]);
            outcome.votes += votes;
            best = best.max((votes, Reverse(position)));
        }
        let (position, start) = (best.1.0 as u32, outcome.blocks as u32);
        match outcome.wins.last_mut() {
            Some(win) if win.position == position => win.end += 1,
            _ => outcome.wins.push(Win { position, start, end: start + 1 }),
        }
        outcome.winning_votes += best.0;
        outcome.blocks += 1;
    }
}

/// An array's bytes in blocks, of which there are few enough to vote on.
pub(super) struct Election<'a> {
    space: &'a Space,
    element_size: usize,
    granularity: usize,
    bytes: usize,
    blocks: usize,
}

impl<'a> Election<'a> {
    pub fn new(space: &'a Space, element_size: usize, granularity: usize) -> Result<Self> {
        let Space { shape, grid } = space;
        if granularity == 0 {
            return Err(Error::invalid("the granularity is 0; use the device's, or `DEFAULT_GRANULARITY`"));
        }
        if !(1..=granularity).contains(&element_size) {
            return Err(Error::invalid(format!(
                "the element size is {element_size}; it has to be from 1 to the granularity, {granularity}"
            )));
        }
        let bytes = size(shape).saturating_mul(element_size);
        if bytes > isize::MAX as usize {
            return Err(Error::invalid(format!(
                "the shape {shape:?} of {element_size}-byte elements overflows; use a smaller one"
            )));
        }
        let blocks = bytes.div_ceil(granularity);
        if blocks > MAX_BLOCKS {
            return Err(Error::invalid(format!(
                "{bytes} bytes are {blocks} blocks, and the limit is {MAX_BLOCKS}; use a smaller shape, or a \
                 granularity of at least {}",
                bytes.div_ceil(MAX_BLOCKS)
            )));
        }
        if size(grid) > MAX_POSITIONS {
            return Err(Error::invalid(format!(
                "the grid {grid:?} is too large to place memory on; use at most {MAX_POSITIONS} positions"
            )));
        }
        Ok(Self { space, element_size, granularity, bytes, blocks })
    }

    pub fn hold(&self, owners: &Owners<'_>, probes: usize) -> Result<Outcome> {
        let exact = match owners {
            _ if self.blocks == 0 => Some(Outcome::default()),
            Owners::Cuts(cuts) => self.count(size(&self.space.shape), |indices, votes, tally| {
                cuts.count(indices, &mut |position, count| tally.add(position, count * votes));
            }),
            Owners::Leaves(structure) => self.count(structure.stretch(), |indices, votes, tally| {
                structure.count(indices, &mut |position, count| tally.add(position, count * votes));
            }),
            Owners::Custom(_) => None,
        };
        exact.map_or_else(|| self.sample(owners, probes), Ok)
    }

    /// The exact vote, unless it is too costly. `cast` enters so many votes for each of a range of
    /// elements, which never crosses a multiple of `stretch`.
    fn count(&self, stretch: usize, cast: impl Fn(Range<usize>, usize, &mut Tally)) -> Option<Outcome> {
        let per_block = ENTRIES_PER_BLOCK.max(ENTRIES / self.blocks);
        if size(&self.space.shape) / stretch > per_block * self.blocks {
            return None;
        }
        let (mut tally, mut outcome) = (Tally::new(size(&self.space.grid)), Outcome::default());
        let mut allowed = ADVANCE;
        for bytes in self.byte_ranges() {
            allowed += per_block;
            // No element is larger than a block, so the two that its ends cut are different ones.
            let (mut next, missing) = (bytes.start / self.element_size, bytes.start % self.element_size);
            let (end, tail) = (bytes.end / self.element_size, bytes.end % self.element_size);
            if missing > 0 {
                cast(next..next + 1, self.element_size - missing, &mut tally);
                next += 1;
            }
            if tail > 0 {
                cast(end..end + 1, tail, &mut tally);
            }
            while next < end {
                let stop = end.min((next / stretch + 1) * stretch);
                cast(next..stop, self.element_size, &mut tally);
                next = stop;
                if tally.entries > allowed {
                    return None;
                }
            }
            tally.close(&mut outcome);
        }
        Some(outcome)
    }

    fn sample(&self, owners: &Owners<'_>, probes: usize) -> Result<Outcome> {
        let (probes, blocks) = (probes.clamp(1, self.granularity / self.element_size), self.blocks);
        if probes > MAX_PROBES / blocks {
            return Err(Error::invalid(format!(
                "{probes} probes in each of {blocks} blocks take too long; use at most {}",
                MAX_PROBES / blocks
            )));
        }
        let mut random = fastrand::Rng::with_seed(SEED);
        let mut tally = Tally::new(size(&self.space.grid));
        let mut outcome = Outcome { sampled: true, ..Outcome::default() };
        for bytes in self.byte_ranges() {
            let indices = bytes.start / self.element_size..bytes.end.div_ceil(self.element_size);
            for _ in 0..probes {
                let element = Coordinates::at(&self.space.shape, random.usize(indices.clone()));
                tally.add(owners.of(self.space, &element)?, 1);
            }
            tally.close(&mut outcome);
        }
        Ok(outcome)
    }

    /// The bytes of the array in each block.
    fn byte_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.blocks).map(|block| {
            let start = block * self.granularity;
            start..start + self.granularity.min(self.bytes - start)
        })
    }
}
