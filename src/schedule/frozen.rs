//! Arrays that are never written again, which launches read with no lock and leave no ticket on.
//!
//! A launch takes the published address, claims its lane, and looks again. Eviction withdraws the address
//! and then passes through every lane's lock, so it frees the memory behind each launch that saw it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::{ArrayView, Scheduler};
use crate::backend::Address;
use crate::error::{Error, Result};
use crate::order::{Mode, Share, Site, Tickets};

#[derive(Default)]
pub(super) struct Frozen {
    set: AtomicBool,
    /// By device: the address of a whole, valid copy behind which no writer waits, or zero.
    published: OnceLock<Box<[AtomicU64]>>,
}

impl Frozen {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.set.load(SeqCst)
    }

    #[inline]
    pub fn address(&self, device: usize) -> Option<Address> {
        Some(self.published.get()?[device].load(SeqCst)).filter(|&address| address != 0)
    }

    /// Whether launches may have used the device's copy untracked. The caller has locked the array.
    pub fn withdraw(&self, device: usize) -> bool {
        self.published.get().is_some_and(|published| published[device].swap(0, SeqCst) != 0)
    }
}

impl ArrayView {
    pub fn freeze(&self) {
        // Submission checks the flag under this lock.
        let _state = self.state.lock();
        self.frozen.set.store(true, SeqCst);
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.is_set()
    }

    /// Fails if `mode` writes frozen data.
    #[inline]
    pub fn check_frozen(&self, mode: Mode) -> Result<()> {
        if mode.writes() && self.is_frozen() {
            return Err(Error::invalid(format!(
                "it writes {}, which is frozen; write a copy of it",
                self.describe()
            )));
        }
        Ok(())
    }

    /// Publishes the device's copy of frozen data, if it has come to rest.
    #[cold]
    pub(super) fn publish(&self, scheduler: &Scheduler, device: usize) -> Option<Address> {
        let (site, mut waits) = (Site::Device(device), Tickets::default());
        let mut state = self.state.lock();
        for piece in state
            .pieces
            .all()
            .iter()
            .map(|piece| (piece.mark.is_none() && piece.queue.admits(Share::Readers)).then_some(piece))
        {
            waits.extend(piece?.copies.valid_at(site)?);
            piece?.history.hazards(Mode::Read, &mut waits);
        }
        let block = state.blocks.iter().find(|block| block.site == site && block.range.len() == self.size)?;
        if block.leaving || !scheduler.timelines.are_complete(&waits) {
            return None;
        }
        let published = self
            .frozen
            .published
            .get_or_init(|| scheduler.devices.iter().map(|_| AtomicU64::new(0)).collect());
        published[device].store(block.address(0), SeqCst);
        Some(block.address(0))
    }
}
