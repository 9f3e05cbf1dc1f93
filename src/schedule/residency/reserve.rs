//! Memory that is taken, or kept in place, outside any task.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::evict::Evictor;
use super::host_memory;
use super::placement::check_fit;
use crate::backend::{ALIGN, Address};
use crate::error::Result;
use crate::memory::{Buffer, Charge, Fit};
use crate::order::{Mode, Site};
use crate::schedule::array::{ArrayView, Handle, Locked, Use, UseList, Uses, lock_and_bind, sort};
use crate::schedule::engine::{Scheduler, Target};

impl Scheduler {
    /// Device memory, for which what nobody is using is evicted, or pinned memory. Blocks.
    pub fn allocate(&self, site: Site, bytes: usize) -> Result<Buffer> {
        match site {
            // SAFETY: the block is ours alone, and holds at least `bytes`.
            Site::Host => self
                .pinned
                .take(bytes)
                .inspect(|block| unsafe { (block.address() as *mut u8).write_bytes(0, bytes) }),
            Site::Device(device) => Evictor::hasty(self, device).allocate(bytes, Fit::Loose, &[]),
        }
    }

    /// Makes room for memory that the pools do not give. Blocks.
    pub fn charge(&self, site: Site, bytes: usize) -> Result<Charge> {
        let Site::Device(device) = site else { return self.pinned.charge(bytes) };
        let block = Evictor::hasty(self, device).allocate(bytes, Fit::Exact, &[])?;
        Ok(self.engines[device].memory.hollow(block))
    }
}

/// Decides where a task at `target` uses the data, and binds that to the runtime.
pub(crate) fn bind(scheduler: &Arc<Scheduler>, target: Target, mut uses: Uses) -> Result<Holds> {
    uses.0.iter_mut().try_for_each(|used| target.direct(scheduler, used))?;
    check_fit(scheduler, target.device, &uses.0)?;
    let mut sorted = uses.borrowed();
    sort(&mut sorted);
    lock_and_bind(&mut Locked::default(), Some(scheduler), &mut sorted, |_, _| Ok(()))?;
    drop(sorted);
    Ok(Holds(uses.0))
}

/// Gives [bound](bind) data memory but no contents, which needs no turn, and returns the address for each of
/// `slots`. If it is `patient`, it waits for the blocks that other tasks hold. Blocks.
pub(crate) fn with_addresses(
    scheduler: &Scheduler,
    target: Target,
    holds: &mut Holds,
    slots: usize,
    patient: bool,
) -> Result<Vec<Address>> {
    let (uses, site) = (&mut holds.0, target.site());
    for used_at in uses.iter().map(|used| used.site(site)).collect::<BTreeSet<_>>() {
        match used_at {
            Site::Device(device) if patient => {
                Evictor::patient(scheduler, device, &|| Ok(()), false).secure(site, uses)?
            }
            Site::Device(device) => Evictor::hasty(scheduler, device).secure(site, uses)?,
            Site::Host => {
                let lacks = |used: &&Use| used.site(site) == used_at && !used.view.has_memory(used_at);
                uses.iter()
                    .filter(lacks)
                    .try_for_each(|used| host_memory::provide_now(scheduler, &used.view))?;
            }
        }
    }
    let mut addresses = vec![0; slots];
    for used @ Use { view, slot, .. } in uses.iter() {
        let mut state = view.state.lock();
        let block = state.blocks.covering(used.site(site), &view.region.extent());
        let address = block.map_or(ALIGN as Address, |block| block.address(view.region.start));
        addresses.get_mut(*slot as usize).into_iter().for_each(|slot| *slot = address);
    }
    Ok(addresses)
}

/// Uses that have no turn, and let go of their blocks when they are dropped.
pub(crate) struct Holds(pub UseList);

impl Holds {
    /// Holds the blocks of a task's uses once more, for work that can outlive the task.
    pub fn again<C: Handle>(uses: &[Use<C>]) -> Self {
        let again = |used: &Use<C>| {
            let (view, mut copy) =
                (used.view(), Use::new(Arc::clone(used.view()), Mode::Locate, Use::UNUSED));
            if let Some(device) = used.hold.device
                && let Some(block) =
                    view.state.lock().blocks.covering(Site::Device(device.into()), &view.region.extent())
            {
                (block.holds, copy.hold.device) = (block.holds + 1, Some(device));
            }
            copy
        };
        Self(uses.iter().map(again).collect())
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Use::loosen);
    }
}

/// Keeps a view's blocks on a device until it is dropped.
pub(crate) struct Keep(Arc<ArrayView>, Site);

impl Keep {
    pub fn new(view: &Arc<ArrayView>, device: usize) -> Self {
        view.state.lock().blocks.keep(Site::Device(device), view.region.extent(), 1);
        Self(Arc::clone(view), Site::Device(device))
    }
}

impl Drop for Keep {
    fn drop(&mut self) {
        self.0.state.lock().blocks.keep(self.1, self.0.region.extent(), -1);
    }
}
