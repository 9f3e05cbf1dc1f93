//! The caller's pointers, checked as far as they can be.
//!
//! Each macro is given a parameter of an exported function, or a field of one, and relies on its caller's contract.

use std::ffi::{CStr, c_char};
use std::fmt;

use cutask::{Error, Result};
use cutask_bindings::invalid;

use crate::handle::{self, Handle};
use crate::status::{call, cutask_status};

/// cbindgen:ignore
pub const MAX_AXES: usize = 32;
/// cbindgen:ignore
pub const MAX_ITEMS: usize = 1 << 20;
/// cbindgen:ignore
pub const MAX_BYTES: usize = 1 << 48;

macro_rules! name {
    ($parameter:expr) => {{
        fn here() {}
        $crate::arguments::Name {
            parameter: stringify!($parameter),
            path: || std::any::type_name_of_val(&here),
        }
    }};
}

/// What a handle stands for.
macro_rules! handle {
    ($pointer:expr) => {{
        let (pointer, name) = ($pointer, name!($pointer));
        // SAFETY: the caller passes null or a handle, and keeps that through the call.
        unsafe { $crate::handle::borrow(pointer, name) }?
    }};
}

macro_rules! text {
    ($pointer:expr) => {{
        let (pointer, name) = ($pointer, name!($pointer));
        // SAFETY: the caller passes null or a string that ends.
        unsafe { $crate::arguments::text(pointer, name) }?
    }};
}

/// `None` for null, and else what another of these macros gives.
macro_rules! optional {
    ($kind:ident, $pointer:expr) => {
        if $pointer.is_null() { None } else { Some($kind!($pointer)) }
    };
}

macro_rules! list {
    ($pointer:expr, $len:expr, $most:expr) => {{
        let (pointer, len, most, name) = ($pointer, $len, $most, name!($pointer));
        // SAFETY: the caller passes null or that many items.
        unsafe { $crate::arguments::list(pointer, len, most, name) }?
    }};
}

macro_rules! axes {
    ($pointer:expr, $rank:expr) => {
        list!($pointer, $rank, $crate::arguments::MAX_AXES)
    };
}

macro_rules! bytes {
    ($pointer:expr, $size:expr) => {{
        let (pointer, size, name) = ($pointer.cast::<u8>(), $size, name!($pointer));
        // SAFETY: the caller passes null or that many bytes.
        unsafe { $crate::arguments::list(pointer, size, $crate::arguments::MAX_BYTES, name) }?
    }};
}

/// The place of a result, which it clears.
macro_rules! out {
    ($pointer:expr) => {{
        let (pointer, name) = ($pointer, name!($pointer));
        // SAFETY: the caller passes null or room for one result, and zero is a value of each result's type.
        unsafe { $crate::arguments::Out::new(pointer, name) }
    }};
}

/// How an error names a parameter.
#[derive(Clone, Copy)]
pub struct Name {
    pub parameter: &'static str,
    /// That of an item inside its function.
    pub path: fn() -> &'static str,
}

impl Name {
    #[cold]
    pub fn refuse(self, why: impl fmt::Display) -> Error {
        let function = (self.path)().split("::").skip(2).find(|it| it.starts_with("cutask_"));
        let of = function.map(|it| format!(" of `{it}`")).unwrap_or_default();
        invalid(format!("`{}`{of} {why}", self.parameter))
    }

    /// For a value that is none of its type's constants. No constant is 0, so a field that was left out is refused.
    pub fn unknown(self, value: i32, example: &str) -> Error {
        self.refuse(format!("is {value}; pass a constant such as {example}"))
    }
}

/// # Safety
/// It is null or a string that ends.
pub unsafe fn text<'a>(pointer: *const c_char, name: Name) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(name.refuse("is null; pass some text"));
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|error| name.refuse(format!("is not UTF-8: {error}")))
}

/// # Safety
/// It is null or has `len` items.
#[inline]
pub unsafe fn list<'a, T>(pointer: *const T, len: usize, most: usize, name: Name) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if len > most => Err(name.refuse(format!("has a length of {len}; pass at most {most}"))),
        _ if pointer.is_null() || !pointer.is_aligned() => {
            Err(name.refuse(format!("is null or misaligned, but its length is {len}")))
        }
        // SAFETY: by the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, len) }),
    }
}

pub struct Out<T> {
    pointer: *mut T,
    name: Name,
}

impl<T> Out<T> {
    /// # Safety
    /// It is null or can be written for as long as this lasts, and zero is a `T`.
    #[inline]
    pub unsafe fn new(pointer: *mut T, name: Name) -> Self {
        if !pointer.is_null() {
            // SAFETY: by the caller's promise.
            unsafe { pointer.write_unaligned(std::mem::zeroed()) };
        }
        Self { pointer, name }
    }

    pub fn require(&self) -> Result<()> {
        if self.pointer.is_null() {
            Err(self.name.refuse("is null; pass the place for the result"))
        } else {
            Ok(())
        }
    }

    /// Makes the value only if the caller wants it.
    #[inline]
    pub fn put(&self, value: impl FnOnce() -> T) {
        if !self.pointer.is_null() {
            // SAFETY: by the promise of `new`.
            unsafe { self.pointer.write_unaligned(value()) };
        }
    }

    /// A whole call, whose one result this is.
    pub fn answer(&self, work: impl FnOnce() -> Result<T>) -> cutask_status {
        call(|| self.require().and_then(|()| work()).map(|value| self.put(|| value)))
    }
}

impl<T: Handle> Out<*mut T> {
    /// The same for a new handle.
    pub fn make(&self, work: impl FnOnce() -> Result<T>) -> cutask_status {
        self.answer(|| work().map(handle::new))
    }
}
