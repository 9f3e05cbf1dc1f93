//! The timeline, which a thread of its own writes in the format of Chrome's tracing.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::Traced;
use super::json::Events;
use super::writer::Writer;
use crate::backend::{Driver, Event, Stream};
use crate::error::{Error, Result};
use crate::order::{Ticket, Tickets};
use crate::{exit, threads};

/// The writer waits for the oldest work. Behind a long kernel, what comes after this many entries is left out.
const BACKLOG: usize = 1 << 19;
/// An engine's clock is set by the quickest of this many readings.
const READINGS: usize = 16;

/// The way to the writer, and how many entries are on it.
#[derive(Clone)]
struct Queue(mpsc::Sender<Entry>, Arc<AtomicUsize>);

impl Queue {
    fn send(&self, entry: Entry) {
        if self.1.load(Relaxed) < BACKLOG || !matches!(entry, Entry::Work(..) | Entry::Task(..)) {
            self.1.fetch_add(1, Relaxed);
            let _ = self.0.send(entry);
        }
    }
}

pub(crate) struct Timeline {
    entries: Queue,
    writer: Mutex<Option<JoinHandle<()>>>,
}

pub(super) enum Entry {
    /// An engine's title, and a stamp that was reached at the instant.
    Engine(usize, String, Stamp, Instant),
    Work(usize, Box<Work>),
    Task(Box<Traced>, Option<Ticket>, Instant),
    Flush(oneshot::Sender<()>),
    End,
}

/// The time at which a stream reaches a point.
pub(crate) struct Stamp(Event, Arc<dyn Driver>);

/// What one ticket stands for.
pub(crate) struct Work {
    pub ticket: Ticket,
    pub lane: Arc<str>,
    pub start: Stamp,
    pub end: Stamp,
    pub waits: Tickets,
    /// The kind and bytes of a copy, which belongs to no task.
    pub copy: Option<(&'static str, usize)>,
}

/// Where one engine reports its work.
pub(crate) struct Track(usize, Queue);

impl Stamp {
    /// # Safety
    /// The stream is the driver's, and live.
    pub unsafe fn new(driver: &Arc<dyn Driver>, stream: Stream) -> Result<Self> {
        // SAFETY: by the caller's promise.
        Ok(Self(unsafe { driver.stamp(stream) }?, Arc::clone(driver)))
    }

    /// Another stamp of the same driver.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn again(&self, stream: Stream) -> Result<Self> {
        // SAFETY: by the caller's promise.
        unsafe { Self::new(&self.1, stream) }
    }

    /// The microseconds since `base`, a stamp of the same driver, if both have been reached.
    pub fn try_since(&self, base: &Self) -> Result<Option<f64>> {
        let _alive = exit::guard();
        // SAFETY: both are live stamps of this driver.
        unsafe { self.1.between(base.0, self.0) }
    }

    /// The same. Blocks until it has been reached.
    pub(super) fn since(&self, base: &Self, idle: &mut dyn FnMut()) -> Option<f64> {
        loop {
            if let Some(micros) = self.try_since(base).ok()? {
                return Some(micros);
            }
            idle();
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Stamp {
    fn drop(&mut self) {
        let _alive = exit::guard();
        // SAFETY: it is ours alone.
        unsafe { self.1.destroy_stamp(self.0) };
    }
}

impl Track {
    pub fn add(&self, work: Work) {
        self.1.send(Entry::Work(self.0, Box::new(work)));
    }
}

/// The path itself for the first runtime of the process that asks for it, and `name.2.json` for the next.
fn unused(path: &Path) -> PathBuf {
    static USED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let mut used = USED.lock();
    used.push(path.into());
    match used.iter().filter(|known| *known == path).count() {
        1 => path.into(),
        number => {
            path.with_extension(format!("{number}.{}", path.extension().unwrap_or("json".as_ref()).display()))
        }
    }
}

impl Timeline {
    pub(super) fn start(path: &Path) -> Result<Self> {
        let path = unused(path);
        let events = Events::create(&path).map_err(|error| {
            Error::invalid(format!(
                "cannot write the trace to {} ({error}); name another file",
                path.display()
            ))
        })?;
        let (entries, received) = mpsc::channel();
        let (writer, backlog) = (Writer::new(events), Arc::default());
        Ok(Self {
            entries: Queue(entries, Arc::clone(&backlog)),
            writer: Mutex::new(Some(threads::spawn("cutask-trace".into(), move || {
                writer.run(&received, &backlog)
            })?)),
        })
    }

    /// Sets an engine's clock by an idle stream. Blocks.
    ///
    /// # Safety
    /// As for [`Stamp::new`].
    pub unsafe fn track(
        &self,
        engine: usize,
        title: String,
        driver: &Arc<dyn Driver>,
        stream: Stream,
    ) -> Result<Track> {
        let reading = || {
            let before = Instant::now();
            // SAFETY: by the caller's promise.
            let base = unsafe { Stamp::new(driver, stream) }?;
            // SAFETY: likewise.
            unsafe { driver.synchronize(stream) }?;
            Ok((before.elapsed(), before, base))
        };
        // The stamp lies somewhere within a reading, which is long if a thread loses its core.
        let readings = (0..READINGS).map(|_| reading()).collect::<Result<Vec<_>>>()?;
        if let Some((length, before, base)) = readings.into_iter().min_by_key(|&(length, ..)| length) {
            self.send(Entry::Engine(engine, title, base, before + length / 2));
        }
        Ok(Track(engine, self.entries.clone()))
    }

    pub(super) fn send(&self, entry: Entry) {
        self.entries.send(entry);
    }

    /// Completes when the file has all that has been sent.
    pub async fn flush(&self) {
        let (flushed, done) = oneshot::channel();
        self.send(Entry::Flush(flushed));
        let _ = done.await;
    }

    /// Blocks until the file is complete.
    pub fn finish(&self) {
        self.send(Entry::End);
        let _ = self.writer.lock().take().map(|writer| exit::unguarded(|| writer.join()));
    }
}
