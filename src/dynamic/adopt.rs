//! The caller's memory as data, whose contents go back there.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use super::{DType, Data};
use crate::error::{Error, Result};
use crate::flow::Task;
use crate::label::Label;
use crate::memory::Buffer;
use crate::order::Mode;
use crate::runtime::{Runtime, flow_at_home, write_back};
use crate::schedule::{ArrayView, Start, Uses, Work};
use crate::shape::Shape;

/// Writes the array back when its last handle goes.
pub(super) struct Loan(Arc<ArrayView>);

impl Drop for Loan {
    fn drop(&mut self) {
        // After a shutdown, which refuses this, it has been done.
        drop(write_back(&self.0));
    }
}

/// Makes data whose host copy is the memory at `address`, with no copy.
///
/// The contents are written back there by [`Data::give_back`], by the runtime's shutdown, and when the last handle is
/// dropped. Typed handles and graphs do not count as such. `owner` is dropped on another thread when the memory is no
/// longer used, or at once by a refusal.
///
/// # Safety
/// The memory holds the shape's elements, and lives as long as `owner`. Nothing else uses it while the data has it,
/// apart from reading it if the data is frozen before its first task. Only then can the memory be read-only.
pub unsafe fn adopt_host(
    runtime: &Runtime,
    address: u64,
    dtype: DType,
    shape: impl Into<Shape>,
    owner: impl Any + Send + Sync,
) -> Result<Data> {
    runtime.scheduler().check_open()?;
    lend(runtime, address, dtype, shape.into(), |bytes| {
        let start =
            if bytes == 0 { Start::Zeros } else { Start::Host(Buffer::borrowed(address, bytes, owner)) };
        Ok(ArrayView::owned(runtime.scheduler(), bytes, start, false))
    })
}

/// The same for memory on the device at index `device`, as [`Runtime::adopt_raw`] takes it. `owner` lasts as long as the
/// data.
///
/// # Safety
/// As for `adopt_raw`.
#[track_caller]
pub unsafe fn adopt_device(
    runtime: &Runtime,
    device: usize,
    address: u64,
    dtype: DType,
    shape: impl Into<Shape>,
    owner: impl Any + Send + Sync,
    producer: Option<*mut c_void>,
) -> Result<Data> {
    lend(runtime, address, dtype, shape.into(), |bytes| {
        // As a block, the owner is left to any holds also after the memory has been given back.
        let owner = Buffer::foreign(address, bytes, owner);
        // SAFETY: by the caller's promise.
        let data = unsafe { runtime.adopt_raw::<u8, _>(device, address, bytes, owner, producer) }?;
        Ok(Arc::clone(data.view()))
    })
}

/// The index of the runtime's device whose own memory `address` is. Managed memory is no device's.
pub fn device_of_address(runtime: &Runtime, address: u64) -> Option<usize> {
    let ordinal = runtime.scheduler().engines[0].driver.ordinal_of(address)?;
    runtime.devices().iter().position(|device| device.ordinal() == ordinal)
}

fn lend(
    runtime: &Runtime,
    address: u64,
    dtype: DType,
    shape: Shape,
    make: impl FnOnce(usize) -> Result<Arc<ArrayView>>,
) -> Result<Data> {
    let mut data = Data::with(dtype, shape, |bytes| {
        match address != 0 && address.is_multiple_of(dtype.align() as u64) {
            false if bytes > 0 => Err(Error::invalid(format!(
                "the address {address:#x} is null, or not aligned for `{dtype}`; use a copy"
            ))),
            _ => make(bytes),
        }
    })?;
    runtime.scheduler().borrowed.lock().push(Arc::<ArrayView>::downgrade(&data.view));
    data.loan = Some(Arc::new(Loan(Arc::clone(&data.view))));
    Ok(data)
}

impl Data {
    /// Writes the whole of an adopted array back, behind its tasks, and lets go of the memory. The data then has no
    /// contents, unless it is frozen: then it goes on reading the memory.
    ///
    /// If the task fails, the data is as it was. It does nothing a second time, or after a shutdown, which has written
    /// the array back unless it returned an error.
    #[track_caller]
    pub fn give_back(&self) -> Result<Task> {
        let (label, name) = (Label::here("give_back"), || self.view.whole().describe());
        let refused = |why: String| Error::invalid(why).in_task(label, "was refused");
        let loan = self
            .loan
            .as_ref()
            .ok_or_else(|| refused(format!("{} was not adopted; read it instead", name())))?;
        let (flow, array) = (flow_at_home(&loan.0)?, &loan.0);
        if flow.scheduler().check_open().is_err() {
            return Ok(Task::all(Arc::clone(flow.state()), label, Vec::new()));
        }
        if array.frozen.is_set() {
            return write_back(array);
        }
        let mut uses = Uses::default();
        uses.push(array, Mode::Amend);
        flow.submit(flow.origin("give_back", || Ok(()))?, &uses, Work::Surrender)
    }
}
