//! Copies of ordinary host memory, in chunks through pinned buffers on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::fill::{self, Fill};
use crate::backend::{Address, Driver, Route, Rows};
use crate::error::{Error, Result};
use crate::memory::{Buffer, CHUNK, INLINE, SMALL};
use crate::order::{Mode, Needs, Ticket};
use crate::reactor::{Class, Cost, Haste, LaneRequest};
use crate::schedule::wait::ReadyList;
use crate::threads::Mutex;

/// An upload up to this size goes through one pinned block, if one is at hand, so that no thread waits for the device.
const ONE_BLOCK: usize = 8 << 20;

type Then = Box<dyn FnOnce(Option<Error>, &mut ReadyList) + Send>;

pub(crate) struct Staged {
    fill: Fill,
    chunk: usize,
    /// The number of the next chunk that no thread has taken.
    next: AtomicUsize,
    /// The threads that have not finished. The last one ends the copy.
    running: AtomicUsize,
    error: OnceLock<Error>,
    then: Mutex<Option<Then>>,
    /// The address of that block.
    block: Option<Address>,
    /// The block, and the last copy out of it.
    uploading: Mutex<(Option<Buffer>, Option<Ticket>)>,
    /// The copy outlasts its task, and can be the last to have the array.
    _pending: tokio::sync::watch::Receiver<()>,
}

/// Some whole rows of the region or a stretch of one, and its offset there.
type Chunk = (Address, Rows);

/// A staging buffer, and the chunk that the device is copying through it.
struct Slot {
    buffer: Buffer,
    moving: Option<(Ticket, Chunk)>,
}

impl Fill {
    fn goes_in_one_block(&self) -> bool {
        matches!(self.from, Some((Route::Up, _))) && self.region.is_flat() && self.region.bytes() <= ONE_BLOCK
    }
}

impl Staged {
    /// Copies, ends the fill, and calls `then` with any error.
    pub fn start(mut fill: Fill, then: impl FnOnce(Option<Error>, &mut ReadyList) + Send + 'static) {
        let (scheduler, bytes) = (Arc::clone(&fill.scheduler), fill.region.bytes());
        let chunk = (bytes / scheduler.copiers.limit()).next_multiple_of(4096).clamp(SMALL, CHUNK);
        let threads = bytes.div_ceil(chunk).min(scheduler.copiers.limit());
        let waits = std::mem::take(&mut fill.needs.waits);
        let (next, running, then) = (AtomicUsize::new(0), AtomicUsize::new(threads), Box::new(then) as Then);
        let block = fill.goes_in_one_block().then(|| scheduler.pinned.try_borrow(bytes)).flatten();
        let staged = Arc::new(Self {
            block: block.as_ref().map(Buffer::address),
            uploading: Mutex::new((block, None)),
            fill,
            chunk,
            next,
            running,
            error: OnceLock::new(),
            then: Mutex::new(Some(then)),
            _pending: scheduler.retiring.subscribe(),
        });
        // Waiting here keeps the copiers free while a long kernel makes the data.
        scheduler.timelines.after(waits, Haste::Prompt, move |ready| {
            let _ = ready.map_err(|fault| staged.error.set(fault));
            let scheduler = Arc::clone(&staged.fill.scheduler);
            for staged in std::iter::repeat_n(staged, threads) {
                scheduler.copiers.run(move || staged.work());
            }
        });
    }

    fn work(&self) {
        let scheduler = &self.fill.scheduler;
        let mut slots = [None, None];
        let _ = self.pump(&mut slots).map_err(|error| self.error.set(error));
        for slot in slots.into_iter().flatten() {
            scheduler.retire(slot.moving.iter().map(|&(ticket, _)| ticket).collect(), slot.buffer, true);
        }
        if self.running.fetch_sub(1, Ordering::AcqRel) > 1 {
            return;
        }
        let (mut ready, then) = (ReadyList::default(), self.then.lock().take());
        let (block, last) = std::mem::take(&mut *self.uploading.lock());
        block.into_iter().for_each(|block| scheduler.retire(last.into_iter().collect(), block, true));
        last.into_iter().filter(|_| self.error.get().is_some()).for_each(|ticket| self.note_use(ticket));
        self.fill.end(self.error.get().is_none().then_some(last), &mut ready);
        then.into_iter().for_each(|then| then(self.error.get().cloned(), &mut ready));
        ready.finish();
        let (bytes, down) = (self.fill.region.bytes(), matches!(self.fill.from, Some((Route::Down, _))));
        let whole = bytes == self.fill.view.size;
        let could =
            if down { bytes <= SMALL || whole } else { bytes <= INLINE || self.fill.goes_in_one_block() };
        if could && self.block.is_none() {
            // It has come this way only because no pinned block was at hand.
            scheduler.pinned.stock(bytes);
        }
    }

    /// Moves chunks until none is left. One buffer is filled or emptied while the other is in flight.
    fn pump(&self, slots: &mut [Option<Slot>; 2]) -> Result<()> {
        let mut issued = Ok(());
        while issued.is_ok()
            && self.error.get().is_none()
            && let Some(chunk) = self.chunk(self.next.fetch_add(1, Ordering::Relaxed))
        {
            issued = self.send(&mut slots[0], chunk);
            slots.swap(0, 1);
        }
        // Also after an error, so that the data's memory is not in use when the copy ends.
        slots.iter_mut().flatten().try_for_each(|slot| self.land(slot)).and(issued)
    }

    fn chunk(&self, number: usize) -> Option<Chunk> {
        let region = &self.fill.region;
        let (across, down) = (region.width.div_ceil(self.chunk), (self.chunk / region.width).max(1));
        let (row, column) = (number / across * down, number % across * self.chunk);
        let count = down.min(region.rows.checked_sub(row).filter(|&left| left > 0)?);
        let rows = Rows { width: self.chunk.min(region.width - column), count, ..region.as_rows() };
        Some(((row * region.pitch + column) as Address, rows))
    }

    fn send(&self, slot: &mut Option<Slot>, (at, rows): Chunk) -> Result<()> {
        let Fill { ref scheduler, to, from: Some((route, from)), .. } = self.fill else {
            return Ok(());
        };
        if let Some(block) = self.block {
            // SAFETY: no other thread has this part of the block, and no writer has its turn on the data.
            unsafe { rows.copy(block + at, from + at) };
            let (ticket, mut uploading) =
                (self.enqueue(Class::Upload, (to + at, block + at), rows)?, self.uploading.lock());
            uploading.1 = uploading.1.max(Some(ticket));
            return Ok(());
        }
        let slot = match slot {
            Some(slot) => slot,
            None => slot.insert(Slot { buffer: scheduler.pinned.take_staging()?, moving: None }),
        };
        self.land(slot)?;
        let staging = slot.buffer.address();
        let (packing, unpacking) =
            (Rows { to_pitch: rows.width, ..rows }, Rows { from_pitch: rows.width, ..rows });
        let (class, to, from, moved) = if route == Route::Up {
            // SAFETY: the buffer is idle, and the chunk lies within data on which no writer has its turn.
            unsafe { packing.copy(staging, from + at) };
            (Class::Upload, to + at, staging, unpacking)
        } else {
            (Class::Download, staging, from + at, packing)
        };
        slot.moving = Some((self.enqueue(class, (to, from), moved)?, (at, unpacking)));
        Ok(())
    }

    /// Puts one chunk's copy on a lane. The threads bound how many are in flight, so they are not paced.
    fn enqueue(&self, class: Class, (to, from): (Address, Address), rows: Rows) -> Result<Ticket> {
        let (Fill { scheduler, device, .. }, route) =
            (&self.fill, if class == Class::Upload { Route::Up } else { Route::Down });
        let request = LaneRequest {
            timelines: &scheduler.timelines,
            class,
            needs: &Needs::default(),
            label: None,
            cost: Cost::of_copy(rows.width * rows.count),
            tiny: false,
            urgent: true,
            first_in_line: false,
        };
        loop {
            // SAFETY: no other thread has this chunk, and its memory is kept until the ticket is complete.
            let copy = |driver: &dyn Driver, stream| unsafe { driver.copy(stream, route, to, from, rows) };
            if let Ok(ticket) = fill::enqueue(scheduler, *device, &request, (Some(route), rows), copy)? {
                return Ok(ticket);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// After an error a chunk may still be moving, so the data's memory must not be reused.
    fn note_use(&self, ticket: Ticket) {
        let Fill { view, region, .. } = &self.fill;
        view.state.lock().history.edit(region, |activity| activity.record(Mode::Read, Some(ticket)));
    }

    /// Waits for the slot's chunk, and takes it out if it came down.
    fn land(&self, slot: &mut Slot) -> Result<()> {
        let (Some((ticket, (at, rows))), fill) = (slot.moving, &self.fill) else { return Ok(()) };
        if let Err(fault) = fill.scheduler.timelines.block_on(ticket) {
            self.note_use(ticket);
            return Err(fault);
        }
        slot.moving = None;
        if let Some((Route::Down, _)) = fill.from {
            // SAFETY: the host's copy is stale, so nobody sees it, and no other thread has this chunk.
            unsafe { rows.copy(fill.to + at, slot.buffer.address()) };
        }
        Ok(())
    }
}
