//! The caller's functions, and what they are handed.

use std::ffi::{c_int, c_void};

use cutask::Result;
use cutask::dynamic::Span;
use smallvec::SmallVec;

use crate::arguments::Name;

/// Where some elements lie while their callback or block lasts. A token's is all zero.
#[repr(C)]
pub struct cutask_span {
    pub ptr: *mut c_void,
    /// The elements from the first to the last, with the gaps between a tile's rows.
    pub len: usize,
    /// What is not a tile has one row.
    pub rows: usize,
    pub columns: usize,
    /// How many elements one row starts after the one before.
    pub leading_dimension: usize,
}

/// Frees a callback's `user`.
pub type cutask_drop_fn = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// A host task, with a span for each access, or a kernel's twin, with one for each parameter.
pub type cutask_host_fn = Option<unsafe extern "C" fn(user: *mut c_void, spans: *const cutask_span) -> c_int>;

impl From<Option<&Span>> for cutask_span {
    fn from(span: Option<&Span>) -> Self {
        let (ptr, len) = span.map_or((0, 0), |span| (span.address(), span.len()));
        let [rows, columns, leading_dimension] = match span.map(|it| (it.shape(), it.leading_dimension())) {
            Some((&[rows, columns], Some(leading))) => [rows, columns, leading],
            _ => [span.is_some().into(), len, len],
        };
        Self { ptr: ptr as _, len, rows, columns, leading_dimension }
    }
}

pub fn spans<'a>(all: impl Iterator<Item = Option<&'a Span>>) -> SmallVec<[cutask_span; 8]> {
    all.map(cutask_span::from).collect()
}

pub fn required<F>(function: Option<F>, name: Name) -> Result<F> {
    function.ok_or_else(|| name.refuse("is null; pass a function"))
}

/// A callback's state. Make it before anything can refuse the call, so that it is always dropped.
pub struct User {
    address: usize,
    drop: cutask_drop_fn,
}

impl User {
    pub fn new(user: *mut c_void, drop: cutask_drop_fn) -> Self {
        Self { address: user.expose_provenance(), drop }
    }

    pub fn pointer(&self) -> *mut c_void {
        self.address as _
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if let Some(drop) = self.drop {
            // SAFETY: it came with this pointer, to be called once on any thread.
            unsafe { drop(self.pointer()) };
        }
    }
}
