//! How a tile takes part in a call.

use crate::{Data, Element, Tile, bf16, f16};

/// `f32` or `f64`.
pub trait Real: Element + Into<f64> + Float {}

/// What general products take: a [`Real`], [`f16`](struct@f16) or [`bf16`].
pub trait Float: Element + Into<f64> + Sealed {}

pub trait Sealed {
    const __CUTASK_PRECISION: Precision;
}

/// The values are those of `cudaDataType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    #[default]
    F32 = 0,
    F64 = 1,
    F16 = 2,
    Bf16 = 14,
}

macro_rules! floats {
    ($($type:ty: $precision:ident),*) => {$(
        impl Sealed for $type {
            const __CUTASK_PRECISION: Precision = Precision::$precision;
        }

        impl Float for $type {}
    )*};
}

floats!(f32: F32, f64: F64, f16: F16, bf16: Bf16);

impl Real for f32 {}
impl Real for f64 {}

/// A factor of [`gemm_batched`](super::gemm_batched): a `&Data`, or one that is [`each_transposed`]. Its last two axes are
/// those of its matrices.
#[derive(Clone, Copy, Debug)]
pub struct Matrices<'a, T> {
    pub(super) data: &'a Data<T>,
    pub(super) transposed: bool,
}

/// The transposes of the matrices in `data`, as a factor. Nothing is copied.
pub fn each_transposed<T>(data: &Data<T>) -> Matrices<'_, T> {
    Matrices { data, transposed: true }
}

impl<'a, T> From<&'a Data<T>> for Matrices<'a, T> {
    fn from(data: &'a Data<T>) -> Self {
        Self { data, transposed: false }
    }
}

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
