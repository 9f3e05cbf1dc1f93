//! Element types as values.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use num_complex::Complex;

use crate::LoopStatus;
use crate::code::element::ElementType;
use crate::error::{Error, Result};
use crate::ops::Type;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident: $type:ty, $name:literal $(, $number:ident)?;)*) => {
        /// The type of an element or a scalar. It is parsed and displayed as Rust spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $(#[$doc])* $variant,)*
        }

        impl DType {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// The bytes of one element.
            pub fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* }
            }

            /// What the address of an element is a multiple of.
            pub fn align(self) -> usize {
                match self { $(Self::$variant => align_of::<$type>(),)* }
            }

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            #[inline]
            pub(super) fn element(self) -> ElementType {
                match self { $(Self::$variant => ElementType::of::<$type>(),)* }
            }

            /// What reductions and scans know it as.
            pub(super) fn number(self) -> Option<Type> {
                match self { $(Self::$variant => None$(.or(Some(Type::$number)))?,)* }
            }
        }
    };
}

dtypes! {
    /// is a byte that is 0 or 1. Operations only move it.
    Bool: bool, "bool";
    U8: u8, "u8", U8;
    U16: u16, "u16", U16;
    U32: u32, "u32", U32;
    /// is also `usize` in a signature.
    U64: u64, "u64", U64;
    I8: i8, "i8", I8;
    I16: i16, "i16", I16;
    I32: i32, "i32", I32;
    /// is also `isize` in a signature.
    I64: i64, "i64", I64;
    F16: f16, "f16", F16;
    Bf16: bf16, "bf16", Bf16;
    F32: f32, "f32", F32;
    F64: f64, "f64", F64;
    ComplexF32: Complex<f32>, "Complex<f32>", C32;
    ComplexF64: Complex<f64>, "Complex<f64>", C64;
    /// has the number of turns, and 1 if the cap ended the loop, each as a `u64`.
    LoopStatus: LoopStatus, "LoopStatus";
}

impl DType {
    /// That of `T`, if there is one.
    pub fn of<T: 'static>() -> Option<Self> {
        Self::ALL.iter().copied().find(|it| it.element() == ElementType::of::<T>())
    }

    /// Fails unless `value` is as long as one element.
    pub(super) fn check_value(self, value: &[u8]) -> Result<()> {
        match (value.len(), self.size()) {
            (given, size) if given == size => Ok(()),
            (given, size) => {
                Err(Error::invalid(format!("the value has {given} bytes; give the {size} of one `{self}`")))
            }
        }
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = match name {
            "usize" => "u64",
            "isize" => "i64",
            other => other,
        };
        Self::ALL.iter().copied().find(|it| it.name() == known).ok_or_else(|| {
            let all = Vec::from_iter(Self::ALL.iter().map(|it| it.name())).join(", ");
            Error::invalid(format!("there is no type `{name}`; use one of {all}"))
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
