//! Memory that is taken outside any task.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::evict::Evictor;
use super::{ArrayView, Scheduler, Target, Use, Uses, home, room};
use crate::backend::{ALIGN, Address};
use crate::error::Result;
use crate::memory::{Buffer, Charge, Fit};
use crate::order::Site;

impl Scheduler {
    /// Device memory, for which what nobody is using is evicted, or pinned memory. Blocks.
    pub fn allocate(&self, site: Site, bytes: usize) -> Result<Buffer> {
        match site {
            // SAFETY: the block is ours alone, and holds at least `bytes`.
            Site::Host => self
                .pinned
                .take(bytes)
                .inspect(|block| unsafe { (block.address() as *mut u8).write_bytes(0, bytes) }),
            Site::Device(device) => {
                Evictor::hasty(self, device).allocate(bytes, Fit::Loose, &Uses::default())
            }
        }
    }

    /// Makes room for memory that the pools do not give. Blocks.
    pub fn charge(&self, site: Site, bytes: usize) -> Result<Charge> {
        let Site::Device(device) = site else { return self.pinned.charge(bytes) };
        let block = Evictor::hasty(self, device).allocate(bytes, Fit::Exact, &Uses::default())?;
        Ok(self.engines[device].memory.hollow(block))
    }
}

/// Binds the data to the runtime, and decides where a task at `spot` uses it.
pub(super) fn direct(scheduler: &Arc<Scheduler>, target: Target, mut uses: Uses) -> Result<Uses> {
    for used in &mut uses.0 {
        used.view.scheduler.get_or_init(|| Arc::clone(scheduler));
        used.view.check_owner(scheduler)?;
        target.direct(scheduler, used)?;
    }
    room::check_fit(scheduler, target.device, &uses).map(|()| uses)
}

/// Calls `work` with the address of each [directed](direct) use by its slot, for which the data gets memory
/// but no contents. It needs no turn. If it is `patient`, it waits for what other tasks have pinned. Blocks.
pub(super) fn with_addresses<T>(
    scheduler: &Scheduler,
    target: Target,
    uses: &mut Uses,
    patient: bool,
    work: impl FnOnce(Vec<Address>) -> Result<T>,
) -> Result<T> {
    let sites: BTreeSet<_> = uses.0.iter().map(|used| used.site(target.site())).collect();
    let secured = sites.into_iter().try_for_each(|site| match site {
        Site::Device(device) if patient => {
            Evictor::patient(scheduler, device, None, false).secure(target.site(), uses)
        }
        Site::Device(device) => Evictor::hasty(scheduler, device).secure(target.site(), uses),
        Site::Host => {
            let homeless = |used: &&Use| {
                used.site(target.site()) == site
                    && used.view.state.lock().block(site, &used.view.region).is_none()
            };
            uses.0.iter().filter(homeless).try_for_each(|used| home::provide_now(scheduler, &used.view))
        }
    });
    let mut addresses = vec![0; uses.0.iter().map(|used| used.slot as usize + 1).max().unwrap_or(0)];
    for used @ Use { view, slot, .. } in &uses.0 {
        let mut state = view.state.lock();
        let block = state.block(used.site(target.site()), &view.region);
        addresses[*slot as usize] = block.map_or(ALIGN as Address, |block| block.address(view.region.start));
    }
    let result = secured.and_then(|()| work(addresses));
    uses.0.iter_mut().for_each(Use::loosen);
    result
}

/// Keeps a cell's blocks on a device until it is dropped.
pub(crate) struct Keep {
    view: Arc<ArrayView>,
    device: usize,
}

impl Keep {
    pub fn new(view: &Arc<ArrayView>, device: usize) -> Self {
        view.state.lock().kept.push((device, view.region.extent()));
        Self { view: Arc::clone(view), device }
    }
}

impl Drop for Keep {
    fn drop(&mut self) {
        let (kept, ours) = (&mut self.view.state.lock().kept, (self.device, self.view.region.extent()));
        if let Some(position) = kept.iter().position(|entry| *entry == ours) {
            kept.swap_remove(position);
        }
    }
}
