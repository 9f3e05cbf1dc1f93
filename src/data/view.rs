//! The host's view of a tile, which never covers the gaps between its rows.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Index, IndexMut};

use super::{ReadGuard, WriteGuard};
use crate::backend::Address;

/// In elements.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub rows: usize,
    pub columns: usize,
    pub leading: usize,
}

impl Layout {
    /// From the first element to the last.
    pub fn span(&self) -> usize {
        if self.rows == 0 || self.columns == 0 { 0 } else { (self.rows - 1) * self.leading + self.columns }
    }
}

/// The elements of a [`Tile`](super::Tile), to read in a kernel's twin or as a guard. It is indexed by
/// `[row, column]`.
pub struct TileRef<'a, T> {
    address: Address,
    layout: Layout,
    _guard: Option<ReadGuard<T>>,
    borrowed: PhantomData<&'a [T]>,
}

/// Like [`TileRef`], to change the elements.
pub struct TileMut<'a, T> {
    view: TileRef<'a, T>,
    _guard: Option<WriteGuard<T>>,
}

impl<T> TileRef<'_, T> {
    /// # Safety
    /// The rows are initialised and aligned, and nothing else writes them while the view lives.
    pub(crate) unsafe fn new(address: Address, layout: Layout) -> Self {
        Self { address, layout, _guard: None, borrowed: PhantomData }
    }

    /// # Safety
    /// The guard starts at a tile of this layout, and holds the turn on it.
    pub(super) unsafe fn guarded(guard: ReadGuard<T>, layout: Layout) -> Self {
        Self { address: guard.address(), layout, _guard: Some(guard), borrowed: PhantomData }
    }

    /// The number of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.layout.rows, self.layout.columns]
    }

    /// How many elements one row starts after the one before.
    pub fn leading_dimension(&self) -> usize {
        self.layout.leading
    }

    /// The first element, for libraries that take a leading dimension.
    pub fn as_ptr(&self) -> *const T {
        self.address as *const T
    }

    /// One row, if it is there.
    pub fn row(&self, row: usize) -> Option<&[T]> {
        // SAFETY: the row lies within the tile, on which no writer has its turn.
        self.locate(row).map(|row| unsafe { &*row })
    }

    /// The rows, in order.
    pub fn rows(&self) -> impl Iterator<Item = &[T]> {
        (0..self.layout.rows).filter_map(|row| self.row(row))
    }

    fn locate(&self, row: usize) -> Option<*mut [T]> {
        let Layout { rows, columns, leading } = self.layout;
        let start = || (self.address as *mut T).wrapping_add(if columns == 0 { 0 } else { row * leading });
        (row < rows).then(|| std::ptr::slice_from_raw_parts_mut(start(), columns))
    }
}

impl<T> TileMut<'_, T> {
    /// # Safety
    /// As for [`TileRef::new`], and nothing else reads the rows either.
    pub(crate) unsafe fn new(address: Address, layout: Layout) -> Self {
        // SAFETY: by the caller's promise.
        Self { view: unsafe { TileRef::new(address, layout) }, _guard: None }
    }

    /// # Safety
    /// As for [`TileRef::guarded`].
    pub(super) unsafe fn guarded(guard: WriteGuard<T>, layout: Layout) -> Self {
        // SAFETY: the guard lives as long as the view.
        Self { view: unsafe { TileRef::new(guard.address(), layout) }, _guard: Some(guard) }
    }

    /// The first element, to write through.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.view.address as *mut T
    }

    /// One row, if it is there.
    pub fn row_mut(&mut self, row: usize) -> Option<&mut [T]> {
        // SAFETY: the row lies within the tile, which is this view's alone.
        self.view.locate(row).map(|row| unsafe { &mut *row })
    }

    /// The rows, in order.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        // SAFETY: as for `row_mut`, and the rows do not overlap.
        (0..self.view.layout.rows).filter_map(|row| self.view.locate(row).map(|row| unsafe { &mut *row }))
    }
}

impl<'a, T> Deref for TileMut<'a, T> {
    type Target = TileRef<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl<T> Index<[usize; 2]> for TileRef<'_, T> {
    type Output = T;

    /// Panics out of bounds, as a slice does.
    fn index(&self, [row, column]: [usize; 2]) -> &T {
        &self.row(row).unwrap_or_default()[column]
    }
}

impl<T> Index<[usize; 2]> for TileMut<'_, T> {
    type Output = T;

    fn index(&self, at: [usize; 2]) -> &T {
        &self.view[at]
    }
}

impl<T> IndexMut<[usize; 2]> for TileMut<'_, T> {
    fn index_mut(&mut self, [row, column]: [usize; 2]) -> &mut T {
        &mut self.row_mut(row).unwrap_or_default()[column]
    }
}

impl<T: fmt::Debug> fmt::Debug for TileRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rows()).finish()
    }
}

impl<T: fmt::Debug> fmt::Debug for TileMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}
