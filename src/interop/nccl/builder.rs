//! Setting a communicator up.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use super::{Communicator, Id, watchdog};
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::Scheduler;
use crate::{Backend, Place, Runtime, Token};

/// Options of a [`Communicator`].
#[derive(Clone, Debug)]
#[must_use = "connect it"]
pub struct Builder {
    pub(super) id: Id,
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) timeout: Duration,
    place: Place,
}

impl Builder {
    pub(super) fn new(id: Id, rank: usize, size: usize) -> Self {
        Self { id, rank, size, timeout: Duration::from_secs(300), place: Place::default() }
    }

    /// The [`Place::device`] where the operations run, whatever their flow's place. Each rank needs a GPU of
    /// its own. The default is the runtime's first device.
    pub fn place(mut self, place: impl Into<Place>) -> Self {
        self.place = place.into();
        self
    }

    /// How long connecting, each operation and closing may take. The default is five minutes.
    ///
    /// An operation's time starts when all that it comes after has ended on this rank, and includes its wait
    /// for slower ranks.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Completes when all ranks have connected. That happens on another thread, which gives up if the future
    /// is dropped.
    ///
    /// # Safety
    /// The ranks' operations match: in the order of submission, each meets one of the same kind, element
    /// type, length, reduction and root, and each message meets its counterpart. NCCL does not check this,
    /// and can write out of bounds otherwise. A rank may stop at any point.
    pub async unsafe fn connect(self, runtime: &Runtime) -> Result<Communicator> {
        let scheduler = Arc::clone(runtime.flow().scheduler());
        let (rank, size, place) = (self.rank, self.size, self.place.clone());
        let failed = |error: Error| error.context(format!("rank {rank} of {size} cannot connect"));
        let device = self.check(&scheduler).map_err(failed)?;
        let (link, ended) = watchdog::start(Arc::clone(&scheduler), device, self).await.map_err(failed)?;
        Ok(Communicator {
            rank,
            size,
            place,
            order: Token::new().named("its communicator"),
            link,
            ended,
            scheduler,
        })
    }

    /// Returns the index of the device.
    fn check(&self, scheduler: &Scheduler) -> Result<usize> {
        scheduler.check_open()?;
        if self.size == 0 || c_int::try_from(self.size).is_err() {
            return Err(Error::invalid(format!("give it a size of 1 to {}", c_int::MAX)));
        }
        if self.rank >= self.size {
            return Err(Error::invalid(format!("ranks start at 0; use one below {}", self.size)));
        }
        if self.timeout.is_zero() {
            return Err(Error::invalid("with a timeout of zero nothing could succeed; give it a longer one"));
        }
        // NCCL launches from threads of its own, in the device's primary context.
        let whole = self.place.device_index().filter(|&index| self.place == Place::device(index));
        let Some(device) = whole else {
            let message = format!("NCCL cannot run on {:?}; give it a plain `Place::device`", self.place);
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        match scheduler.device(device)?.backend() {
            Backend::Host if self.size > 1 => Err(Error::new(
                ErrorKind::Unsupported,
                "the CPU backend can only be the one rank of its communicator; run each rank on a GPU",
            )),
            Backend::Cuda if self.id == Id::LOCAL => {
                Err(Error::invalid("the id is blank; make it with `Id::new` on a runtime that has a GPU"))
            }
            _ => Ok(device),
        }
    }
}
