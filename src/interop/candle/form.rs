//! What a capture fixes about its inputs and outputs. Both backends refuse a mismatch here, in the same words.

use std::sync::Arc;

use candle_core::{DType, Device, Shape, Tensor};

use super::tensors::{Tensors, each};
use crate::error::{Error, ErrorKind, Result};

/// The place of one tensor in a value.
pub(super) struct Slot {
    pub name: String,
    pub shape: Shape,
    pub dtype: DType,
}

/// A value without its tensors.
#[derive(Clone)]
pub(super) struct Form<T> {
    root: &'static str,
    hollow: T,
    pub slots: Arc<[Slot]>,
}

impl<T: Tensors> Form<T> {
    /// `root` is what errors call the value.
    pub fn of(root: &'static str, example: &T) -> Result<Self> {
        let nothing = Tensor::new(0u8, &Device::Cpu).map_err(Error::other)?;
        let (mut hollow, mut slots) = (example.clone(), Vec::new());
        each(root, &mut hollow, |name, tensor| {
            slots.push(Slot { name: name.into(), shape: tensor.shape().clone(), dtype: tensor.dtype() });
            *tensor = nothing.clone();
        });
        match slots.iter().find(|slot| slot.dtype.size_in_bytes() == 0) {
            Some(Slot { name, dtype, .. }) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("`{name}` is {dtype:?}, whose elements are not whole bytes; pass its bytes as U8"),
            )),
            None => Ok(Self { root, hollow, slots: slots.into() }),
        }
    }

    /// The tensors of `value`, one for each slot. They are on the CPU or where `device` is.
    pub fn flatten(&self, mut value: T, device: &Device) -> Result<Vec<Tensor>> {
        let (mut tensors, mut checked) = (Vec::with_capacity(self.slots.len()), Ok(()));
        each(self.root, &mut value, |name, tensor| {
            if checked.is_ok() {
                checked = check(self.slots.get(tensors.len()), name, tensor, device);
                tensors.push(tensor.clone());
            }
        });
        checked?;
        match self.slots.get(tensors.len()) {
            Some(slot) => Err(mismatch(format!("`{}` is missing", slot.name))),
            None => Ok(tensors),
        }
    }

    /// The value with these tensors, one for each slot.
    pub fn fill(&self, tensors: impl IntoIterator<Item = Tensor>) -> T {
        let (mut value, mut tensors) = (self.hollow.clone(), tensors.into_iter());
        each(self.root, &mut value, |_, place| tensors.next().into_iter().for_each(|tensor| *place = tensor));
        value
    }
}

fn check(slot: Option<&Slot>, name: &str, tensor: &Tensor, device: &Device) -> Result<()> {
    let slot = slot.ok_or_else(|| mismatch(format!("`{name}` was not there at the capture")))?;
    let (shape, dtype, location) = (tensor.shape(), tensor.dtype(), tensor.device().location());
    if slot.name != name {
        Err(mismatch(format!("`{name}` is where the capture had `{}`", slot.name)))
    } else if (shape, dtype) != (&slot.shape, slot.dtype) {
        Err(mismatch(format!("`{name}` is {dtype:?} {shape:?}, but was {:?} {:?}", slot.dtype, slot.shape)))
    } else if !tensor.device().is_cpu() && location != device.location() {
        let here = device.location();
        Err(Error::invalid(format!(
            "`{name}` is on {location:?} and the runner on {here:?}; use `to_device`"
        )))
    } else {
        Ok(())
    }
}

fn mismatch(what: String) -> Error {
    Error::invalid(format!("{what}; a replay needs the names, shapes and dtypes of its capture"))
}
