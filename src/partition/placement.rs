//! Where an array's memory would lie, and how well that suits its owners.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::coordinates::{Coordinates, size, stride};
use super::vote::Outcome;
use crate::error::{Error, Result};

/// What [`Partition::evaluate`](super::Partition::evaluate) predicts.
///
/// Each byte votes for the owner of its element, and each block of memory goes to the position with most
/// votes, or the lowest of those. A block counts in full even if the array ends within it.
#[derive(Clone)]
pub struct Placement {
    outcome: Arc<Outcome>,
    granularity: usize,
    bytes: Vec<usize>,
    /// Only where a grid axis is replicated.
    copies: Option<usize>,
}

/// As many adjacent blocks as one position has won. They would be one physical allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    position: usize,
    bytes: Range<usize>,
}

impl Run {
    /// The position that has won the blocks.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Where the blocks lie, from the start of the array. Both ends are multiples of the granularity.
    pub fn bytes(&self) -> Range<usize> {
        self.bytes.clone()
    }
}

impl Placement {
    /// The size of a block, in bytes.
    pub fn granularity(&self) -> usize {
        self.granularity
    }

    /// The number of blocks in one copy of the array.
    pub fn blocks(&self) -> usize {
        self.outcome.blocks
    }

    /// The position that has won each block, in the order of their addresses.
    pub fn block_owners(&self) -> impl Iterator<Item = usize> {
        self.outcome.wins.iter().flat_map(|win| win.blocks().map(|_| win.position()))
    }

    /// The runs of one copy of the array, in the order of their addresses.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = Run> {
        self.outcome.wins.iter().map(|win| {
            let Range { start, end } = win.blocks();
            Run { position: win.position(), bytes: start * self.granularity..end * self.granularity }
        })
    }

    /// The number of runs in all copies together.
    pub fn run_count(&self) -> usize {
        self.outcome.wins.len() * self.copies.unwrap_or(1)
    }

    /// Whether the partition [is replicated](super::Partition::is_replicated).
    pub fn is_replicated(&self) -> bool {
        self.copies.is_some()
    }

    /// The memory of each position in the grid. One that holds a copy has as much as the owner.
    pub fn bytes_per_position(&self) -> &[usize] {
        &self.bytes
    }

    /// The memory of each place, where `place` says which one a position has. Places come in the order
    /// of their first positions.
    pub fn bytes_per_place<P: Eq>(&self, mut place: impl FnMut(usize) -> P) -> Vec<(P, usize)> {
        let mut sums: Vec<(P, usize)> = Vec::new();
        for (position, &bytes) in self.bytes.iter().enumerate() {
            let place = place(position);
            match sums.iter_mut().find(|(other, _)| *other == place) {
                Some((_, sum)) => *sum += bytes,
                None => sums.push((place, bytes)),
            }
        }
        sums
    }

    /// The share of the array's bytes that lie with their owner. It is 1 for an empty array.
    pub fn accuracy(&self) -> f64 {
        let (numerator, denominator) = self.accuracy_fraction();
        numerator as f64 / denominator as f64
    }

    /// The accuracy as a numerator and a denominator, in lowest terms.
    pub fn accuracy_fraction(&self) -> (usize, usize) {
        let Outcome { winning_votes, votes, .. } = *self.outcome;
        match gcd(winning_votes, votes) {
            0 => (1, 1),
            divisor => (winning_votes / divisor, votes / divisor),
        }
    }

    /// Whether only some [probes](super::Partition::probes) of each block voted, so that the accuracy is
    /// their share of agreement. The probes are the same each time.
    ///
    /// That is so for a custom partition, and where counting would take long.
    pub fn is_estimate(&self) -> bool {
        self.outcome.sampled
    }

    pub(super) fn new(
        outcome: Outcome,
        granularity: usize,
        grid: &[usize],
        replicated: &[usize],
    ) -> Result<Self> {
        let (blocks, copies) = (outcome.blocks, replicated.iter().map(|&axis| grid[axis]).product::<usize>());
        if (blocks * copies).checked_mul(granularity).is_none() {
            return Err(Error::invalid(format!(
                "{copies} copies of {blocks} blocks of {granularity} bytes overflow; use fewer or smaller ones"
            )));
        }
        let mut bytes = vec![0; size(grid)];
        for win in &outcome.wins {
            bytes[win.position()] += win.blocks().len() * granularity;
        }
        for position in 0..bytes.len() {
            let at = Coordinates::at(grid, position);
            let beyond_owner: usize = replicated.iter().map(|&axis| at[axis] * stride(grid, axis)).sum();
            bytes[position] = bytes[position - beyond_owner];
        }
        let copies = (!replicated.is_empty()).then_some(copies);
        Ok(Self { outcome: Arc::new(outcome), granularity, bytes, copies })
    }
}

// There can be millions of runs, so they are only counted.
impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Placement")
            .field("granularity", &self.granularity)
            .field("blocks", &self.blocks())
            .field("run_count", &self.run_count())
            .field("bytes_per_position", &self.bytes)
            .field("accuracy", &self.accuracy())
            .field("is_estimate", &self.is_estimate())
            .finish_non_exhaustive()
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
