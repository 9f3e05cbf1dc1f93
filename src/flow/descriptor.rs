//! Making a descriptor of data.

use std::any::Any;
use std::sync::Arc;

use bytemuck::NoUninit;
use futures::channel::oneshot;

use super::Flow;
use crate::data::{Data, Element};
use crate::error::{BoxError, Error, Result};
use crate::kernel::descriptor::Descriptor;
use crate::memory::Buffer;
use crate::schedule::{Anchor, ArrayView};

impl Flow {
    /// Makes a texture object, a tensor map or the like of a whole array, which stays at the flow's place from then on.
    ///
    /// `make` is given the data's address, on another thread, with the place's context current. It returns the value for
    /// kernels, and whatever owns it. That is dropped on another thread too, once the descriptor has been, and the
    /// last launch with it has ended.
    ///
    /// # Safety
    /// `make` does not touch the memory. As long as its owner lives, the value is valid, and reaches only the data. It is
    /// launched only at this place, and no graph that has it [binds](crate::Graph::bind) other data for this.
    #[track_caller]
    pub unsafe fn make_descriptor<T: Element, H: NoUninit + Send, O: Any + Send + Sync, F>(
        &self,
        data: &Data<T>,
        make: F,
    ) -> impl Future<Output = Result<Descriptor<H>>> + Send + use<T, H, O, F>
    where
        F: FnOnce(u64) -> Result<(H, O), BoxError> + Send + 'static,
    {
        let (view, (sender, made)) = (Arc::clone(data.view()), oneshot::channel());
        let place = self.unrecorded("make_descriptor", "call it before the recording").and_then(|origin| {
            // A part can be moved when more of its array comes to the device.
            if view.bytes != view.size || view.size == 0 || view.at.is_some() || origin.target.on_host {
                let why = "give it a whole array that is not empty, with no place of its own, on a flow with a device";
                return Err(Error::invalid(why).in_task(origin.label, "was refused"));
            }
            Ok((Arc::clone(&self.state.scheduler), origin.target.device))
        });
        let started = match place {
            Err(error) => Err(error),
            Ok(place) => {
                let (resident, once) =
                    (self.keep_resident(data), parking_lot::Mutex::new(Some((make, sender))));
                // SAFETY: it puts nothing on the stream, and `make` leaves the memory alone.
                let task = unsafe {
                    self.stream_task(data.read(), move |_, span| {
                        let address = span.as_ptr().addr() as u64;
                        let Some((make, sender)) = once.lock().take() else { return Ok(()) };
                        make(address).map(|made| drop(sender.send((address, made))))
                    })
                };
                task.map(|task| (place, resident, task))
            }
        };
        async move {
            let ((scheduler, device), resident, task) = started?;
            let resident = resident.await?;
            task.await?;
            let (address, (value, owner)) =
                made.await.map_err(|_| Error::invalid("the descriptor was not made"))?;
            let (memory, anchor) = (
                Buffer::foreign(address, 1, (owner, resident)),
                Anchor::new(device, 1 << device, None, None),
            );
            Ok(Descriptor {
                value,
                data: view,
                owner: ArrayView::anchored(&scheduler, 1, Some(memory), true, anchor),
            })
        }
    }
}
