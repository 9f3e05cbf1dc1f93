//! The form that all rules share: each axis is dealt out in blocks, round after round.
//!
//! Blocked is one round, cyclic has blocks of 1, and whole has one taker. So the number of coordinates
//! that a taker has below any bound takes two divisions, and a range of elements is a few boxes.

use std::ops::{Deref, Range};

use super::coordinates::{MAX_RANK, size, stride};

/// One axis, whose coordinate `i` goes to taker `i / block % takers`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub extent: usize,
    pub block: usize,
    pub takers: usize,
    /// How far apart the positions of neighbouring takers are.
    pub weight: usize,
}

/// Where dealing stands when it reaches a coordinate.
pub(super) struct Mark {
    /// What every taker has from complete rounds.
    dealt: usize,
    taker: usize,
    /// What that taker has of its current block.
    offset: usize,
}

impl Cut {
    pub fn whole(extent: usize) -> Self {
        Self { extent, block: extent.max(1), takers: 1, weight: 1 }
    }

    pub fn taker_at(&self, position: usize) -> usize {
        position / self.weight % self.takers
    }

    pub fn mark(&self, coordinate: usize) -> Mark {
        let (blocks, offset) = (coordinate / self.block, coordinate % self.block);
        Mark { dealt: blocks / self.takers * self.block, taker: blocks % self.takers, offset }
    }

    /// How many coordinates `taker` has below the mark.
    pub fn below(&self, mark: &Mark, taker: usize) -> usize {
        use std::cmp::Ordering::{Equal, Greater, Less};
        match taker.cmp(&mark.taker) {
            Less => mark.dealt + self.block,
            Equal => mark.dealt + mark.offset,
            Greater => mark.dealt,
        }
    }

    /// What the taker of `coordinate` adds to a position.
    fn position_of(&self, coordinate: usize) -> usize {
        coordinate / self.block % self.takers * self.weight
    }

    /// For each taker that has some of `range`: what it adds to a position, and how many it has.
    fn shares(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let (start, end) = (self.mark(range.start), self.mark(range.end));
        (start.taker..self.takers)
            .chain(0..start.taker)
            .map(move |taker| (taker * self.weight, self.below(&end, taker) - self.below(&start, taker)))
            .take_while(|&(_, count)| count > 0)
    }
}

/// A cut for each axis of a shape.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cuts {
    axes: [Cut; MAX_RANK],
    strides: [usize; MAX_RANK],
    rank: usize,
    /// The axes from this one on are whole.
    whole_from: usize,
}

impl Cuts {
    pub fn whole(shape: &[usize]) -> Self {
        Self {
            axes: std::array::from_fn(|axis| Cut::whole(shape.get(axis).copied().unwrap_or(1))),
            strides: std::array::from_fn(|axis| shape.get(axis + 1..).map_or(1, size)),
            rank: shape.len(),
            whole_from: 0,
        }
    }

    /// Deals `axis` out along an axis of the grid.
    pub fn deal(&mut self, axis: usize, block: usize, grid: &[usize], grid_axis: usize) {
        let (takers, weight) = (grid[grid_axis], stride(grid, grid_axis));
        if takers > 1 {
            self.axes[axis] = Cut { block, takers, weight, ..self.axes[axis] };
            self.whole_from = self.whole_from.max(axis + 1);
        }
    }

    pub fn owner(&self, element: &[usize]) -> usize {
        self.iter().zip(element).map(|(cut, &coordinate)| cut.position_of(coordinate)).sum()
    }

    /// Whether `position` has coordinate 0 on every grid axis that nothing is dealt along.
    pub fn reaches(&self, position: usize) -> bool {
        self.iter().map(|cut| cut.taker_at(position) * cut.weight).sum::<usize>() == position
    }

    /// Reports who owns the elements with these indices, as `(position, how many)`. A position comes up
    /// a few times at most, however long the range is, and never with a count of 0.
    pub fn count(&self, indices: Range<usize>, report: &mut impl FnMut(usize, usize)) {
        self.count_from(0, indices, 0, 1, report);
    }

    /// `indices` are within the axes from `axis` on. The earlier axes have chosen `position`, in `times`
    /// different ways.
    fn count_from(
        &self,
        axis: usize,
        indices: Range<usize>,
        position: usize,
        times: usize,
        report: &mut impl FnMut(usize, usize),
    ) {
        if indices.is_empty() {
            return;
        }
        if axis == self.whole_from {
            return report(position, times * indices.len());
        }
        let (cut, row) = (&self.axes[axis], self.strides[axis]);
        let (mut first, head) = (indices.start / row, indices.start % row);
        let (last, tail) = (indices.end / row, indices.end % row);
        if first == last {
            return self.count_from(axis + 1, head..tail, position + cut.position_of(first), times, report);
        }
        if head > 0 {
            self.count_from(axis + 1, head..row, position + cut.position_of(first), times, report);
            first += 1;
        }
        for (step, rows) in cut.shares(first..last) {
            self.count_from(axis + 1, 0..row, position + step, times * rows, report);
        }
        if tail > 0 {
            self.count_from(axis + 1, 0..tail, position + cut.position_of(last), times, report);
        }
    }
}

impl Deref for Cuts {
    type Target = [Cut];

    fn deref(&self) -> &[Cut] {
        &self.axes[..self.rank]
    }
}
