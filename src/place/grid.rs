//! Places in a grid.

use std::ops::Range;
use std::sync::Arc;

use super::Place;
use crate::error::{Error, Result};
use crate::partition::{Part, Partition};
use crate::shape::Shape;

const MAX_RANK: usize = 4;

/// Places arranged along one to four axes, row by row. A place may repeat. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlaceGrid {
    shape: Shape,
    places: Arc<[Place]>,
}

impl PlaceGrid {
    /// A grid of this shape, which needs a place for each position.
    pub fn new(shape: impl Into<Shape>, places: impl IntoIterator<Item = Place>) -> Result<Self> {
        let shape = shape.into();
        let len = shape.elements(size_of::<Place>())?;
        if !(1..=MAX_RANK).contains(&shape.axes().len()) || len == 0 {
            return Err(Error::invalid(format!(
                "a grid cannot have the shape {shape:?}; use 1 to {MAX_RANK} axes, none of them empty"
            )));
        }
        let places: Arc<[_]> = places.into_iter().take(len + 1).collect();
        if places.len() != len {
            let given = if places.len() > len { "more".into() } else { places.len().to_string() };
            return Err(Error::invalid(format!(
                "a grid of shape {shape:?} needs {len} places, but was given {given}"
            )));
        }
        Ok(Self { shape, places })
    }

    /// A grid with one axis.
    pub fn line(places: impl IntoIterator<Item = Place>) -> Result<Self> {
        let places = Vec::from_iter(places);
        Self::new(places.len(), places)
    }

    /// The same places, in the same order, along other axes.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        Self::new(shape, self.places.iter().cloned())
    }

    /// The size of each axis, the slowest first.
    pub fn shape(&self) -> &[usize] {
        self.shape.axes()
    }

    /// The place at each position.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// The positions, in order.
    pub fn positions(&self) -> impl ExactSizeIterator<Item = Position<'_>> {
        (0..self.places.len()).map(|index| {
            let (mut coordinates, mut rest) = ([0; MAX_RANK], index);
            for (axis, &size) in self.shape().iter().enumerate().rev() {
                (coordinates[axis], rest) = (rest % size, rest / size);
            }
            Position { grid: self, index, coordinates }
        })
    }
}

/// One position of a [`PlaceGrid`].
#[derive(Clone, Copy, Debug)]
pub struct Position<'a> {
    grid: &'a PlaceGrid,
    index: usize,
    coordinates: [usize; MAX_RANK],
}

impl<'a> Position<'a> {
    /// Its number, counted row by row.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its coordinate on each of the grid's axes.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates[..self.grid.shape().len()]
    }

    /// Its place.
    pub fn place(&self) -> &'a Place {
        &self.grid.places[self.index]
    }

    /// Its share of `0..len`, when that is blocked over all positions. The last shares can be empty.
    pub fn block(&self, len: usize) -> Range<usize> {
        let edge = |index: usize| len.div_ceil(self.grid.places.len()).saturating_mul(index).min(len);
        edge(self.index)..edge(self.index + 1)
    }

    /// Its share of the index space `shape`.
    pub fn part(&self, partition: &Partition, shape: &[usize]) -> Result<Part> {
        partition.part(shape, self.grid.shape(), self.index)
    }
}
