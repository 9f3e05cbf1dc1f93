//! Choosing the copy of a library that suits the driver and the GPU.

use super::api::Library;
use crate::nvidia::Package;
use crate::{Device, Error, ErrorKind, Result};

/// CUDA 13 has no code for GPUs before this one.
const OLDEST_FOR_13: (u32, u32) = (7, 5);

/// A file's name need not tell its version, so each copy is asked. Blocks.
pub(super) fn choose<L: Library>(driver_major: Option<u32>, device: &Device) -> Result<&'static L> {
    let is_old = device.compute_capability().is_some_and(|capability| capability < OLDEST_FOR_13);
    let newest = if is_old { Some(12) } else { driver_major };
    let too_new = |library: &L| library.cuda_major().zip(newest).filter(|(own, newest)| own > newest);
    let library = L::locator().find(newest, |library| too_new(library).is_none())?;
    let Some((own, newest)) = too_new(library) else { return Ok(library) };

    let Package { name, variable, pip_12, pip_13, .. } = L::PACKAGE;
    let limit = if is_old { device.to_string() } else { "the driver".to_owned() };
    let pip = if newest == 12 { pip_12 } else { pip_13 };
    let message = format!(
        "the {name} that was found is for CUDA {own}, but {limit} supports only CUDA {newest}; install another \
         with `pip install {pip}`, or set {variable} to its file or folder"
    );
    Err(Error::new(ErrorKind::Unavailable, message))
}
