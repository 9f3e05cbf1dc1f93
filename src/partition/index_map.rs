//! A part as a kernel sees it. `index_map.h` has the same layout and arithmetic.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::coordinates::{Coordinates, MAX_RANK, take_digit};
use super::cuts::{Cut, Cuts};

/// Turns the local indices of a [`Part`](super::Part), `0..len`, into row-major indices of the whole
/// array. A kernel takes it as a scalar argument.
///
/// [`HEADER`](Self::HEADER) declares it for CUDA as `cutask::IndexMap`, with `len()` and `global(local)`.
/// A map may be of any shape, so a kernel still compares the result with the length of its slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct IndexMap {
    /// Those after the shape's own have one coordinate.
    axes: [Axis; MAX_RANK],
}

/// `count` coordinates from `start`, which jump by `gap` whenever they reach a multiple of `block`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Axis {
    extent: usize,
    start: usize,
    count: usize,
    block: usize,
    gap: usize,
}

// Anyone can make a map from arbitrary bytes, so its arithmetic wraps as CUDA's does.
impl IndexMap {
    /// The CUDA C++ declaration, for [`Module::header`](crate::Module::header).
    pub const HEADER: &'static str = include_str!("index_map.h");

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.axes.iter().fold(1, |len, axis| len.wrapping_mul(axis.count))
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The index in the whole array of element `local`, if there is one.
    #[inline]
    pub fn global(&self, local: usize) -> Option<usize> {
        (local < self.len()).then(|| self.index(local))
    }

    /// The index in the whole array of each element, in ascending order.
    #[inline]
    pub fn indices(self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.len()).map(move |local| self.index(local))
    }

    pub(super) fn new(cuts: &Cuts, position: usize, window: &[Range<usize>]) -> Self {
        let mut axes = [Axis { extent: 1, start: 0, count: 1, block: 1, gap: 0 }; MAX_RANK];
        for ((axis, cut), range) in axes.iter_mut().zip(cuts.iter()).zip(window) {
            *axis = Axis::new(cut, cut.taker_at(position), range);
        }
        Self { axes }
    }

    /// `local` is below the length.
    #[inline]
    pub(super) fn element(&self, rank: usize, mut local: usize) -> Coordinates {
        Coordinates::from_last(rank, |axis| self.axes[axis].take(&mut local))
    }

    /// The box that the elements fill, if they fill one.
    pub(super) fn ranges(&self) -> Option<[Range<usize>; MAX_RANK]> {
        let is_box = self.is_empty() || self.axes.iter().all(|axis| axis.gap == 0);
        is_box.then(|| self.axes.map(|axis| axis.start..axis.start + axis.count))
    }

    #[inline]
    fn index(&self, mut local: usize) -> usize {
        let (mut index, mut stride) = (0_usize, 1_usize);
        for axis in self.axes.iter().rev() {
            index = index.wrapping_add(axis.take(&mut local).wrapping_mul(stride));
            stride = stride.wrapping_mul(axis.extent);
        }
        index
    }
}

impl Axis {
    fn new(cut: &Cut, taker: usize, range: &Range<usize>) -> Self {
        let Cut { extent, block, takers, .. } = *cut;
        let skipped = cut.below(&cut.mark(range.start), taker);
        let count = cut.below(&cut.mark(range.end), taker) - skipped;
        let (round, offset) = (skipped / block, skipped % block);
        let start = match count {
            0 => taker.saturating_mul(block).clamp(range.start, range.end),
            _ => (round * takers + taker) * block + offset,
        };
        // A gap that is never crossed need not even fit a word.
        let gap = if offset + count > block { (takers - 1) * block } else { 0 };
        Self { extent, start, count, block, gap }
    }

    /// Removes this axis from a local index, and returns its coordinate.
    #[inline]
    fn take(&self, local: &mut usize) -> usize {
        let step = match self.count {
            count if *local < count => std::mem::take(local),
            0 | 1 => 0,
            count => take_digit(local, count),
        };
        let coordinate = self.start.wrapping_add(step);
        if self.gap == 0 || self.block == 0 {
            return coordinate;
        }
        let jumps = (self.start % self.block).wrapping_add(step) / self.block;
        coordinate.wrapping_add(jumps.wrapping_mul(self.gap))
    }
}
