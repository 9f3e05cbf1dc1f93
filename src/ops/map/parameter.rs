//! The parameters of an elementwise function.

use crate::code::element::ElementType;
use crate::code::fields::TypeLayout;
use crate::code::signature::{Param, Role};
use crate::order::Mode;

/// Where a parameter gets its value for one element of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From a scalar argument.
    Uniform,
    /// From the same position of an array.
    Each,
    /// From data of one element.
    Single,
    /// It is the flat position.
    Index,
    /// It is the position along each axis. The kernel takes the shape for it.
    Coordinates,
}

/// One parameter of a declaration.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// The type of its value, as Rust spells it.
    pub(crate) type_name: &'static str,
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) layout: Option<fn() -> TypeLayout>,
}

impl Parameter {
    /// A parameter whose value is a `T`.
    pub fn of<T>(name: &'static str, kind: Kind, layout: fn() -> TypeLayout) -> Self {
        let (name, type_name) = (name.trim_start_matches("r#"), std::any::type_name::<T>());
        Self { name, kind, type_name, size: size_of::<T>(), align: align_of::<T>(), layout: Some(layout) }
    }

    /// What the kernel takes for it, which is always untyped.
    pub(super) fn input(&self) -> Option<Param> {
        let Self { name, type_name, size, .. } = *self;
        match self.kind {
            Kind::Uniform | Kind::Coordinates => Some(Param {
                element: ElementType::record(type_name, size),
                ..Param::of::<u8>(name, Role::Scalar)
            }),
            Kind::Each | Kind::Single => Some(Param::of::<u8>(name, Role::Pointer(Mode::Read))),
            Kind::Index => None,
        }
    }

    /// The same for the output, whose length is in elements.
    pub(super) fn output(&self) -> Param {
        Param::of::<u8>(self.name, Role::Slice(Mode::Write))
    }
}
