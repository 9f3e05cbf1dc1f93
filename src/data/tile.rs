//! Parts of an array.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::panic::Location;
use std::sync::Arc;

use super::access::{Addresses, Grant, Sealed};
use super::view::Layout;
use super::{
    Access, Acquire, Data, Element, ReadGuard, Span, SpanMut, TileMut, TileRef, Untyped, WriteGuard,
};
use crate::error::{Error, Result};
use crate::label::Label;
use crate::order::{Mode, Region};
use crate::schedule::{ArrayView, Uses};
use crate::shape::Shape;

/// A rectangle of a two-dimensional [`Data`], from [`Data::tile`]. Nothing is copied: its rows lie a
/// [leading dimension](Self::leading_dimension) apart.
///
/// Tasks on tiles that do not overlap run side by side.
pub struct Tile<T> {
    view: Arc<ArrayView>,
    layout: Layout,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Element> Data<T> {
    /// A block of the first axis, as data of its own. Nothing is copied.
    ///
    /// Tasks on parts that do not overlap run side by side, and a task on the whole uses every part. Only
    /// the part has to be on a task's device.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// let x = cutask::Data::<u8>::zeros([3, 2])?;
    /// let (mut top, mut rest) = (x.rows(..1)?.write().await?, x.rows(1..)?.write().await?);
    /// (top[1], rest[0]) = (1, 2);
    /// drop((top, rest));
    /// assert_eq!(*x.read().await?, [0, 1, 2, 0, 0, 0]);
    /// # Ok(()) }
    /// ```
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.untyped().rows(range).map(|(view, shape, len)| Self::new(view, shape, len))
    }

    /// A rectangle of data with two axes. All tiles of one array are taken from shapes with the same number
    /// of columns.
    pub fn tile(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Result<Tile<T>> {
        self.untyped().rectangle()?.part(rows, columns).map(Tile::of)
    }
}

impl Untyped<'_> {
    /// With their shape, and their number of elements.
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<(Arc<ArrayView>, Shape, usize)> {
        let mut axes = self.shape.to_vec();
        let Some(count) = axes.first_mut() else {
            return Err(Error::invalid(format!("{} has no axes; reshape it first", self.view.describe())));
        };
        let (rows, row) =
            (within(range, *count, "rows", self.view)?, self.len.checked_div(*count).unwrap_or(0));
        *count = rows.len();
        let bytes = rows.start * row * self.element.size..rows.end * row * self.element.size;
        Ok((self.view.part(Region::flat(bytes))?, axes.into(), rows.len() * row))
    }

    pub fn rectangle(&self) -> Result<Rectangle> {
        let &[rows, leading] = self.shape else {
            let (name, shape) = (self.view.describe(), self.shape);
            return Err(Error::invalid(format!(
                "{name} has the shape {shape:?}; reshape it to two axes first"
            )));
        };
        let layout = Layout { rows, columns: leading, leading };
        Ok(Rectangle { view: Arc::clone(self.view), layout, size: self.element.size })
    }
}

/// A tile of elements that have `size` bytes.
#[derive(Clone)]
pub(crate) struct Rectangle {
    pub view: Arc<ArrayView>,
    pub layout: Layout,
    pub size: usize,
}

impl Rectangle {
    pub fn part(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Result<Self> {
        let down = within(rows, self.layout.rows, "rows", &self.view)?;
        let across = within(columns, self.layout.columns, "columns", &self.view)?;
        let layout = Layout { rows: down.len(), columns: across.len(), ..self.layout };
        let (size, leading) = (self.size, layout.leading);
        let region = match layout.span() {
            0 => Region::flat(0..0),
            _ => Region::new(
                (down.start * leading + across.start) * size,
                across.len() * size,
                down.len(),
                leading * size,
            ),
        };
        Ok(Self { view: self.view.part(region)?, layout, size })
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.layout.rows, self.layout.columns]
    }

    pub fn into_bytes(self) -> Tile<u8> {
        // The axes of an empty array can multiply to anything.
        let (Layout { rows, columns, leading }, size) =
            (self.layout, if self.view.bytes == 0 { 0 } else { self.size });
        let layout = Layout { rows: rows * size.min(1), columns: columns * size, leading: leading * size };
        Tile::of(Self { layout, ..self })
    }
}

fn within(range: impl RangeBounds<usize>, len: usize, what: &str, view: &ArrayView) -> Result<Range<usize>> {
    let after = |at: usize| at as u128 + 1;
    let start = match range.start_bound() {
        Bound::Included(&at) => at as u128,
        Bound::Excluded(&at) => after(at),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&at) => after(at),
        Bound::Excluded(&at) => at as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        let name = view.describe();
        return Err(Error::invalid(format!(
            "{name} has no {what} {start}..{end}; use a range within 0..{len}"
        )));
    }
    Ok(start as usize..end as usize)
}

impl<T: Element> Tile<T> {
    /// A rectangle of this one.
    pub fn tile(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Result<Self> {
        self.rectangle().part(rows, columns).map(Self::of)
    }

    /// As [`Data::read`]. The guard is a [`TileRef`].
    #[track_caller]
    pub fn read(&self) -> TileRead<T> {
        TileRead(self.clone(), Location::caller())
    }

    /// As [`Data::write`]. The guard is a [`TileMut`].
    #[track_caller]
    pub fn write(&self) -> TileWrite<T> {
        TileWrite(self.clone(), Location::caller(), Mode::Write)
    }

    /// As [`Data::overwrite`].
    #[track_caller]
    pub fn overwrite(&self) -> TileWrite<T> {
        TileWrite(self.clone(), Location::caller(), Mode::Overwrite)
    }

    /// As [`Data::accumulate`].
    #[track_caller]
    pub fn accumulate(&self) -> TileWrite<T> {
        TileWrite(self.clone(), Location::caller(), Mode::Accumulate)
    }

    /// The tile's first element, with none after it, to hold its access by.
    fn corner(&self) -> Data<T> {
        Data::new(Arc::clone(&self.view), 0.into(), 0)
    }
}

impl<T> Tile<T> {
    /// The number of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.layout.rows, self.layout.columns]
    }

    /// How many elements one row starts after the one before.
    pub fn leading_dimension(&self) -> usize {
        self.layout.leading
    }

    pub(crate) fn of(Rectangle { view, layout, .. }: Rectangle) -> Self {
        Self { view, layout, element: PhantomData }
    }

    pub(crate) fn rectangle(&self) -> Rectangle {
        Rectangle { view: Arc::clone(&self.view), layout: self.layout, size: size_of::<T>() }
    }

    pub(crate) fn view(&self) -> &Arc<ArrayView> {
        &self.view
    }
}

impl<T> Clone for Tile<T> {
    fn clone(&self) -> Self {
        Self { view: Arc::clone(&self.view), layout: self.layout, element: PhantomData }
    }
}

impl<T> fmt::Debug for Tile<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Tile");
        out.field("element", &std::any::type_name::<T>()).field("shape", &self.shape());
        out.field("name", &self.view.name()).finish()
    }
}

/// A declaration of reading a [`Tile`]. A stream task's span runs from its first element to its last,
/// and only the tile's own elements may be used.
#[derive(Clone, Debug)]
#[must_use = "give it to a task, or await it"]
pub struct TileRead<T>(Tile<T>, &'static Location<'static>);

/// A declaration of writing a [`Tile`]. A stream task's span is as for [`TileRead`].
#[derive(Clone, Debug)]
#[must_use = "give it to a task, or await it"]
pub struct TileWrite<T>(Tile<T>, &'static Location<'static>, Mode);

impl<T> Sealed for TileRead<T> {}

impl<T: Element> Access for TileRead<T> {
    type Guards = TileRef<'static, T>;
    type Spans = Span<T>;

    fn declare(&self, uses: &mut Uses) {
        uses.push(&self.0.view, Mode::Read);
    }

    fn forget_data(&mut self) {
        self.0.view = ArrayView::none();
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
        // SAFETY: the slot is this tile's, by the caller's promise.
        unsafe { TileRef::guarded(ReadGuard::new(&self.0.corner(), grant.next()), self.0.layout) }
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
        Span::new(addresses.next(), self.0.layout.span())
    }
}

impl<T> Sealed for TileWrite<T> {}

impl<T: Element> Access for TileWrite<T> {
    type Guards = TileMut<'static, T>;
    type Spans = SpanMut<T>;

    fn declare(&self, uses: &mut Uses) {
        uses.push(&self.0.view, self.2);
    }

    fn forget_data(&mut self) {
        self.0.view = ArrayView::none();
    }

    unsafe fn guards(&self, grant: &mut Grant<'_>) -> Self::Guards {
        // SAFETY: the slot is this tile's and is given once, by the caller's promise.
        unsafe { TileMut::guarded(WriteGuard::new(&self.0.corner(), grant.next(), self.1), self.0.layout) }
    }

    fn spans(&self, addresses: &mut Addresses<'_>) -> Self::Spans {
        SpanMut::new(addresses.next(), self.0.layout.span())
    }
}

impl<T: Element> IntoFuture for TileRead<T> {
    type Output = Result<TileRef<'static, T>>;
    type IntoFuture = Acquire<Self>;

    fn into_future(self) -> Self::IntoFuture {
        Acquire::new(Label::at("read", self.1), self)
    }
}

impl<T: Element> IntoFuture for TileWrite<T> {
    type Output = Result<TileMut<'static, T>>;
    type IntoFuture = Acquire<Self>;

    fn into_future(self) -> Self::IntoFuture {
        Acquire::new(Label::at("write", self.1), self)
    }
}
