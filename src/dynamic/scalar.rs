//! Scalars whose type is a value.

use std::fmt;

use super::DType;
use crate::error::Result;
use crate::graph::Graph;

/// A [`Scalar`](crate::Scalar) whose type is a [`DType`]. A copy is the same scalar.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    pub(super) identity: crate::Scalar<()>,
    /// Padded to the largest type.
    value: [u8; 16],
    dtype: DType,
}

impl Scalar {
    /// A new scalar, from the bytes of its value.
    pub fn new(dtype: DType, value: &[u8]) -> Result<Self> {
        dtype.check_value(value)?;
        let mut padded = [0; 16];
        padded[..value.len()].copy_from_slice(value);
        Ok(Self { identity: crate::Scalar::new(()), value: padded, dtype })
    }

    /// Gives it a name, which errors use.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        Self { identity: self.identity.named(name), ..self }
    }

    /// Its type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The value that it was made with.
    pub fn get(&self) -> &[u8] {
        &self.value[..self.dtype.size()]
    }

    /// A typed handle of the same scalar, if it is a `T`. A `u64` is also a `usize`, as offsets are.
    pub fn typed<T: bytemuck::Pod>(&self) -> Option<crate::Scalar<T>> {
        let is_usize = std::any::TypeId::of::<T>() == std::any::TypeId::of::<usize>();
        let dtype = if is_usize { DType::U64 } else { DType::of::<T>()? };
        (dtype == self.dtype).then(|| self.identity.with_value(bytemuck::pod_read_unaligned(self.get())))
    }

    /// Makes the graph's later replays pass `value` in its place, as [`Graph::set`] does.
    pub fn set_in(&self, graph: &Graph, value: &[u8]) -> Result<()> {
        self.dtype.check_value(value).map_err(|error| error.context(format!("cannot set {self}")))?;
        graph.set_bytes(self.identity.id(), self, value)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.identity.name() {
            Some(name) => write!(f, "the scalar `{name}`"),
            None => write!(f, "an unnamed {} scalar", self.dtype),
        }
    }
}
