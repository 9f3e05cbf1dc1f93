//! Device memory that belongs to somebody else, as `Data`.

use std::any::{Any, TypeId, type_name};
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use crate::backend::Stream;
use crate::data::{Data, Element};
use crate::device::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::flow::Flow;
use crate::label::Label;
use crate::memory::Buffer;
use crate::order::Mode;
use crate::place::Place;
use crate::reactor::Outside;
use crate::runtime::Runtime;
use crate::schedule::{Anchor, ArrayView, Uses, Work, mark};
use crate::shape::Shape;

/// Where data keeps its owner. It is filled only once nothing can be refused.
type Slot<O> = Arc<parking_lot::Mutex<Option<O>>>;

/// An error, with the value that the refused call was to take over. `?` turns it into the [`Error`].
pub struct Refused<T> {
    error: Error,
    value: T,
}

impl<T> Refused<T> {
    pub(super) fn new(error: Error, value: T) -> Self {
        Self { error, value }
    }

    /// Why the call was refused.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The value, unchanged.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Refused<T> {}

impl Runtime {
    /// Makes data of the memory at `address` on the device at index `device`, with no copy. Its tasks come after
    /// the work that is now on `producer`, a `CUstream`, if there is one.
    ///
    /// The data keeps `owner` until it is [given back](Data::give_back), or else drops it on another thread
    /// after its last task. The memory is never evicted, and does not count towards the budget.
    ///
    /// # Safety
    /// The memory holds the shape's elements, is usable in the device's primary context, and lives as long as
    /// `owner`. Apart from that work, nothing else uses it while the data has it. On the CPU backend it is
    /// initialised host memory. `producer` is a live stream of that context.
    #[track_caller]
    pub unsafe fn adopt_raw<T: Element, O: Any + Send + Sync>(
        &self,
        device: usize,
        address: u64,
        shape: impl Into<Shape>,
        owner: O,
        producer: Option<*mut c_void>,
    ) -> Result<Data<T>, Refused<O>> {
        let after = |stream: *mut c_void| {
            let driver = &self.scheduler().device(device).map(|_| &self.scheduler().engines[device])?.driver;
            if driver.device().backend() != Backend::Cuda {
                return Err(no_streams());
            }
            // SAFETY: by the caller's promise.
            unsafe { mark(driver, Stream(stream as usize)) }
        };
        match producer.map(after).transpose() {
            // SAFETY: by the caller's promise.
            Ok(after) => unsafe { self.adopt_after(device, address, shape.into(), owner, after) },
            Err(error) => Err(Refused::new(error, owner)),
        }
    }

    /// # Safety
    /// As for [`adopt_raw`](Self::adopt_raw), with an event for the producer.
    #[track_caller]
    pub(super) unsafe fn adopt_after<T: Element, O: Any + Send + Sync>(
        &self,
        device: usize,
        address: u64,
        shape: Shape,
        owner: O,
        after: Option<Outside>,
    ) -> Result<Data<T>, Refused<O>> {
        let (scheduler, flow, slot) =
            (self.scheduler(), self.flow().on(Place::device(device)), Slot::<O>::default());
        let adopt = || {
            scheduler.device(device)?;
            let len = shape.elements(size_of::<T>())?;
            let bytes = len * size_of::<T>();
            if bytes > 0 && (address == 0 || !address.is_multiple_of(align_of::<T>() as u64)) {
                return Err(Error::invalid(format!(
                    "the address {address:#x} is null, or not aligned for {}",
                    type_name::<T>()
                )));
            }
            let origin = flow.origin("adopt", || scheduler.check_open())?;
            let anchor = Anchor::new(device, 1 << device, None, Some(TypeId::of::<O>()));
            let view = ArrayView::anchored(
                scheduler,
                bytes,
                Some(Buffer::foreign(address, bytes, Arc::clone(&slot))),
                true,
                anchor,
            );
            if let Some(after) = after {
                let mut uses = Uses::default();
                uses.push(&view, Mode::Write);
                flow.submit(origin, &uses, Work::Follow(after))?;
            }
            Ok(Data::new(view, shape, len))
        };
        match adopt() {
            Ok(data) => {
                *slot.lock() = Some(owner);
                Ok(data)
            }
            Err(error) => Err(Refused::new(error, owner)),
        }
    }
}

pub(super) fn no_streams() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the runtime is on the CPU backend, which has no CUDA streams; start one on the GPU",
    )
}

impl<T: Element> Data<T> {
    /// Gives [adopted](Runtime::adopt) memory back, as the `O` that owned it, once all earlier tasks on the data
    /// are complete. It then holds the data's contents, and the data has none.
    ///
    /// After an error the data is as it was. If the future is dropped, another call gets the owner. Call it before
    /// the runtime's shutdown, which refuses it.
    #[track_caller]
    pub fn give_back<O: Any + Send + Sync>(&self) -> impl Future<Output = Result<O>> + Send + use<T, O> {
        let (view, label) = (Arc::clone(self.view().whole()), Label::here("give_back"));
        let refused = move |view: &ArrayView, why: &str| {
            let message = format!("{} holds no adopted `{}`; {why}", view.describe(), type_name::<O>());
            Error::invalid(message).in_task(label, "was refused")
        };
        let anchor = view.first_anchor().filter(|anchor| anchor.owner == Some(TypeId::of::<O>()));
        let task = match view.owner().zip(anchor) {
            None => Err(refused(&view, "name the type that was adopted")),
            Some(_) if view.anchor().is_none() => Ok(None),
            Some((scheduler, anchor)) => {
                let (flow, mut uses) =
                    (Flow::new(scheduler).on(Place::device(anchor.device)), Uses::default());
                uses.push(&view, Mode::Amend);
                match flow.origin("give_back", || Ok(())) {
                    Ok(origin) => flow.submit(origin, &uses, Work::Surrender).map(Some),
                    Err(error) => Err(error),
                }
            }
        };
        async move {
            if let Some(task) = task? {
                task.await?;
            }
            let slot = view.first_anchor().and_then(|anchor| anchor.surrendered.lock().take());
            let owner = slot.and_then(|slot| slot.downcast::<Slot<O>>().ok()?.lock().take());
            owner.ok_or_else(|| refused(&view, "it has been given back already"))
        }
    }
}
