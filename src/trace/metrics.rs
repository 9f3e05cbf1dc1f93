//! The histograms that go to the `metrics` crate.

use std::time::Duration;

use metrics::histogram;

pub(crate) fn task(name: &'static str, on_device: Option<Duration>, held: Duration) {
    on_device
        .into_iter()
        .for_each(|time| histogram!("cutask_task_device_seconds", "task" => name).record(time));
    histogram!("cutask_task_held_seconds", "task" => name).record(held);
}

/// A batch begins, whose items have waited so long.
pub(crate) fn batch(waits: impl ExactSizeIterator<Item = Duration>) {
    histogram!("cutask_batch_items").record(waits.len() as f64);
    let waited = histogram!("cutask_batch_wait_seconds");
    waits.for_each(|wait| waited.record(wait));
}
