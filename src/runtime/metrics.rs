//! A runtime's counters, for the `metrics` crate.

use std::sync::{Arc, Weak};
use std::time::Duration;

use metrics::{counter, gauge};

use super::{Counters, Report, Runtime, Usage};
use crate::error::Result;
use crate::order::Site;
use crate::schedule::Scheduler;
use crate::threads;

const PERIOD: Duration = Duration::from_secs(1);

impl Runtime {
    /// Hands the counters and the use of memory to the `metrics` crate's recorder now, as before a scrape. The runtime also
    /// does that once a second.
    pub fn publish_metrics(&self) {
        publish(&self.scheduler);
    }
}

pub(super) fn start(scheduler: Weak<Scheduler>) -> Result<()> {
    let keep_publishing = move || {
        std::thread::sleep(PERIOD);
        while scheduler.upgrade().map(|scheduler| threads::contain(|| publish(&scheduler))).is_some() {
            std::thread::sleep(PERIOD);
        }
    };
    threads::spawn("cutask-metrics".into(), keep_publishing).map(drop)
}

fn publish(scheduler: &Arc<Scheduler>) {
    let (report, counters, runtime) =
        (Report::of(scheduler), Counters::of(scheduler), scheduler.id.to_string());
    for (kind, count) in
        [("gpu", report.gpu_tasks()), ("cpu", report.cpu_tasks()), ("host", report.host_tasks())]
    {
        counter!("cutask_tasks_total", "runtime" => runtime.clone(), "kind" => kind).absolute(count);
    }
    let totals = [
        ("cutask_failed_tasks_total", report.failed_tasks()),
        ("cutask_batched_tasks_total", report.batched_tasks()),
        ("cutask_uploaded_bytes_total", report.bytes_uploaded()),
        ("cutask_downloaded_bytes_total", report.bytes_downloaded()),
    ];
    totals.into_iter().for_each(|(name, count)| counter!(name, "runtime" => runtime.clone()).absolute(count));
    let levels = [
        ("cutask_tasks_in_flight", counters.in_flight()),
        ("cutask_tasks_held", counters.held()),
        ("cutask_pinned_bytes", scheduler.pinned.total()),
    ];
    levels.into_iter().for_each(|(name, level)| gauge!(name, "runtime" => runtime.clone()).set(level as f64));
    for device in 0..scheduler.devices.len() {
        let usage = Usage::of(scheduler, Site::Device(device));
        let labels = [("runtime", runtime.clone()), ("device", device.to_string())];
        gauge!("cutask_device_live_bytes", &labels).set(usage.live() as f64);
        gauge!("cutask_device_cached_bytes", &labels).set(usage.cached() as f64);
        gauge!("cutask_device_failed", &labels)
            .set(u8::from(scheduler.engines[device].timeline.has_failed()));
    }
}
