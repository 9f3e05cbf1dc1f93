//! Rectangles whose element type is a value.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::adopt::Loan;
use super::{Access, DType, Span};
use crate::data::{Element, Rectangle};
use crate::error::Result;
use crate::order::Mode;

/// A [`Tile`](crate::Tile) whose element type is a [`DType`], from [`Data::tile`](super::Data::tile).
#[derive(Clone)]
pub struct Tile {
    pub(super) rectangle: Rectangle,
    pub(super) dtype: DType,
    pub(super) loan: Option<Arc<Loan>>,
}

impl Tile {
    /// A typed handle, if the elements are `T`.
    pub fn typed<T: Element>(&self) -> Option<crate::Tile<T>> {
        (DType::of::<T>() == Some(self.dtype)).then(|| crate::Tile::of(self.rectangle.clone()))
    }

    /// A rectangle of this one.
    pub fn tile(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self { rectangle: self.rectangle.part(rows, columns)?, ..self.clone() })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.rectangle.shape()
    }

    /// How many elements one row starts after the one before.
    pub fn leading_dimension(&self) -> usize {
        self.rectangle.layout.leading
    }

    /// Declares reading.
    pub fn read(&self) -> Access {
        self.access(Mode::Read)
    }

    /// Declares reading and writing.
    pub fn write(&self) -> Access {
        self.access(Mode::Write)
    }

    /// Declares writing every element and reading none.
    pub fn overwrite(&self) -> Access {
        self.access(Mode::Overwrite)
    }

    /// Declares adding to it with atomic operations.
    pub fn accumulate(&self) -> Access {
        self.access(Mode::Accumulate)
    }

    fn access(&self, mode: Mode) -> Access {
        let span = Span::tile(0, self.dtype, self.rectangle.layout, mode.writes());
        Access { view: Arc::clone(&self.rectangle.view), mode, span: Some(span), loan: self.loan.clone() }
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Tile");
        out.field("dtype", &self.dtype)
            .field("shape", &self.shape())
            .field("name", &self.rectangle.view.name())
            .finish()
    }
}
