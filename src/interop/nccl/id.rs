//! What the ranks of one communicator find each other by.

use std::fmt;
use std::sync::Arc;

use cudarc::nccl::sys::ncclUniqueId;

use super::api::Api;
use crate::error::{Error, ErrorKind, Result};
use crate::{Backend, Runtime};

/// Names one communicator. One process makes it, and sends its bytes to the others by any means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Id([u8; Self::LEN]);

impl Id {
    /// The number of its bytes.
    pub const LEN: usize = 128;

    /// What the CPU backend makes. It holds no address.
    pub(super) const LOCAL: Self = Self([0; Self::LEN]);

    /// Makes an id, to be used once by each rank.
    ///
    /// On a GPU this loads NCCL, which starts to listen for the ranks on a socket. So the process has to
    /// live until they have all connected.
    pub async fn new(runtime: &Runtime) -> Result<Self> {
        let scheduler = Arc::clone(runtime.flow().scheduler());
        scheduler.check_open()?;
        if runtime.backend() == Backend::Host {
            return Ok(Self::LOCAL);
        }
        let made = Arc::clone(&scheduler).workers.ask(move || Self::make(Api::find(&scheduler)?));
        made.await.map_err(|_| Error::new(ErrorKind::Unavailable, "making an id panicked"))?
    }

    /// Blocks.
    pub(super) fn make(api: &Api) -> Result<Self> {
        let mut id = Self::LOCAL.raw();
        // SAFETY: the pointer is to a local.
        api.check(unsafe { (api.unique_id)(&mut id) }).map_err(|error| error.context("cannot make an id"))?;
        Ok(Self(bytemuck::cast(id.internal)))
    }

    /// The bytes of NCCL's `ncclUniqueId`.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        self.0
    }

    /// The id that gave these bytes.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        Self(bytes)
    }

    pub(super) fn raw(self) -> ncclUniqueId {
        ncclUniqueId { internal: bytemuck::cast(self.0) }
    }
}

// The bytes admit their holder as a rank, so they stay out of logs.
impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Id").finish_non_exhaustive()
    }
}
