//! Copies of data for the caller.

use cutask::dynamic::{Access, Span};
use cutask::{Error, Result};

use crate::invalid;
use crate::process::executor;
use crate::waiting::patiently;

/// A larger copy is made on no executor's thread, and without Python's GIL.
pub const SMALL: usize = 256 << 10;

/// Those of the elements, without a tile's gaps.
pub fn bytes(span: &Span) -> usize {
    if span.is_empty() { 0 } else { span.shape().iter().product::<usize>() * span.dtype().size() }
}

/// # Safety
/// The span is of host memory and valid now, and `to` has room for its [`bytes`].
pub unsafe fn copy_out(span: &Span, to: *mut u8) {
    let (rows, pitch) =
        span.leading_dimension().map_or((1, 0), |it| (span.shape()[0], it * span.dtype().size()));
    let Some(width) = bytes(span).checked_div(rows).filter(|&width| width > 0) else { return };
    for row in 0..rows {
        // SAFETY: the row lies within the span, and its place within `to`.
        unsafe { to.add(row * width).copy_from((span.address() as *const u8).add(row * pitch), width) };
    }
}

/// Gives the host's copy of what `access` reads to `copy`. It takes its place in the order now.
pub fn read<T: Send + 'static>(
    access: Access,
    copy: impl FnOnce(&Span) -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    let acquire = access.into_future();
    async move {
        let guard = patiently(acquire).await?;
        let is_large = guard.span().is_some_and(|span| bytes(span) > SMALL);
        let copy = move || copy(guard.span().ok_or_else(|| invalid("a token has no contents"))?);
        if is_large { executor()?.spawn_blocking(copy).await.map_err(Error::other)? } else { copy() }
    }
}
