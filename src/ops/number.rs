//! The element types that reductions and scans take.

use bytemuck::NoUninit;
use half::{bf16, f16};
use num_complex::Complex;

use crate::data::Element;

/// What [`Flow::sum`](crate::Flow::sum) and [`Flow::dot`](crate::Flow::dot) take: an integer of up to 64
/// bits, a float, or a [`Complex`] of `f32` or `f64`.
pub trait Summable: Element + Typed {
    /// The type of a sum: `f32` for [`f16`](struct@f16) and [`bf16`], and else the type itself.
    type Sum: Element;
}

/// What [`Flow::min`](crate::Flow::min) and [`Flow::max`](crate::Flow::max) take: an integer of up to 64
/// bits, or a float.
pub trait Ordered: Summable {}

/// What [`Flow::norm`](crate::Flow::norm) takes: a float, or a [`Complex`] of `f32` or `f64`.
pub trait Normed: Summable {
    /// The type of a norm: `f64` for `f64` and its complex numbers, and else `f32`.
    type Norm: Element;
}

/// What the [scans](crate::Flow::inclusive_scan) take: an integer of up to 64 bits, an `f32` or an `f64`.
pub trait Scannable: Summable {}

/// What [`Flow::argmax`](crate::Flow::argmax) and [`Flow::top_k`](crate::Flow::top_k) write positions as: an integer of
/// 32 or 64 bits.
pub trait AxisIndex: Ordered {}

pub trait Typed {
    const __CUTASK_TYPE: Type;
}

/// `Type` in number.h.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum Type {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    C32,
    C64,
}

impl Type {
    /// The type of a complex number's parts, and else the same.
    pub(crate) fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    /// The bytes of an element, or of each part of a complex one.
    pub(crate) fn width(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::C32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::C64 => 8,
        }
    }

    pub(crate) fn is_signed(self) -> bool {
        !matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }
}

macro_rules! numbers {
    ($($number:ty => $type:ident, Sum = $sum:ty $(, Norm = $norm:ty)?;)*) => {$(
        impl Typed for $number {
            const __CUTASK_TYPE: Type = Type::$type;
        }

        impl Summable for $number {
            type Sum = $sum;
        }

        $(impl Normed for $number {
            type Norm = $norm;
        })?
    )*};
}

numbers! {
    u8 => U8, Sum = u8;
    u16 => U16, Sum = u16;
    u32 => U32, Sum = u32;
    u64 => U64, Sum = u64;
    usize => U64, Sum = usize;
    i8 => I8, Sum = i8;
    i16 => I16, Sum = i16;
    i32 => I32, Sum = i32;
    i64 => I64, Sum = i64;
    isize => I64, Sum = isize;
    f16 => F16, Sum = f32, Norm = f32;
    bf16 => Bf16, Sum = f32, Norm = f32;
    f32 => F32, Sum = f32, Norm = f32;
    f64 => F64, Sum = f64, Norm = f64;
    Complex<f32> => C32, Sum = Self, Norm = f32;
    Complex<f64> => C64, Sum = Self, Norm = f64;
}

macro_rules! mark {
    ($trait:ident: $($number:ty)*) => {$(impl $trait for $number {})*};
}

mark!(Ordered: u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64);
mark!(Scannable: u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64);
mark!(AxisIndex: u32 u64 usize i32 i64 isize);
