//! How a tile takes part in a call.

use crate::{Element, Tile};

/// `f32` or `f64`.
pub trait Real: Element + Into<f64> + Sealed {}

pub trait Sealed {}

impl Sealed for f32 {}
impl Sealed for f64 {}
impl Real for f32 {}
impl Real for f64 {}

/// A factor of a product: a `&Tile`, or one that is [`transposed`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, T> {
    pub(super) tile: &'a Tile<T>,
    pub(super) transposed: bool,
}

/// The transpose of `tile`, as a factor. Nothing is copied.
pub fn transposed<T>(tile: &Tile<T>) -> Operand<'_, T> {
    Operand { tile, transposed: true }
}

impl<'a, T> From<&'a Tile<T>> for Operand<'a, T> {
    fn from(tile: &'a Tile<T>) -> Self {
        Self { tile, transposed: false }
    }
}

impl<T> Operand<'_, T> {
    pub(super) fn shape(&self) -> [usize; 2] {
        let [rows, columns] = self.tile.shape();
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }
}

/// The side of a product that the triangular matrix is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// It is the first factor.
    Left,
    /// It is the second factor.
    Right,
}

/// Half of a square tile, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// Where the column is at most the row.
    Lower,
    /// Where the column is at least the row.
    Upper,
}

impl Triangle {
    /// The matrix that has this triangle of `tile`, and zeros elsewhere.
    pub fn of<T>(self, tile: &Tile<T>) -> Triangular<'_, T> {
        Triangular { tile, triangle: self, transposed: false, unit: false }
    }
}

/// A triangular matrix, from [`Triangle::of`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Triangular<'a, T> {
    pub(super) tile: &'a Tile<T>,
    pub(super) triangle: Triangle,
    pub(super) transposed: bool,
    pub(super) unit: bool,
}

impl<T> Triangular<'_, T> {
    /// Its transpose.
    pub fn transposed(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// The same with ones on the diagonal, whatever the tile has there.
    pub fn unit_diagonal(self) -> Self {
        Self { unit: true, ..self }
    }
}
