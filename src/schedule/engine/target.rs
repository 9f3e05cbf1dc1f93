//! Where a task runs.

use std::num::NonZeroU8;
use std::sync::Arc;

use super::scheduler::Scheduler;
use super::terms::Terms;
use crate::backend::Priority;
use crate::device::Device;
use crate::label::Label;
use crate::order::Site;

/// A place, as one runtime knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Target {
    /// Whose streams it uses. A device's own engine has the device's index.
    pub engine: usize,
    /// Whose memory it uses.
    pub device: usize,
    /// It runs on a runner thread instead, and the engine only keeps its books.
    pub on_host: bool,
    /// Where it uses data that names no site.
    pub data: Option<At>,
}

/// A [`Site`] in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct At(NonZeroU8);

impl From<Site> for At {
    fn from(site: Site) -> Self {
        // An index that saturates names no device either.
        let above =
            site.device().map_or(0, |device| u8::try_from(device).unwrap_or(u8::MAX).saturating_add(1));
        Self(NonZeroU8::MIN.saturating_add(above))
    }
}

impl From<At> for Site {
    #[inline]
    fn from(At(at): At) -> Self {
        at.get().checked_sub(2).map_or(Self::Host, |device| Self::Device(device.into()))
    }
}

impl Target {
    #[inline]
    pub fn site(self) -> Site {
        if self.on_host { Site::Host } else { Site::Device(self.device) }
    }

    /// How a picture names it, unless it is the host.
    pub fn title(self) -> Option<String> {
        let Self { engine, device, on_host, .. } = self;
        let context = if engine == device { String::new() } else { format!("context {engine} on ") };
        (!on_host).then(|| format!("{context}device {device}"))
    }
}

/// What is known of a task apart from its work and its data.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// A guard has none.
    pub scheduler: Option<&'a Arc<Scheduler>>,
    pub label: Label,
    pub target: Target,
    pub priority: Priority,
    pub terms: &'a Terms,
    /// The number of its flow, if it may be batched.
    pub batches: Option<usize>,
}

impl Scheduler {
    /// What runs the tasks of a target.
    #[inline]
    pub fn device_at(&self, target: Target) -> &Device {
        if target.on_host { &self.host } else { &self.engines[target.engine].description }
    }
}
