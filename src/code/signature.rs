//! A kernel's parameters, as its Rust declaration states them.

use std::fmt;

use super::element::ElementType;
use super::fields::TypeLayout;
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
    pub(crate) layout: Option<fn() -> TypeLayout>,
    /// The declaration vouches that it is only read, whatever its type in CUDA allows.
    pub(crate) only_read: bool,
}

impl Param {
    /// A parameter whose scalar or element type is `T`.
    pub fn of<T: 'static>(name: &'static str, role: Role) -> Self {
        Self { name, role, element: ElementType::of::<T>(), layout: None, only_read: false }
    }

    /// With more to check, and less.
    #[must_use]
    pub fn with(self, layout: fn() -> TypeLayout, only_read: bool) -> Self {
        Self { layout: Some(layout), only_read, ..self }
    }

    /// All that its check depends on.
    pub(crate) fn fingerprint(&self) -> String {
        let Self { name, role, element, only_read, .. } = *self;
        let (symbol, layout) =
            (matches!(role, Role::Symbol(_)).then_some(name), self.layout.map(|it| it().fingerprint()));
        format!("{:?}", (role, symbol, element.class, element.size, only_read, layout))
    }

    /// How many argument words it takes.
    pub(crate) fn words(&self) -> usize {
        match self.role {
            Role::Scalar => super::words_of(self.element.size),
            Role::Tile(_) => 4,
            _ => 2,
        }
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
            Role::Pointer(Mode::Overwrite) => write!(f, "`{name}: *out {type_name}`"),
            Role::Pointer(mode) if mode.writes() => write!(f, "`{name}: *mut {type_name}`"),
            Role::Pointer(_) => write!(f, "`{name}: *const {type_name}`"),
            Role::Symbol(_) => write!(f, "symbol `{name}` of `{type_name}`"),
        }
    }
}
