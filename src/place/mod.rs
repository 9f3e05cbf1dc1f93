//! Where tasks run and data lies.

mod grid;

use std::fmt;

pub use grid::{PlaceGrid, Position};

use crate::error::{Error, Result};
use crate::order::Site;
use crate::schedule::{Scheduler, Target};

/// Where a task runs, or where data lies. The default is the runtime's first device.
///
/// [`Runtime::split`](crate::Runtime::split) and [`Runtime::adopt_context`](crate::Runtime::adopt_context)
/// make places that share a device and its memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    kind: Kind,
    data: Option<Site>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Any,
    Host,
    Device(usize),
    Context { runtime: u64, engine: usize, device: usize },
}

impl Place {
    /// The device at `index` of [`Runtime::devices`](crate::Runtime::devices). A task for a device that
    /// is not there is refused.
    pub fn device(index: usize) -> Self {
        Self { kind: Kind::Device(index), data: None }
    }

    /// The host. A kernel runs its Rust twin there, on a worker thread and the host's copy of its data.
    pub fn host() -> Self {
        Self { kind: Kind::Host, data: None }
    }

    /// Whichever device the runtime picks for each task, by where its data lies and how busy each device
    /// is. A recording runs on the first device.
    pub fn any() -> Self {
        Self { kind: Kind::Any, data: None }
    }

    /// The index of the device that it is, or is part of.
    pub fn device_index(&self) -> Option<usize> {
        match self.kind {
            Kind::Device(device) | Kind::Context { device, .. } => Some(device),
            Kind::Any | Kind::Host => None,
        }
    }

    /// Where its tasks use data that names no place of its own. Unless that has been set, it is the place's
    /// own memory.
    pub fn data_place(&self) -> Self {
        self.data.or(self.memory()).map_or_else(Self::any, Self::of_site)
    }

    /// The same place, whose tasks use their data in the memory of `data`, as with
    /// [`Data::at`](crate::Data::at). For the host, this applies only to pinned data.
    #[must_use]
    pub fn with_data_place(self, data: &Self) -> Self {
        Self { data: data.memory().filter(|&site| Some(site) != self.memory()), ..self }
    }

    pub(crate) fn is_any(&self) -> bool {
        self.kind == Kind::Any
    }

    pub(crate) fn memory(&self) -> Option<Site> {
        if self.kind == Kind::Host { Some(Site::Host) } else { self.device_index().map(Site::Device) }
    }

    fn of_site(site: Site) -> Self {
        match site {
            Site::Host => Self::host(),
            Site::Device(device) => Self::device(device),
        }
    }

    pub(crate) fn of_engine(scheduler: &Scheduler, engine: usize) -> Self {
        match scheduler.engines[engine].device {
            device if device == engine => Self::device(device),
            device => Self { kind: Kind::Context { runtime: scheduler.id, engine, device }, data: None },
        }
    }

    /// What it is in this runtime. Any device is the first for now.
    pub(crate) fn target(&self, scheduler: &Scheduler) -> Result<Target> {
        let (engine, device) = match self.kind {
            Kind::Device(index) if scheduler.settings.fallback && index >= scheduler.devices.len() => {
                scheduler.device(index).inspect_err(|absent| scheduler.note_fallback(absent)).ok();
                return Self::host().target(scheduler);
            }
            Kind::Any | Kind::Host => (0, 0),
            Kind::Device(index) => scheduler.device(index).map(|_| (index, index))?,
            Kind::Context { runtime, engine, device } if runtime == scheduler.id => (engine, device),
            Kind::Context { .. } => {
                return Err(Error::invalid("the place belongs to another runtime; make one on this runtime"));
            }
        };
        if let Some(Site::Device(index)) = self.data {
            scheduler.device(index)?;
        }
        Ok(Target { engine, device, on_host: self.kind == Kind::Host, data: self.data.map(Into::into) })
    }

    /// Like [`spot`](Self::spot), for what needs one definite place.
    pub(crate) fn definite(&self, scheduler: &Scheduler) -> Result<Target> {
        match self.kind {
            Kind::Any => Err(Error::invalid("`Place::any` is chosen for each task; name a place here")),
            _ => self.target(scheduler),
        }
    }
}

impl Default for Place {
    fn default() -> Self {
        Self::device(0)
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Any => f.write_str("any device"),
            Kind::Host => f.write_str("the host"),
            Kind::Device(index) => write!(f, "device {index}"),
            Kind::Context { engine, device, .. } => write!(f, "context {engine} on device {device}"),
        }?;
        self.data.map_or(Ok(()), |site| write!(f, " with data on {:?}", Self::of_site(site)))
    }
}

impl From<&Self> for Place {
    fn from(place: &Self) -> Self {
        place.clone()
    }
}
