//! Arrays that are never written again, which launches read with no lock and leave no ticket on.
//!
//! A launch takes the published address, claims its lane, and looks again. Eviction withdraws the address
//! and then passes through every lane's lock, so it frees the memory behind each launch that saw it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::state::State;
use crate::backend::Address;
use crate::order::{Mode, Needs, Region, Share, Site};
use crate::schedule::engine::Scheduler;

#[derive(Default)]
pub(crate) struct Frozen {
    pub(super) set: AtomicBool,
    /// By device: the address of a whole, valid copy behind which no writer waits, or zero.
    published: OnceLock<Box<[AtomicU64]>>,
}

impl Frozen {
    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.set.load(SeqCst)
    }

    /// `device` is one of the array's runtime.
    #[inline]
    pub fn address(&self, device: usize) -> Option<Address> {
        #[cfg(test)]
        crate::tests::interleave::step();
        Some(self.published.get()?[device].load(SeqCst)).filter(|&address| address != 0)
    }

    /// Whether launches may have used the device's copy untracked. The caller has locked the array.
    pub fn withdraw(&self, device: usize) -> bool {
        #[cfg(test)]
        crate::tests::interleave::step();
        self.published.get().is_some_and(|published| published[device].swap(0, SeqCst) != 0)
    }

    /// Publishes the device's copy of all `size` bytes, if it has come to rest.
    #[cold]
    pub fn publish(&self, scheduler: &Scheduler, device: usize, size: usize, state: &mut State) {
        let (site, all, mut needs) = (Site::Device(device), Region::flat(0..size), Needs::default());
        let block = state.blocks.covering(site, &(0..size)).filter(|block| !block.leaving);
        let Some(address) = block.map(|block| block.address(0)) else { return };
        if state.contents.any(&all, |it| it.is_marked_or_unconfirmed() || it.is_not_at(site))
            || !state.turns.admits(&all, Share::Readers)
        {
            return;
        }
        state.history.hazards(
            &all,
            Mode::Read,
            Some(site),
            &|it| scheduler.timelines.is_complete(it),
            &mut needs,
        );
        if scheduler.timelines.are_complete(&needs.waits) {
            let published =
                self.published.get_or_init(|| scheduler.devices.iter().map(|_| AtomicU64::new(0)).collect());
            published[device].store(address, SeqCst);
        }
    }
}
