//! Arrays that live wherever tasks need them.

mod access;
mod guard;
mod inputs;
mod span;
mod tile;
mod token;
mod view;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use access::{Access, Read, Write};
pub(crate) use access::{Addresses, Grant, Sealed};
pub use guard::{Acquire, ReadGuard, WriteGuard};
pub(crate) use inputs::pair;
pub use inputs::{InputList, Inputs};
pub use span::{Span, SpanMut};
pub(crate) use tile::Rectangle;
pub use tile::{Tile, TileRead, TileWrite};
pub use token::{Token, TokenAccess};
pub(crate) use view::Layout;
pub use view::{TileMut, TileRef};

use crate::backend::ALIGN;
use crate::code::element::ElementType;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::order::Mode;
use crate::place::Place;
use crate::schedule::{ArrayView, Start};
use crate::shape::Shape;

/// What [`Data`] can hold: any plain-old-data type that is aligned to at most 256 bytes.
///
/// That includes every integer and float, [`f16`](struct@crate::f16), [`bf16`](crate::bf16),
/// [`Complex`](crate::Complex), arrays of them, and structs that derive [`bytemuck::Pod`]. To derive it
/// through the re-export, add `#[bytemuck(crate = "cutask::bytemuck")]`.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// A shaped, row-major array that is copied to wherever a task needs it.
///
/// A clone is another handle to the same array. Tasks that use it behave as if they ran in the order
/// of their submission, whichever flow or thread they come from. It belongs to the first runtime that
/// accepts a task on it, and its memory is freed when the last handle and the last task are gone.
///
/// ```
/// use cutask::Data;
///
/// # #[tokio::main] async fn main() -> cutask::Result<()> {
/// let image = Data::<u8>::zeros([2, 3])?.named("image");
/// image.write().await?[4] = 9;
/// assert_eq!(*image.read().await?, [0, 0, 0, 0, 9, 0]);
/// assert_eq!(image.reshape(6)?.shape(), [6]);
/// # Ok(()) }
/// ```
pub struct Data<T> {
    view: Arc<ArrayView>,
    shape: Shape,
    len: usize,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Element> Data<T> {
    /// All zeros. No memory is taken until a task needs it, and then only where it runs.
    pub fn zeros(shape: impl Into<Shape>) -> Result<Self> {
        Self::blank(shape.into(), Start::Zeros)
    }

    /// No contents yet. Reading it before something has overwritten it is an error.
    pub fn unwritten(shape: impl Into<Shape>) -> Result<Self> {
        Self::blank(shape.into(), Start::Nothing)
    }

    fn blank(shape: Shape, start: Start) -> Result<Self> {
        let len = shape.elements(size_of::<T>())?;
        Ok(Self::new(ArrayView::new(len * size_of::<T>(), start, false), shape, len))
    }

    pub(crate) fn new(view: Arc<ArrayView>, shape: Shape, len: usize) -> Self {
        const { assert!(align_of::<T>() <= ALIGN, "elements can be aligned to at most 256 bytes") };
        Self { view, shape, len, element: PhantomData }
    }

    #[inline]
    pub(crate) fn untyped(&self) -> Untyped<'_> {
        Untyped { view: &self.view, shape: self.shape(), len: self.len, element: ElementType::of::<T>() }
    }

    /// The same type and shape over a view of as many bytes.
    pub(crate) fn over(&self, view: Arc<ArrayView>) -> Self {
        Self::new(view, self.shape.clone(), self.len)
    }

    /// Another handle to the same array, with a shape of as many elements. Nothing is copied.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        self.untyped().check_reshape(&shape).map(|()| Self::new(Arc::clone(&self.view), shape, self.len))
    }

    /// Another handle to the same data, which kernels and stream tasks use in the memory of `place` instead of
    /// their own: pinned data on the host, or any data on a device that they can reach.
    #[must_use]
    pub fn at(&self, place: &Place) -> Self {
        self.over(self.view.used_at(place.memory().map(Into::into)))
    }

    /// Declares reading. Give it to a task, or await it for a [`ReadGuard`].
    #[track_caller]
    pub fn read(&self) -> Read<T> {
        Read::new(self)
    }

    /// Declares reading and writing. Give it to a task, or await it for a [`WriteGuard`].
    #[track_caller]
    pub fn write(&self) -> Write<T> {
        Write::new(self, Mode::Write)
    }

    /// Declares writing every element and reading none, so the old contents are not fetched. Elements
    /// are unspecified until they are written.
    ///
    /// It also gives contents to [unwritten](Self::unwritten) data, and to data whose writer failed.
    #[track_caller]
    pub fn overwrite(&self) -> Write<T> {
        Write::new(self, Mode::Overwrite)
    }

    /// Declares adding to it with atomic operations, and reading it no other way. Such tasks on one device do
    /// not wait for each other. For the host it means [`write`](Self::write).
    #[track_caller]
    pub fn accumulate(&self) -> Write<T> {
        Write::new(self, Mode::Accumulate)
    }
}

/// Data whose element type is a value. The generic API passes this on.
#[derive(Clone, Copy)]
pub(crate) struct Untyped<'a> {
    pub view: &'a Arc<ArrayView>,
    pub shape: &'a [usize],
    pub len: usize,
    pub element: ElementType,
}

impl Untyped<'_> {
    pub fn check_reshape(&self, shape: &Shape) -> Result<()> {
        let (len, old) = (shape.elements(self.element.size)?, self.len);
        if len == old {
            return Ok(());
        }
        let name = self.view.describe();
        Err(Error::invalid(format!(
            "{name} has {old} elements, but the shape {shape:?} has {len}; use a shape of {old}"
        )))
    }
}

impl Data<u8> {
    pub(crate) fn bytes_of(view: &Arc<ArrayView>) -> Self {
        Self::new(Arc::clone(view), view.bytes.into(), view.bytes)
    }
}

impl<T> Data<T> {
    /// Gives the array a name, which errors use. All its handles and parts share it.
    #[must_use]
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.view.rename(name.into());
        self
    }

    /// The name, if it has one.
    pub fn name(&self) -> Option<String> {
        self.view.name()
    }

    /// Makes the whole array read-only for good, after the writers that have been submitted. Launches then
    /// read it with no lock and no record, so any number of threads can share it at no cost.
    pub fn freeze(&self) {
        self.view.freeze();
    }

    /// Whether the array has been [frozen](Self::freeze).
    pub fn is_frozen(&self) -> bool {
        self.view.frozen.is_set()
    }

    /// The size of each axis, the slowest first.
    pub fn shape(&self) -> &[usize] {
        self.shape.axes()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn view(&self) -> &Arc<ArrayView> {
        &self.view
    }
}

impl<T: Element> From<Vec<T>> for Data<T> {
    /// Takes the vector over as the host's copy.
    fn from(elements: Vec<T>) -> Self {
        let (len, bytes) = (elements.len(), size_of_val(elements.as_slice()));
        Self::new(ArrayView::new(bytes, Start::Host(Buffer::from_vec(elements)), false), len.into(), len)
    }
}

impl<T: Element> From<&[T]> for Data<T> {
    fn from(elements: &[T]) -> Self {
        elements.to_vec().into()
    }
}

impl<T: Element, const N: usize> From<[T; N]> for Data<T> {
    fn from(elements: [T; N]) -> Self {
        Vec::from(elements).into()
    }
}

impl<T: Element> FromIterator<T> for Data<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl<T> Clone for Data<T> {
    fn clone(&self) -> Self {
        Self { view: Arc::clone(&self.view), shape: self.shape.clone(), len: self.len, element: PhantomData }
    }
}

impl<T> fmt::Debug for Data<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Data");
        out.field("element", &std::any::type_name::<T>()).field("shape", &self.shape);
        out.field("name", &self.name()).finish()
    }
}
