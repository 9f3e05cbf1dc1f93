//! Points of a row-major index space, and the shapes and grids that a partition accepts.

use std::fmt;
use std::ops::Deref;

use crate::error::{Error, Result};

pub(super) const MAX_RANK: usize = 4;

/// The coordinates of an element. They deref to a slice, with one for each axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Coordinates {
    values: [usize; MAX_RANK],
    rank: usize,
}

impl Coordinates {
    /// Asks for the last axis first, which is the order in which an index comes apart.
    pub(super) fn from_last(rank: usize, mut value: impl FnMut(usize) -> usize) -> Self {
        let mut values = [0; MAX_RANK];
        for axis in (0..rank).rev() {
            values[axis] = value(axis);
        }
        Self { values, rank }
    }

    /// The element of `shape` that has this index.
    pub(super) fn at(shape: &[usize], mut index: usize) -> Self {
        Self::from_last(shape.len(), |axis| take_digit(&mut index, shape[axis]))
    }

    /// A copy of a shape or a grid, if no product of its extents can overflow.
    pub(super) fn extents(what: &str, extents: &[usize]) -> Result<Self> {
        let rank = extents.len();
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(Error::invalid(format!("the {what} has {rank} axes; use 1 to {MAX_RANK}")));
        }
        let size = extents.iter().fold(1, |size: usize, &extent| size.saturating_mul(extent.max(1)));
        if size > isize::MAX as usize {
            return Err(Error::invalid(format!("the {what} {extents:?} overflows; use a smaller one")));
        }
        Ok(Self::from_last(rank, |axis| extents[axis]))
    }
}

impl Deref for Coordinates {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.values[..self.rank]
    }
}

impl fmt::Debug for Coordinates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A shape, and a grid that has positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Space {
    pub shape: Coordinates,
    pub grid: Coordinates,
}

impl Space {
    pub fn new(shape: &[usize], grid: &[usize]) -> Result<Self> {
        let (shape, grid) = (Coordinates::extents("shape", shape)?, Coordinates::extents("grid", grid)?);
        if grid.contains(&0) {
            return Err(Error::invalid(format!("the grid {grid:?} is empty; make each extent at least 1")));
        }
        Ok(Self { shape, grid })
    }

    pub fn check_position(&self, position: usize) -> Result<()> {
        let (grid, last) = (self.grid, size(&self.grid) - 1);
        if position <= last {
            return Ok(());
        }
        Err(Error::invalid(format!("the grid {grid:?} has no position {position}; use one from 0 to {last}")))
    }
}

/// Removes the last digit of `number` in this base, and returns it.
#[inline]
pub(super) fn take_digit(number: &mut usize, base: usize) -> usize {
    let digit = *number % base;
    *number /= base;
    digit
}

pub(super) fn size(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// What one step along `axis` adds to an index.
pub(super) fn stride(shape: &[usize], axis: usize) -> usize {
    size(&shape[axis + 1..])
}

pub(super) fn index(shape: &[usize], element: &[usize]) -> usize {
    shape.iter().zip(element).fold(0, |index, (extent, coordinate)| index * extent + coordinate)
}

pub(super) fn contains(shape: &[usize], element: &[usize]) -> bool {
    element.len() == shape.len() && element.iter().zip(shape).all(|(coordinate, extent)| coordinate < extent)
}
