//! Calls whose arguments are known only at run time, and are checked against the declaration.

#![cfg_attr(not(test), expect(dead_code, reason = "for bindings to other languages"))]

use super::call::{Packer, UncheckedCall};
use crate::code::KernelRef;
use crate::code::element::ElementType;
use crate::code::signature::Role;
use crate::data::Untyped;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Scalar(ElementType, &'a [u8]),
    Data(Untyped<'a>),
    /// Its shape has two axes, and its rows lie this many elements apart.
    Tile(Untyped<'a>, usize),
}

/// The call is an unchecked one only for the sake of raw pointers: without any, it is safe to launch.
pub(crate) fn pack<'a>(kernel: &KernelRef, values: &[Value<'a>]) -> Result<UncheckedCall<'a>> {
    let (name, wanted, given) = (kernel.name, kernel.params.len(), values.len());
    if wanted != given {
        return Err(Error::invalid(format!(
            "kernel `{name}` takes {wanted} arguments, but was given {given}"
        )));
    }
    let mut packer = Packer::of(kernel.clone());
    for (param, &value) in kernel.params.iter().zip(values) {
        match (param.role, value) {
            (Role::Scalar, Value::Scalar(element, bytes))
                if element == param.element && bytes.len() == element.size =>
            {
                packer.bytes(bytes);
            }
            (Role::Slice(mode) | Role::Pointer(mode) | Role::Symbol(mode), Value::Data(data))
                if data.element == param.element =>
            {
                packer.view(data.view, mode, &[data.len]);
            }
            (Role::Tile(mode), Value::Tile(tile @ Untyped { shape: &[rows, columns], .. }, leading))
                if tile.element == param.element =>
            {
                packer.view(tile.view, mode, &[rows, columns, leading]);
            }
            _ => {
                return Err(Error::invalid(format!(
                    "kernel `{name}` was given something else for {param}; pass that"
                )));
            }
        }
    }
    // SAFETY: each argument has been checked against its parameter.
    Ok(unsafe { packer.unchecked() })
}
