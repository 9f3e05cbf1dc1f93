//! A cache whose write position is an input, so that one graph serves every step.

use std::cell::RefCell;
use std::ops::Range;

use candle_core::{DType, Device, Result, Shape, Tensor, bail};

use super::{Tensors, Visitor};

thread_local! {
    /// During a warm-up, the caches that would have been written.
    static REHEARSED: RefCell<Option<Vec<Tensor>>> = const { RefCell::new(None) };
}

/// Calls `body` with the writes to caches turned aside, and returns the tensors of those caches too.
pub(super) fn rehearse<T>(body: impl FnOnce() -> T) -> (T, Vec<Tensor>) {
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            REHEARSED.set(None);
        }
    }
    REHEARSED.set(Some(Vec::new()));
    let _end = End;
    (body(), REHEARSED.take().unwrap_or_default())
}

/// The keys or the values of an attention layer, in a tensor that never moves. A clone shares that tensor.
///
/// Its methods are candle code, for use inside a model, so they return candle's errors.
#[derive(Clone, Debug)]
pub struct KvCache {
    tensor: Tensor,
    dim: usize,
}

/// Where to write a [`KvCache`], checked against its capacity. Pass it to a replay among the inputs.
#[derive(Clone, Debug)]
pub struct Positions {
    indices: Tensor,
    capacity: usize,
}

impl KvCache {
    /// A cache of zeros, whose positions lie along dimension `dim` of `shape`.
    pub fn zeros(shape: impl Into<Shape>, dim: usize, dtype: DType, device: &Device) -> Result<Self> {
        use DType::*;
        let shape = shape.into();
        if !matches!(dtype, U8 | U32 | I64 | BF16 | F16 | F32 | F64) {
            bail!(
                "candle cannot scatter {dtype:?} on a GPU; make the cache U8, U32, I64, BF16, F16, F32 or F64"
            );
        }
        if u32::try_from(shape.dim(dim)?).is_err() {
            bail!("a cache of {shape:?} has more positions than a U32 can index");
        }
        Ok(Self { tensor: Tensor::zeros(shape, dtype, device)?, dim })
    }

    /// How many positions it has.
    pub fn capacity(&self) -> usize {
        self.tensor.dims()[self.dim]
    }

    /// The whole cache, not a copy. Attention has to mask the positions that are not written yet.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// Positions in this cache, and in any other of its capacity.
    pub fn positions(&self, range: Range<usize>) -> Result<Positions> {
        let capacity = self.capacity();
        if range.is_empty() || range.end > capacity {
            bail!("the positions {range:?} are empty or beyond the cache's capacity of {capacity}");
        }
        Ok(Positions {
            indices: Tensor::arange(range.start as u32, range.end as u32, &Device::Cpu)?,
            capacity,
        })
    }

    /// Writes `values`, which has the cache's shape but for one entry per position.
    ///
    /// Readers on other streams that come later wait for the write, whether it is eager or replayed.
    pub fn write(&self, positions: &Positions, values: &Tensor) -> Result<()> {
        let (capacity, count) = (self.capacity(), positions.indices.elem_count());
        if positions.capacity != capacity {
            bail!("the positions are for a capacity of {}, not this cache's {capacity}", positions.capacity);
        }
        let along = |mut dims: Vec<usize>| {
            dims[self.dim] = count;
            dims
        };
        let expected = along(self.tensor.dims().to_vec());
        if values.dims() != expected {
            bail!(
                "{count} positions of the cache take values of shape {expected:?}, not {:?}",
                values.dims()
            );
        }
        let indices = positions.indices.to_device(self.tensor.device())?;
        let indices =
            indices.reshape(along(vec![1; expected.len()]))?.broadcast_as(expected)?.contiguous()?;
        let values = values.contiguous()?;

        let rehearsed =
            REHEARSED.with_borrow_mut(|all| all.as_mut().map(|all| all.push(self.tensor.clone())));
        if rehearsed.is_some() {
            return self.tensor.zeros_like()?.scatter_set(&indices, &values, self.dim);
        }
        self.mark_write()?;
        self.tensor.scatter_set(&indices, &values, self.dim)?;
        self.mark_write()
    }

    fn mark_write(&self) -> Result<()> {
        #[cfg(feature = "candle-cuda")]
        super::cuda::mark_write(&self.tensor)?;
        Ok(())
    }
}

impl Positions {
    /// The positions as a vector of `U32`, for masks and position embeddings. Inside a captured closure it is on the
    /// runner's device, and elsewhere on the CPU.
    pub fn tensor(&self) -> &Tensor {
        &self.indices
    }
}

impl Tensors for Positions {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        // With the capacity in the name, a replay refuses positions that were checked against another.
        visitor.field(format_args!("positions_below_{}", self.capacity), &mut self.indices);
    }
}
