//! A kernel's parameters, as its Rust declaration states them.

use std::fmt;

use super::element::ElementType;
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

/// One parameter of a declaration.
#[derive(Clone, Copy, Debug)]
pub struct Param {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    /// The type of the scalar, or of the elements.
    pub(crate) element: ElementType,
}

impl Param {
    /// A parameter whose scalar or element type is `T`.
    pub fn of<T: 'static>(name: &'static str, role: Role) -> Self {
        Self { name, role, element: ElementType::of::<T>() }
    }

    /// The size in bytes of each CUDA parameter that this one becomes.
    pub(crate) fn cuda_sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let (size, count) = match self.role {
            Role::Scalar => (self.element.size, 1),
            Role::Slice(_) => (8, 2),
            Role::Tile(_) => (8, 4),
            Role::Pointer(_) => (8, 1),
            Role::Symbol(_) => (0, 0),
        };
        std::iter::repeat_n(size, count)
    }
}

/// As it is declared in Rust.
impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, type_name) = (self.name, self.element.name);
        match self.role {
            Role::Scalar => write!(f, "`{name}: {type_name}`"),
            Role::Slice(mode) if mode.writes() => write!(f, "`{name}: &mut [{type_name}]`"),
            Role::Slice(_) => write!(f, "`{name}: &[{type_name}]`"),
            Role::Tile(mode) if mode.writes() => write!(f, "`{name}: &mut Tile<{type_name}>`"),
            Role::Tile(_) => write!(f, "`{name}: &Tile<{type_name}>`"),
            Role::Pointer(mode) if mode.writes() => write!(f, "`{name}: *mut {type_name}`"),
            Role::Pointer(_) => write!(f, "`{name}: *const {type_name}`"),
            Role::Symbol(_) => write!(f, "symbol `{name}` of `{type_name}`"),
        }
    }
}
