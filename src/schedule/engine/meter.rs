//! The times of the tasks of a handle that has asked for them.
//!
//! The clean-up thread does all the adding up, as it asks the driver and can call the user's recorder of metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::target::Origin;
use crate::backend::Stream;
use crate::order::{Ticket, Tickets};
use crate::threads::{Mutex, WeakList};
use crate::trace::Stamp;

#[derive(Default)]
pub(crate) struct Meter {
    /// In nanoseconds.
    on_device: AtomicU64,
    held: AtomicU64,
    samples: Mutex<WeakList<Sample>>,
}

impl Meter {
    /// The time on the device and the time held, with all work that has ended. Only the clean-up thread calls it.
    pub fn totals(&self) -> [Duration; 2] {
        let samples = self.samples.lock().members();
        samples.iter().for_each(|sample| sample.count());
        [&self.on_device, &self.held].map(|total| Duration::from_nanos(total.load(Relaxed)))
    }
}

/// A part of a handle's or a held task's terms.
pub(crate) struct Timing {
    /// The handle's own is the last, after those of the handles that it was made from.
    pub meters: Arc<[Arc<Meter>]>,
    held_since: Mutex<Option<Instant>>,
}

impl Timing {
    pub fn new(meters: Arc<[Arc<Meter>]>) -> Box<Self> {
        Box::new(Self { meters, held_since: Mutex::default() })
    }

    pub fn begin_hold(&self) {
        *self.held_since.lock() = Some(Instant::now());
    }

    fn end_hold(&self) -> Option<Duration> {
        self.held_since.lock().take().map(|since| since.elapsed())
    }
}

pub(crate) enum OnDevice {
    Between(Stamp, Stamp),
    /// None if it did not run there.
    Known(Option<Duration>),
}

/// The times of one task.
struct Sample {
    #[cfg(feature = "metrics")]
    name: &'static str,
    meters: Arc<[Arc<Meter>]>,
    held: Duration,
    on_device: OnDevice,
    is_counted: AtomicBool,
}

impl Sample {
    /// Adds it to its meters, once, if its work has ended.
    fn count(&self) {
        let on_device = match &self.on_device {
            OnDevice::Between(start, end) => match end.try_since(start) {
                Ok(None) => return,
                micros => {
                    micros.ok().flatten().and_then(|micros| Duration::try_from_secs_f64(micros / 1e6).ok())
                }
            },
            OnDevice::Known(time) => *time,
        };
        if self.is_counted.swap(true, Relaxed) {
            return;
        }
        for meter in &*self.meters {
            meter.on_device.fetch_add(on_device.unwrap_or_default().as_nanos() as u64, Relaxed);
            meter.held.fetch_add(self.held.as_nanos() as u64, Relaxed);
        }
        #[cfg(feature = "metrics")]
        crate::trace::metrics::task(self.name, on_device, self.held);
    }
}

/// Counts the sample when it is dropped.
struct Due(Arc<Sample>);

impl Drop for Due {
    fn drop(&mut self) {
        crate::threads::contain(|| self.0.count());
    }
}

/// The timing of work that is being put on a lane.
pub(crate) struct Stopwatch {
    start: Stamp,
    stream: Stream,
    timing: Box<Timing>,
    held: Duration,
}

impl Stopwatch {
    /// Starts one if the task is timed. A stamp that fails only leaves the task out.
    ///
    /// # Safety
    /// The stream is one of the task's engine, and has waited for all that the task comes after.
    #[inline]
    pub unsafe fn start(origin: &Origin<'_>, stream: Stream) -> Option<Box<Self>> {
        let (timing, engine) =
            (origin.terms.timing.as_ref()?, &origin.scheduler?.engines[origin.target.engine]);
        // SAFETY: by the caller's promise.
        let start = unsafe { Stamp::new(&engine.driver, stream) }.ok()?;
        let held = timing.end_hold().unwrap_or_default();
        Some(Box::new(Self { start, stream, timing: Timing::new(Arc::clone(&timing.meters)), held }))
    }

    /// Stops any `watch` behind the work, which `commit` then gives its ticket.
    #[inline]
    pub fn stop(watch: Option<Box<Self>>, task: Task<'_>, commit: impl FnOnce() -> Ticket) -> Ticket {
        let Some(Self { start, stream, timing, held }) = watch.map(|watch| *watch) else { return commit() };
        // SAFETY: it is the stream of the first stamp, which lives as long as the scheduler.
        let on_device =
            unsafe { start.again(stream) }.map_or(OnDevice::Known(None), |end| OnDevice::Between(start, end));
        let ticket = commit();
        timing.add(task, held, on_device, Some(ticket));
        ticket
    }
}

/// A task's runtime and name.
type Task<'a> = (&'a super::Scheduler, &'static str);

impl Timing {
    /// Counts a task whose work has ended by the ticket, or else has ended.
    pub fn add(&self, task: Task<'_>, held: Duration, on_device: OnDevice, ticket: Option<Ticket>) {
        let sample = Arc::new(Sample {
            #[cfg(feature = "metrics")]
            name: task.1,
            meters: Arc::clone(&self.meters),
            held,
            on_device,
            is_counted: AtomicBool::new(false),
        });
        self.meters.iter().for_each(|meter| meter.samples.lock().push(Arc::downgrade(&sample)));
        task.0.retire(Tickets::from_iter(ticket), Due(sample), false);
    }
}

impl Origin<'_> {
    /// The task begins on the host, or ends. If it is timed and no lane has seen it, its time held is counted.
    #[inline]
    pub fn end_hold(&self) {
        if let (Some(timing), Some(scheduler)) = (&self.terms.timing, self.scheduler)
            && let Some(held) = timing.end_hold()
        {
            timing.add((scheduler, self.label.name), held, OnDevice::Known(None), None);
        }
    }
}
