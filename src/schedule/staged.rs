//! Copies of ordinary host memory, in chunks through pinned buffers on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Node;
use super::settle::{self, Change, Chore, Transfer};
use crate::backend::{Address, Route};
use crate::error::{Error, Result};
use crate::memory::{Buffer, CHUNK, SMALL};
use crate::order::{Ticket, Tickets};
use crate::reactor::{Class, Haste, Request};

pub(super) struct Staged {
    transfer: Transfer,
    chunk: usize,
    /// The offset of the next chunk that no thread has taken.
    next: AtomicUsize,
    /// The threads that have not finished. The last one ends the copy.
    running: AtomicUsize,
    error: OnceLock<Error>,
    node: Arc<Node>,
    chore: Chore,
}

/// A staging buffer, and the chunk that the device is copying through it.
struct Slot {
    buffer: Buffer,
    moving: Option<(Ticket, usize)>,
}

impl Staged {
    pub fn start(chore: Chore, mut transfer: Transfer, node: Arc<Node>) {
        let (core, bytes) = (Arc::clone(&chore.core), chore.cell.bytes);
        let chunk = (bytes / core.copiers.limit()).next_multiple_of(4096).clamp(SMALL, CHUNK);
        let threads = bytes.div_ceil(chunk).min(core.copiers.limit());
        let waits = std::mem::take(&mut transfer.waits);
        let (next, running) = (AtomicUsize::new(0), AtomicUsize::new(threads));
        let staged = Arc::new(Self { transfer, chunk, next, running, error: OnceLock::new(), node, chore });
        // Waiting here keeps the copiers free while a long kernel makes the data.
        core.timelines.after(waits, Haste::Prompt, move |ready| {
            let _ = ready.map_err(|fault| staged.error.set(fault));
            let core = Arc::clone(&staged.chore.core);
            for staged in std::iter::repeat_n(staged, threads) {
                core.copiers.run(move || staged.work());
            }
        });
    }

    fn work(&self) {
        let Chore { core, cell, .. } = &self.chore;
        let mut slots = [None, None];
        let _ = self.pump(&mut slots).map_err(|error| self.error.set(error));
        for slot in slots.into_iter().flatten() {
            core.retire(slot.moving.iter().map(|&(ticket, _)| ticket).collect(), slot.buffer, true);
        }
        if self.running.fetch_sub(1, Ordering::AcqRel) > 1 {
            return;
        }
        let result = self.error.get().cloned().map_or(Ok(Change::Filled(None)), Err);
        if result.is_ok() {
            settle::count(core, &self.transfer, cell.bytes);
        }
        self.chore.finish(result, Arc::clone(&self.node));
        if cell.bytes <= SMALL {
            // It came this way only because no pinned block was at hand.
            core.pinned.replenish();
        }
    }

    /// Moves chunks until none is left. One buffer is filled or emptied while the other is in flight.
    fn pump(&self, slots: &mut [Option<Slot>; 2]) -> Result<()> {
        let mut issued = Ok(());
        while issued.is_ok() && self.error.get().is_none() {
            let offset = self.next.fetch_add(self.chunk, Ordering::Relaxed);
            if offset >= self.chore.cell.bytes {
                break;
            }
            issued = self.send(&mut slots[0], offset);
            slots.swap(0, 1);
        }
        // Also after an error, so that the data's memory is not in use when the copy ends.
        slots.iter_mut().flatten().try_for_each(|slot| self.land(slot)).and(issued)
    }

    fn length(&self, offset: usize) -> usize {
        self.chunk.min(self.chore.cell.bytes - offset)
    }

    fn send(&self, slot: &mut Option<Slot>, offset: usize) -> Result<()> {
        let core = &self.chore.core;
        let slot = match slot {
            Some(slot) => slot,
            None => slot.insert(Slot { buffer: core.pinned.take_staging()?, moving: None }),
        };
        self.land(slot)?;
        let Transfer { device, route, to, from, .. } = self.transfer;
        let (staging, bytes, at) = (slot.buffer.address(), self.length(offset), offset as Address);
        let (class, to, from) = if route == Route::Up {
            // SAFETY: the buffer is idle, and the chunk lies within data on which no writer has its turn.
            unsafe { (staging as *mut u8).copy_from_nonoverlapping((from + at) as *const u8, bytes) };
            (Class::Upload, to + at, staging)
        } else {
            (Class::Download, staging, from + at)
        };
        let request = Request { class, waits: &Tickets::default(), home: None, label: None, senior: true };
        loop {
            // SAFETY: no other thread has this chunk, and `land` waits for the copy.
            let copy = |driver: &dyn crate::backend::Driver, stream| unsafe {
                driver.copy(stream, route, to, from, bytes)
            };
            if let Ok(ticket) = settle::enqueue(core, device, &request, copy)? {
                slot.moving = Some((ticket, offset));
                return Ok(());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Waits for the slot's chunk, and takes it out if it came down.
    fn land(&self, slot: &mut Slot) -> Result<()> {
        let Some((ticket, offset)) = slot.moving else { return Ok(()) };
        if let Err(fault) = self.chore.core.timelines.block_on(ticket) {
            // The chunk may still be moving, so the data's memory must not be reused either.
            self.chore.cell.state.lock().history.record(crate::order::Mode::Read, Some(ticket));
            return Err(fault);
        }
        slot.moving = None;
        if self.transfer.route == Route::Down {
            let to = (self.transfer.to + offset as Address) as *mut u8;
            // SAFETY: the host's copy is stale, so nobody sees it, and no other thread has this chunk.
            unsafe { to.copy_from_nonoverlapping(slot.buffer.address() as *const u8, self.length(offset)) };
        }
        Ok(())
    }
}
