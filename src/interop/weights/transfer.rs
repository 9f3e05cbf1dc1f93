//! Moving a file's bytes into arrays on a device, in chunks through pinned buffers on several threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use futures::executor::block_on;
use tokio::sync::watch;

use super::file::Source;
use crate::error::{Error, ErrorKind, Result};
use crate::flow::{Flow, Task};
use crate::label::Label;
use crate::memory::{Buffer, CHUNK};
use crate::order::{Mode, Region};
use crate::schedule::{ArrayView, Origin, Uses, Work};
use crate::{exit, threads};

/// One thread reads a tenth of what a GPU can take. A quarter of the cores is left to the requests.
const READERS: usize = 12;

struct Transfer<'a> {
    flow: &'a Flow,
    label: Label,
    source: &'a Source,
    /// They are in order, and leave no gap.
    arrays: &'a [(Range<usize>, Arc<ArrayView>)],
    reports: &'a watch::Sender<[u64; 2]>,
    /// The offset of the next chunk that no thread has taken.
    next: AtomicUsize,
    error: OnceLock<Error>,
}

/// A staging buffer, and the copies out of it that have not been waited for.
struct Slot {
    buffer: Buffer,
    copies: Vec<Task>,
    bytes: usize,
}

/// It stops when nobody receives the reports. Blocks.
pub(super) fn run(
    flow: &Flow,
    label: Label,
    source: &Source,
    arrays: &[(Range<usize>, Arc<ArrayView>)],
    reports: &watch::Sender<[u64; 2]>,
) -> Result<()> {
    let transfer =
        Transfer { flow, label, source, arrays, reports, next: AtomicUsize::new(0), error: OnceLock::new() };
    reports.send_replace([0, source.len as u64]);
    let readers = (threads::cores() * 3 / 4).min(READERS).min(source.len.div_ceil(CHUNK));
    std::thread::scope(|scope| {
        for _ in 1..readers {
            // The others do the share of a thread that cannot be started.
            let _ = std::thread::Builder::new()
                .name("cutask-loader".into())
                .spawn_scoped(scope, || transfer.work());
        }
        transfer.work();
    });
    transfer.error.into_inner().map_or(Ok(()), Err)
}

impl Transfer<'_> {
    /// Moves chunks until none is left. One buffer is filled while the other is in flight.
    fn work(&self) {
        let mut slots = [None, None];
        while self.error.get().is_none()
            && let start = self.next.fetch_add(CHUNK, Ordering::Relaxed)
            && start < self.source.len
        {
            self.note(self.send(&mut slots[0], start..self.source.len.min(start + CHUNK)));
            slots.swap(0, 1);
        }
        for mut slot in slots.into_iter().flatten() {
            self.note(self.land(&mut slot));
            // The copies of a device that has failed may not have ended.
            let scheduler = self.flow.scheduler();
            let unsure = scheduler.timelines.tails().filter(|_| self.error.get().is_some());
            scheduler.retire(unsure.collect(), slot.buffer, true);
        }
    }

    fn note(&self, result: Result<()>) {
        let _ = result.map_err(|error| self.error.set(error));
    }

    fn send(&self, slot: &mut Option<Slot>, chunk: Range<usize>) -> Result<()> {
        if self.reports.is_closed() {
            return Err(Error::new(ErrorKind::Cancelled, "nobody waits for it"));
        }
        let slot = match slot {
            Some(slot) => slot,
            None => {
                let _alive = exit::guard();
                slot.insert(Slot {
                    buffer: self.flow.scheduler().pinned.take_staging()?,
                    copies: Vec::new(),
                    bytes: 0,
                })
            }
        };
        self.land(slot)?;
        let staging = slot.buffer.address();
        // SAFETY: the buffer is initialised, at least as long, and idle.
        let bytes = unsafe { std::slice::from_raw_parts_mut(staging as *mut u8, chunk.len()) };
        self.source.read(chunk.start, bytes)?;
        let _alive = exit::guard();
        let first = self.arrays.partition_point(|(range, _)| range.end <= chunk.start);
        for (range, array) in self.arrays[first..].iter().take_while(|(range, _)| range.start < chunk.end) {
            let (start, end, mut uses) =
                (range.start.max(chunk.start), range.end.min(chunk.end), Uses::default());
            if start < end {
                uses.push(
                    &array.part(Region::flat(start - range.start..end - range.start))?,
                    Mode::Overwrite,
                );
                // The buffers bound these tasks, so they are never refused as overloaded.
                let flow = self.flow.with_room(1);
                let origin = Origin { label: self.label, ..flow.origin("load", || Ok(()))? };
                slot.copies.push(flow.submit(
                    origin,
                    &uses,
                    Work::Upload(staging + (start - chunk.start) as u64),
                )?);
            }
        }
        slot.bytes = chunk.len();
        Ok(())
    }

    /// Waits for all of the slot's copies, also after one has failed.
    fn land(&self, slot: &mut Slot) -> Result<()> {
        let wait = |mut copy: Task| {
            block_on(std::future::poll_fn(|cx| {
                let _alive = exit::guard();
                std::pin::Pin::new(&mut copy).poll(cx)
            }))
        };
        slot.copies.drain(..).map(wait).fold(Ok(()), Result::and)?;
        let bytes = std::mem::take(&mut slot.bytes) as u64;
        self.reports.send_if_modified(|[done, _]| {
            *done += bytes;
            bytes > 0
        });
        Ok(())
    }
}
