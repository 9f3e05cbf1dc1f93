//! A kernel's parameters, as its Rust declaration states them.

use std::any::TypeId;

use half::{bf16, f16};

use crate::order::Mode;

/// How a parameter reaches the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// By value.
    Scalar,
    /// As two CUDA parameters: a pointer, and a `size_t` count of elements.
    Slice(Mode),
    /// As a pointer and three `size_t`: rows, columns and the leading dimension.
    Tile(Mode),
    /// As a pointer alone.
    Pointer(Mode),
    /// Through the `__constant__` or `__device__` variable of the parameter's name.
    Symbol(Mode),
}

/// What CUDA types a Rust type may stand for, given that their sizes agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    Bool,
    Float,
    F16,
    Bf16,
    /// A complex number, an array or the user's struct: any class type.
    Record,
}

/// One parameter of a declaration.
#[derive(Clone, Copy, Debug)]
pub struct Param {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    /// The scalar's or the element's type, as Rust spells it.
    pub(crate) type_name: &'static str,
    pub(crate) class: Class,
    /// The size of the scalar or of one element.
    pub(crate) size: usize,
}

impl Param {
    /// A parameter whose scalar or element type is `T`.
    pub fn of<T: 'static>(name: &'static str, role: Role) -> Self {
        Self {
            name,
            role,
            type_name: std::any::type_name::<T>(),
            class: class_of(TypeId::of::<T>()),
            size: size_of::<T>(),
        }
    }

    /// The size in bytes of each CUDA parameter that this one becomes.
    pub(crate) fn cuda_sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let (size, count) = match self.role {
            Role::Scalar => (self.size, 1),
            Role::Slice(_) => (8, 2),
            Role::Tile(_) => (8, 4),
            Role::Pointer(_) => (8, 1),
            Role::Symbol(_) => (0, 0),
        };
        std::iter::repeat_n(size, count)
    }
}

fn class_of(id: TypeId) -> Class {
    macro_rules! classes {
        ($($class:ident: $($ty:ty),+;)+) => {
            $(if [$(TypeId::of::<$ty>()),+].contains(&id) {
                return Class::$class;
            })+
        };
    }
    classes! {
        Signed: i8, i16, i32, i64, i128, isize;
        Unsigned: u8, u16, u32, u64, u128, usize;
        Bool: bool;
        Float: f32, f64;
        F16: f16;
        Bf16: bf16;
    }
    Class::Record
}
