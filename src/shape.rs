//! The axes of an array.

use std::fmt;

use smallvec::SmallVec;

use crate::error::{Error, Result};

/// The size of each axis of an array, the slowest first. It is made from a length or a list of sizes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 4]>);

impl Shape {
    pub(crate) fn axes(&self) -> &[usize] {
        &self.0
    }

    /// The number of elements, if that many of `size` bytes can be addressed.
    pub(crate) fn elements(&self, size: usize) -> Result<usize> {
        if self.0.contains(&0) {
            return Ok(0);
        }
        let len = self.0.iter().try_fold(1, |len: usize, &axis| len.checked_mul(axis));
        len.filter(|len| len.checked_mul(size).is_some_and(|bytes| bytes <= isize::MAX as usize)).ok_or_else(
            || {
                Error::invalid(format!(
                    "the shape {self:?} of {size}-byte elements overflows; use a smaller one"
                ))
            },
        )
    }
}

impl From<usize> for Shape {
    fn from(len: usize) -> Self {
        [len].into()
    }
}

impl From<&[usize]> for Shape {
    fn from(axes: &[usize]) -> Self {
        Self(SmallVec::from_slice(axes))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(axes: [usize; N]) -> Self {
        axes.as_slice().into()
    }
}

impl<const N: usize> From<&[usize; N]> for Shape {
    fn from(axes: &[usize; N]) -> Self {
        axes.as_slice().into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(axes: Vec<usize>) -> Self {
        axes.as_slice().into()
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.axes().fmt(f)
    }
}
