//! Host memory that comes in and goes out with no copy.

use std::any::type_name;
use std::sync::Arc;

use bytes::Bytes;

use super::Refused;
use crate::data::{Data, Element, WriteGuard};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, INLINE};
use crate::schedule::{ArrayView, Scheduler, Start};

impl<T: Element> Data<T> {
    /// Makes [frozen](Self::freeze) data of the elements that `owner` has, such as an `Arc<[T]>`, with no copy.
    ///
    /// The owner is dropped when the data's last handle and task are gone, on another thread if a task has used it.
    pub fn from_owner(owner: impl AsRef<[T]> + Send + Sync + 'static) -> Self {
        let owner = Arc::new(owner);
        let elements: *const [T] = (*owner).as_ref();
        Self::lent(elements.expose_provenance(), elements.len(), owner)
    }

    /// The same for an owner of bytes, such as [`Bytes`] or a mapped file. They are elements in the machine's byte order.
    ///
    /// It is refused unless they are a whole number of elements, at an address that is aligned for those. A request's body
    /// often is not aligned: [`bytemuck::pod_collect_to_vec`] then makes a copy that is.
    ///
    /// ```
    /// use cutask::Data;
    /// use cutask::bytes::Bytes;
    ///
    /// let body = Bytes::from_static(b"odd");
    /// assert!(Data::<u8>::from_bytes(body.clone()).is_ok_and(|data| data.is_frozen()));
    /// assert_eq!(Data::<u16>::from_bytes(body).unwrap_err().into_inner(), "odd");
    /// ```
    pub fn from_bytes<O: AsRef<[u8]> + Send + Sync + 'static>(owner: O) -> Result<Self, Refused<O>> {
        // It is never changed or moved again, which keeps the bytes as they are.
        let owner = vec![owner];
        let bytes: *const [u8] = owner[0].as_ref();
        let (len, name, size, align) = (bytes.len(), type_name::<T>(), size_of::<T>(), align_of::<T>());
        let why = if !len.is_multiple_of(size) {
            format!("the length of {len} bytes is no whole number of `{name}`; give a multiple of {size}")
        } else if len > 0 && !bytes.addr().is_multiple_of(align) {
            format!(
                "the bytes are not aligned to the {align} that `{name}` needs; copy them, as with `pod_collect_to_vec`"
            )
        } else {
            return Ok(Self::lent(bytes.expose_provenance(), len.checked_div(size).unwrap_or(0), owner));
        };
        Err(Refused::new(Error::invalid(why), { owner }.remove(0)))
    }

    /// `owner` keeps so many elements at `address` alive and unchanged.
    fn lent(address: usize, len: usize, owner: impl Send + Sync + 'static) -> Self {
        let bytes = len * size_of::<T>();
        let start = if bytes == 0 {
            Start::Zeros
        } else {
            Start::Host(Buffer::borrowed(address as u64, bytes, owner))
        };
        let data = Self::new(ArrayView::new(bytes, start, false), len.into(), len);
        data.freeze();
        data
    }

    /// Moves the elements out, after the tasks that have been submitted. Like a [write](Self::write), it takes its place in
    /// the order now. The data then has no contents until it is overwritten. To keep them, [read](Self::read) it instead.
    ///
    /// The result is the host's own copy, unless that is pinned, adopted or more than this part: then it is copied once.
    #[track_caller]
    pub fn take_vec(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let (view, len) = (Arc::clone(self.view()), self.len());
        // A small download is better off in a pinned block.
        if view.bytes > INLINE {
            view.offer_host_memory(|| {
                bytemuck::allocation::try_zeroed_vec::<T>(len).ok().map(Buffer::from_vec)
            });
        }
        let request = self.write().into_future();
        async move {
            let guard = request.await?;
            // SAFETY: the guard is that write, and is given up at once.
            match unsafe { view.take_host_memory(Buffer::is_vec::<T>) }.and_then(Buffer::into_vec) {
                Some(elements) => Ok(abandon(guard, elements)),
                None => copy_out(&view, guard).await,
            }
        }
    }

    /// Like [`take_vec`](Self::take_vec), as bytes for a response. They can also be the pinned block that a download landed
    /// in. Nothing is kept on the device meanwhile, and no task waits for them.
    #[track_caller]
    pub fn take_bytes(&self) -> impl Future<Output = Result<Bytes>> + Send + use<T> {
        let (view, request) = (Arc::clone(self.view()), self.write().into_future());
        async move {
            let guard = request.await?;
            // SAFETY: the guard is that write, and is given up at once.
            let buffer = match unsafe { view.take_host_memory(|buffer| !buffer.is_borrowed()) } {
                Some(buffer) => abandon(guard, buffer),
                None => Buffer::from_vec(copy_out(&view, guard).await?),
            };
            Ok(Bytes::from_owner(Taken {
                buffer: Some(buffer),
                len: view.bytes,
                scheduler: view.owner().cloned(),
            }))
        }
    }
}

fn abandon<T, R>(guard: WriteGuard<T>, taken: R) -> R {
    guard.abandon();
    taken
}

async fn copy_out<T: Element>(view: &ArrayView, guard: WriteGuard<T>) -> Result<Vec<T>> {
    let copy = move || {
        let mut elements = Vec::new();
        elements
            .try_reserve_exact(guard.len())
            .map_err(|error| Error::of_kind(ErrorKind::OutOfMemory, error))?;
        elements.extend_from_slice(&guard);
        Ok(abandon(guard, elements))
    };
    match view.owner().filter(|_| view.bytes > INLINE) {
        Some(scheduler) => scheduler.on_worker(|_| copy()).await,
        None => copy(),
    }
}

/// Host memory that no array has any more.
struct Taken {
    buffer: Option<Buffer>,
    len: usize,
    /// Keeps the last handle of a pinned block's pool away from the thread that drops this.
    scheduler: Option<Arc<Scheduler>>,
}

impl AsRef<[u8]> for Taken {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the block is ours alone, and begins with so many bytes of elements.
        let bytes =
            |buffer: &Buffer| unsafe { std::slice::from_raw_parts(buffer.address() as *const u8, self.len) };
        self.buffer.as_ref().map_or(&[], bytes)
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        match (self.buffer.take(), &self.scheduler) {
            (buffer, _) if crate::exit::forked() => std::mem::forget(buffer),
            (Some(buffer), Some(scheduler)) if buffer.is_slow_to_drop() => {
                scheduler.retire(Default::default(), buffer, false)
            }
            _ => {}
        }
    }
}
