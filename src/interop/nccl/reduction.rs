//! What a reduction computes, and on which types.

use cudarc::nccl::sys::{ncclDataType_t, ncclRedOp_t};
use half::{bf16, f16};

use crate::data::Element;

/// How a reduction combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The sum, divided by the number of ranks.
    Mean,
}

impl Reduction {
    pub(super) fn raw(self, ranks: usize) -> ncclRedOp_t {
        match self {
            Self::Sum => ncclRedOp_t::ncclSum,
            Self::Product => ncclRedOp_t::ncclProd,
            Self::Min => ncclRedOp_t::ncclMin,
            Self::Max => ncclRedOp_t::ncclMax,
            // Before 2.29.7, NCCL's mean of one rank can leave the last elements unwritten.
            Self::Mean if ranks == 1 => ncclRedOp_t::ncclSum,
            Self::Mean => ncclRedOp_t::ncclAvg,
        }
    }
}

/// What a reduction takes: an integer of 8, 32 or 64 bits, or a float. The other operations take any
/// [`Element`].
pub trait Reducible: Element + Sealed {}

pub trait Sealed {
    const __CUTASK_NCCL_TYPE: ncclDataType_t;
}

macro_rules! reducible {
    ($($number:ty => $type:ident,)*) => {$(
        impl Reducible for $number {}

        impl Sealed for $number {
            const __CUTASK_NCCL_TYPE: ncclDataType_t = ncclDataType_t::$type;
        }
    )*};
}

reducible! {
    i8 => ncclInt8,
    u8 => ncclUint8,
    i32 => ncclInt32,
    u32 => ncclUint32,
    i64 => ncclInt64,
    u64 => ncclUint64,
    isize => ncclInt64,
    usize => ncclUint64,
    f16 => ncclFloat16,
    bf16 => ncclBfloat16,
    f32 => ncclFloat32,
    f64 => ncclFloat64,
}
