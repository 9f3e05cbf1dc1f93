//! What ran where.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::device::{Backend, Device};
use crate::error::Error;
use crate::probe::Unavailable;
use crate::schedule::{Scheduler, Tally};

/// What a runtime has run so far, where, and why there. It displays as one sentence.
#[derive(Clone, Debug)]
pub struct Report {
    devices: Vec<Device>,
    gpu_tasks: u64,
    cpu_tasks: u64,
    batched_tasks: u64,
    host_tasks: u64,
    failed_tasks: u64,
    host_driven_controls: u64,
    bytes_uploaded: u64,
    bytes_downloaded: u64,
    unavailable: Option<Unavailable>,
    first_gpu_error: Option<Error>,
}

impl Report {
    pub(super) fn of(scheduler: &Scheduler) -> Self {
        let engines = || scheduler.all_engines();
        let sum = |counter: fn(&Tally) -> &AtomicU64| -> u64 {
            engines().map(|engine| counter(&engine.counters).load(Ordering::Relaxed)).sum()
        };
        let on = |backend| engines().filter(move |engine| engine.driver.device().backend == backend);
        let fault = || on(Backend::Cuda).find_map(|engine| engine.timeline.health().err());
        Self {
            devices: scheduler.devices.clone(),
            gpu_tasks: on(Backend::Cuda).map(|engine| engine.timeline.tasks()).sum::<u64>()
                + sum(|counters| &counters.on_outside_streams),
            cpu_tasks: on(Backend::Host).map(|engine| engine.timeline.tasks()).sum::<u64>()
                + sum(|counters| &counters.on_host),
            batched_tasks: engines().map(|engine| engine.timeline.batched()).sum(),
            host_tasks: sum(|counters| &counters.host_tasks),
            failed_tasks: sum(|counters| &counters.failed),
            host_driven_controls: sum(|counters| &counters.driven),
            bytes_uploaded: sum(|counters| &counters.uploaded),
            bytes_downloaded: sum(|counters| &counters.downloaded),
            unavailable: scheduler.settings.no_gpu.clone(),
            first_gpu_error: scheduler.first_gpu_error.get().cloned().or_else(fault),
        }
    }

    /// The backend of the devices.
    pub fn backend(&self) -> Backend {
        self.devices[0].backend()
    }

    /// The runtime's devices.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Kernels, stream tasks and replays issued to a GPU.
    pub fn gpu_tasks(&self) -> u64 {
        self.gpu_tasks
    }

    /// Kernels, stream tasks and replays issued to a device of the CPU backend, or run on [`Place::host`](crate::Place::host).
    pub fn cpu_tasks(&self) -> u64 {
        self.cpu_tasks
    }

    /// Those of the GPU and CPU tasks that went in the graph of a [batch](super::Builder::batching).
    pub fn batched_tasks(&self) -> u64 {
        self.batched_tasks
    }

    /// Host tasks started.
    pub fn host_tasks(&self) -> u64 {
        self.host_tasks
    }

    /// Tasks that failed on the host or were cancelled. Those lost to a device fault after they were
    /// issued are not counted.
    pub fn failed_tasks(&self) -> u64 {
        self.failed_tasks
    }

    /// Loops and branches that the host drove, because the device could not: its driver is too old, or a
    /// body holds a host task.
    pub fn host_driven_controls(&self) -> u64 {
        self.host_driven_controls
    }

    /// Bytes copied from the host to devices.
    pub fn bytes_uploaded(&self) -> u64 {
        self.bytes_uploaded
    }

    /// Bytes copied from devices to the host.
    pub fn bytes_downloaded(&self) -> u64 {
        self.bytes_downloaded
    }

    /// Why no GPU can be used. It is `None` on a GPU, and when the CPU was asked for.
    pub fn unavailable(&self) -> Option<&Unavailable> {
        self.unavailable.as_ref()
    }

    /// The first error that a GPU's driver reported, or that made work [fall back](super::Builder::fallback).
    pub fn first_gpu_error(&self) -> Option<&Error> {
        self.first_gpu_error.as_ref()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices: Vec<_> = self.devices.iter().map(Device::to_string).collect();
        let Self { gpu_tasks, cpu_tasks, host_tasks, failed_tasks, .. } = self;
        write!(
            f,
            "Ran on {}: {gpu_tasks} GPU tasks, {cpu_tasks} CPU tasks, {host_tasks} host tasks",
            devices.join(", ")
        )?;
        if *failed_tasks > 0 {
            write!(f, ", {failed_tasks} failed or cancelled")?;
        }
        if self.host_driven_controls > 0 {
            write!(f, "; {} loops or branches were driven from the host", self.host_driven_controls)?;
        }
        if let Some(why) = &self.unavailable {
            write!(f, "; no GPU was used: {why}")?;
        } else if let Some(error) = &self.first_gpu_error {
            write!(f, "; the first GPU error: {error}")?;
        }
        Ok(())
    }
}
