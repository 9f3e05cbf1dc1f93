//! Setting a communicator up.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use super::meeting::Meeting;
use super::{Communicator, Id, caller};
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::Scheduler;
use crate::{Backend, Data, Place, Runtime, Token};

/// Options of a [`Communicator`].
#[derive(Clone, Debug)]
#[must_use = "connect it"]
pub struct Builder {
    pub(super) meeting: Meeting,
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) timeout: Duration,
    pub(super) local_rank: Option<usize>,
    place: Option<Place>,
}

impl Builder {
    pub(super) fn new(meeting: Meeting, rank: usize, size: usize) -> Self {
        Self { meeting, rank, size, timeout: Duration::from_secs(300), local_rank: None, place: None }
    }

    /// The rank's number among those of its machine, if a [launcher](Communicator::from_env) has given it one. Where a
    /// process sees several GPUs, pass it to [`Builder::gpus`](crate::Builder::gpus) to open only its own.
    pub fn local_rank(&self) -> Option<usize> {
        self.local_rank
    }

    /// The [`Place::device`] where the operations run, whatever their flow's place. Each rank needs a GPU of its own. The
    /// default is the runtime's first device or, if it has several, that of the [local rank](Self::local_rank).
    pub fn place(mut self, place: impl Into<Place>) -> Self {
        self.place = Some(place.into());
        self
    }

    /// How long connecting, each operation and closing may take. The default is five minutes.
    ///
    /// An operation's time starts when all that it comes after has ended on this rank, and includes its wait
    /// for slower ranks. Recorded operations that replay as one graph have that time together.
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
        let (rank, size) = (self.rank, self.size);
        let failed = |error: Error| error.context(format!("rank {rank} of {size} cannot connect"));
        let device = self.check(&scheduler).map_err(failed)?;
        let (session, link, ended) =
            caller::start(Arc::clone(&scheduler), device, self).await.map_err(failed)?;
        let (place, order) = (Place::device(device), Token::new().named("its communicator"));
        let arrivals = Data::from([0]).named("the barrier");
        Ok(Communicator { rank, size, place, order, arrivals, session, link, ended, scheduler })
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
        let count = scheduler.devices.len();
        let local = self.local_rank.filter(|_| count > 1 && self.place.is_none()).unwrap_or(0);
        if local >= count {
            return Err(Error::invalid(format!(
                "its local rank is {local}, but the runtime has {count} devices; start at most that many ranks on a machine"
            )));
        }
        // NCCL launches from threads of its own, in the device's primary context.
        let place = self.place.clone().unwrap_or(Place::device(local));
        let Some(device) = place.device_index().filter(|&index| place == Place::device(index)) else {
            let message = format!("NCCL cannot run on {place:?}; give it a plain `Place::device`");
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        match scheduler.device(device)?.backend() {
            Backend::Host if self.size > 1 => Err(Error::new(
                ErrorKind::Unsupported,
                "the CPU backend can only be the one rank of its communicator; run each rank on a GPU",
            )),
            Backend::Cuda if matches!(self.meeting, Meeting::Given(Id::LOCAL)) => {
                Err(Error::invalid("the id is blank; make it with `Id::new` on a runtime that has a GPU"))
            }
            _ => Ok(device),
        }
    }
}
