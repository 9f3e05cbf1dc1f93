//! Arrays whose element type is a value.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::adopt::Loan;
use super::{Access, DType, Span, Tile};
use crate::data::{Element, InputList, Inputs, Untyped};
use crate::error::{Error, Result};
use crate::flow::{Flow, Resident, Task};
use crate::graph::Graph;
use crate::memory::Buffer;
use crate::order::Mode;
use crate::partition::{Partition, Placement};
use crate::place::{Place, PlaceGrid};
use crate::runtime::{self, Runtime};
use crate::schedule::{ArrayView, Start};
use crate::shape::Shape;

/// A [`Data`](crate::Data) whose element type is a [`DType`]. Its methods do what those of the same names do there, or
/// on [`Runtime`] and [`Flow`].
#[derive(Clone)]
pub struct Data {
    pub(super) view: Arc<ArrayView>,
    shape: Shape,
    len: usize,
    dtype: DType,
    /// All handles of adopted memory share it.
    pub(super) loan: Option<Arc<Loan>>,
}

impl Data {
    /// All zeros.
    pub fn zeros(dtype: DType, shape: impl Into<Shape>) -> Result<Self> {
        Self::with(dtype, shape.into(), |bytes| Ok(ArrayView::new(bytes, Start::Zeros, false)))
    }

    /// No contents yet.
    pub fn unwritten(dtype: DType, shape: impl Into<Shape>) -> Result<Self> {
        Self::with(dtype, shape.into(), |bytes| Ok(ArrayView::new(bytes, Start::Nothing, false)))
    }

    /// A copy of `bytes`, which are the elements in row-major order. It is made on this thread.
    pub fn from_bytes(dtype: DType, shape: impl Into<Shape>, bytes: &[u8]) -> Result<Self> {
        Self::with(dtype, shape.into(), |size| {
            if size != bytes.len() {
                let given = bytes.len();
                return Err(Error::invalid(format!(
                    "the shape takes {size} bytes of `{dtype}`, but {given} were given"
                )));
            }
            let buffer = Buffer::zeroed(size)?;
            // SAFETY: the new block is ours alone, and as long.
            unsafe { (buffer.address() as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), size) };
            Ok(ArrayView::new(size, Start::Host(buffer), false))
        })
    }

    /// Zeroed data whose host copy is pinned.
    pub fn pinned(runtime: &Runtime, dtype: DType, shape: impl Into<Shape>) -> Result<Self> {
        Self::with(dtype, shape.into(), |bytes| runtime.pinned_array(bytes))
    }

    /// Zeroed data in one address range, whose blocks lie on the places of a grid.
    pub async fn composite(
        runtime: &Runtime,
        dtype: DType,
        shape: impl Into<Shape>,
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<Self> {
        let shape = shape.into();
        let (view, _) = runtime.composite_array(shape.clone(), dtype.size(), grid, partition).await?;
        Self::with(dtype, shape, |_| Ok(view))
    }

    /// Predicts what [`composite`](Self::composite) would do.
    pub fn evaluate(
        runtime: &Runtime,
        dtype: DType,
        shape: &[usize],
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<Placement> {
        runtime::evaluate(runtime.scheduler(), shape, dtype.size(), grid, partition)
    }

    /// Another handle to typed data, if its type has a [`DType`].
    pub fn of<T: Element>(data: &crate::Data<T>) -> Option<Self> {
        let (view, shape) = (Arc::clone(data.view()), data.shape().into());
        Some(Self { view, shape, len: data.len(), dtype: DType::of::<T>()?, loan: None })
    }

    /// A typed handle, if the elements are `T`. It does not put off the write-back of adopted memory.
    pub fn typed<T: Element>(&self) -> Option<crate::Data<T>> {
        let typed = || crate::Data::new(Arc::clone(&self.view), self.shape.clone(), self.len);
        (DType::of::<T>() == Some(self.dtype)).then(typed)
    }

    /// `make` is given the number of bytes.
    pub(super) fn with(
        dtype: DType,
        shape: Shape,
        make: impl FnOnce(usize) -> Result<Arc<ArrayView>>,
    ) -> Result<Self> {
        let len = shape.elements(dtype.size())?;
        Ok(Self { view: make(len * dtype.size())?, shape, len, dtype, loan: None })
    }

    #[inline]
    pub(super) fn untyped(&self) -> Untyped<'_> {
        Untyped { view: &self.view, shape: self.shape(), len: self.len, element: self.dtype.element() }
    }

    /// Fails unless its elements are `dtype`. `role` is what the caller knows it as.
    #[inline]
    pub(super) fn expect(&self, dtype: DType, role: impl fmt::Display) -> Result<()> {
        if self.dtype == dtype { Ok(()) } else { Err(wrong_type(&self.view, self.dtype, dtype, &role)) }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis, the slowest first.
    pub fn shape(&self) -> &[usize] {
        self.shape.axes()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Another handle, with a shape of as many elements.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        self.untyped().check_reshape(&shape).map(|()| Self { shape, ..self.clone() })
    }

    /// A block of the first axis.
    pub fn rows(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.untyped().rows(range).map(|(view, shape, len)| Self { view, shape, len, ..self.clone() })
    }

    /// A rectangle of data with two axes.
    pub fn tile(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Result<Tile> {
        let rectangle = self.untyped().rectangle()?.part(rows, columns)?;
        Ok(Tile { rectangle, dtype: self.dtype, loan: self.loan.clone() })
    }

    /// Another handle, which tasks use in the memory of `place`.
    #[must_use]
    pub fn at(&self, place: &Place) -> Self {
        Self { view: self.view.used_at(place.memory().map(Into::into)), ..self.clone() }
    }

    /// Gives the array a name, which errors use.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.view.rename(name.into().into());
        self
    }

    /// The name, if it has one.
    pub fn name(&self) -> Option<String> {
        self.view.name()
    }

    /// Makes the whole array read-only for good.
    pub fn freeze(&self) {
        self.view.freeze();
    }

    /// Whether the array has been frozen.
    pub fn is_frozen(&self) -> bool {
        self.view.frozen.is_set()
    }

    /// Where the blocks of the whole array lie, if it is composite.
    pub fn placement(&self) -> Option<&Placement> {
        self.view.anchor()?.placement.as_ref()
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
        let span = Span::flat(0, self.dtype, self.shape.clone(), mode.writes());
        Access { view: Arc::clone(&self.view), mode, span: Some(span), loan: self.loan.clone() }
    }

    /// Starts copying it to the flow's place.
    #[track_caller]
    pub fn prefetch(&self, flow: &Flow) -> Result<Task> {
        flow.prefetch(&crate::Data::bytes_of(&self.view))
    }

    /// Copies it to the flow's place, and keeps it from being evicted.
    #[track_caller]
    pub fn keep_resident(&self, flow: &Flow) -> impl Future<Output = Result<Resident>> + Send + use<> {
        flow.keep_resident(&crate::Data::bytes_of(&self.view))
    }

    /// What the graph's replays now use in its place, as [`Graph::bound`] tells.
    pub fn bound_in(&self, graph: &Graph) -> Result<Self> {
        let view = graph.bound_view(&self.view)?;
        let loan = self.loan.clone().filter(|_| view.array_id() == self.view.array_id());
        Ok(Self { view, loan, ..self.clone() })
    }
}

#[cold]
pub(super) fn wrong_type(view: &ArrayView, has: DType, needs: DType, role: &dyn fmt::Display) -> Error {
    Error::invalid(format!(
        "{role} needs elements of `{needs}`, but {} has `{has}`; convert it first",
        view.describe()
    ))
}

impl Inputs for Data {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        list.push(self.untyped());
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Data");
        out.field("dtype", &self.dtype).field("shape", &self.shape).field("name", &self.name()).finish()
    }
}
