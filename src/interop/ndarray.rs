//! ndarray's arrays, with the feature `ndarray`.

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use crate::data::{Data, Element, ReadGuard, WriteGuard};
use crate::error::{Error, Result};

impl<T: Element, D: Dimension> From<Array<T, D>> for Data<T> {
    /// Takes a row-major array's memory over, and copies any other into that order.
    fn from(array: Array<T, D>) -> Self {
        if !array.is_standard_layout() {
            return array.view().into();
        }
        let (shape, len) = (array.shape().into(), array.len());
        // An array that was sliced in place still has the elements around it.
        let (mut elements, start) = array.into_raw_vec_and_offset();
        elements.drain(..start.unwrap_or(0));
        elements.truncate(len);
        Self::new(Self::from(elements).view().clone(), shape, len)
    }
}

impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Data<T> {
    /// Copies the elements in row-major order, whatever the strides.
    fn from(view: ArrayView<'_, T, D>) -> Self {
        Self::new(Self::from_iter(view.iter().copied()).view().clone(), view.shape().into(), view.len())
    }
}

impl<T: Element> ReadGuard<T> {
    /// The elements as an array with the data's shape, such as an `ArrayView2`. `to_owned` copies them.
    pub fn array<D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        ArrayView::from_shape(self.shape(), self)
            .and_then(ArrayView::into_dimensionality)
            .map_err(|_| other_rank::<D>(self.shape()))
    }
}

impl<T: Element> WriteGuard<T> {
    /// As [`ReadGuard::array`], to change the elements.
    pub fn array_mut<D: Dimension>(&mut self) -> Result<ArrayViewMut<'_, T, D>> {
        let shape = self.shape().to_vec();
        ArrayViewMut::from_shape(&*shape, self)
            .and_then(ArrayViewMut::into_dimensionality)
            .map_err(|_| other_rank::<D>(&shape))
    }
}

fn other_rank<D: Dimension>(shape: &[usize]) -> Error {
    let wanted = D::NDIM.unwrap_or(shape.len());
    Error::invalid(format!(
        "data of shape {shape:?} is no array of {wanted} axes; reshape it, or ask for `IxDyn`"
    ))
}
