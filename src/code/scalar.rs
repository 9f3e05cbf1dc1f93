//! Scalar arguments that a graph can change between replays.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::NoUninit;

use crate::error::{Error, Result};

/// A scalar argument with an identity. Pass it by reference in place of a value, and
/// [`Graph::set`](crate::Graph::set) can change it in a graph that recorded the call.
///
/// Everywhere else it is the value that it was made with. A copy is the same scalar.
#[derive(Clone, Copy, Debug)]
pub struct Scalar<T> {
    id: u64,
    name: Option<&'static str>,
    value: T,
}

impl<T: NoUninit> Scalar<T> {
    /// A new scalar.
    pub fn new(value: T) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), name: None, value }
    }

    /// Gives it a name, which errors use.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// The value that it was made with.
    pub fn get(&self) -> T {
        self.value
    }

    /// The same scalar, seen as another type.
    pub(crate) fn with_value<U>(&self, value: U) -> Scalar<U> {
        Scalar { id: self.id, name: self.name, value }
    }

    pub(crate) fn name(&self) -> Option<&'static str> {
        self.name
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }
}

impl<T> fmt::Display for Scalar<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => write!(f, "the scalar `{name}`"),
            None => write!(f, "an unnamed {} scalar", std::any::type_name::<T>()),
        }
    }
}

/// A `T`, or a [`&Scalar<T>`](Scalar).
pub trait Argument<T>: Resolve<T> {}

impl<T: NoUninit> Argument<T> for T {}
impl<T: NoUninit> Argument<T> for &Scalar<T> {}

pub trait Resolve<T> {
    /// The value, and the scalar's id.
    fn __cutask_resolve(&self) -> (T, Option<u64>);
}

impl<T: NoUninit> Resolve<T> for T {
    #[inline]
    fn __cutask_resolve(&self) -> (T, Option<u64>) {
        (*self, None)
    }
}

impl<T: NoUninit> Resolve<T> for &Scalar<T> {
    fn __cutask_resolve(&self) -> (T, Option<u64>) {
        (self.value, Some(self.id))
    }
}

/// Where a call has a [`Scalar`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Variable {
    pub id: u64,
    pub word: usize,
    /// The highest value of an offset, which keeps a built-in kernel within bounds.
    pub limit: Option<usize>,
}

impl Variable {
    pub fn check(&self, value: &[u8]) -> Result<()> {
        let offset = bytemuck::try_pod_read_unaligned::<usize>(value).unwrap_or(usize::MAX);
        self.limit.map_or(Ok(()), |limit| check_offset(offset, limit))
    }

    pub fn write(&self, value: &[u8], words: &mut [u64]) {
        bytemuck::cast_slice_mut(&mut words[self.word..])[..value.len()].copy_from_slice(value);
    }
}

pub(crate) fn check_offset(offset: usize, limit: usize) -> Result<()> {
    if offset <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!("the offset {offset} leaves too little room; use at most {limit}")))
}
