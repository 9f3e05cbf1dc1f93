//! Preparing all of a task's uses, and getting what they lack.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fill::{Fill, Later};
use super::obstacle::{Obstacle, Stop};
use super::prepare::{Lack, prepare};
use super::{host_memory, room};
use crate::backend::Address;
use crate::error::{Error, ErrorKind};
use crate::order::{Mode, Needs, Region, Site};
use crate::reactor::Class;
use crate::schedule::array::{ArrayView, Handle, StateGuard, Use};
use crate::schedule::engine::Origin;
use crate::schedule::wait::{Failure, ReadyList};

/// An executor thread makes at most this many copies for a task, and leaves more to the dispatcher.
const QUICK_FILLS: u32 = 16;

/// The address of each use, by slot.
pub(crate) type Addresses = SmallVec<[Address; 4]>;

/// How far one attempt at issuing a task has come with its data.
#[derive(Default)]
pub(crate) struct Gathering {
    pub needs: Needs,
    /// All its uses were found ready as they took their turns.
    pub prepared: bool,
    /// Some of them read frozen data with no turn.
    pub untracked: bool,
    fills: u32,
}

impl Gathering {
    /// Collects what the uses have to wait for. With a site, it also brings them there and writes their addresses to
    /// `slots`.
    #[inline(always)]
    pub fn gather<C: Handle>(
        &mut self,
        origin: &Origin<'_>,
        uses: &mut [Use<C>],
        site: Option<Site>,
        slots: &mut [Address],
        ready: &mut ReadyList,
    ) -> Result<(), Stop> {
        if self.prepared { Ok(()) } else { self.gather_rest(origin, uses, site, slots, ready) }
    }

    #[inline(never)]
    fn gather_rest<C: Handle>(
        &mut self,
        origin: &Origin<'_>,
        uses: &mut [Use<C>],
        site: Option<Site>,
        slots: &mut [Address],
        ready: &mut ReadyList,
    ) -> Result<(), Stop> {
        for used in uses.iter_mut().filter(|used| !used.untracked && !used.prepared) {
            let handle = used.view.clone();
            let view: &Arc<ArrayView> = handle.borrow();
            let address = loop {
                let mut state = view.state.lock();
                match prepare(used, &mut state, site, &mut self.needs) {
                    Ok(address) => break address,
                    Err(lack) => self.supply(origin, (view, used.mode), lack, state, ready)?,
                }
            };
            slots.get_mut(used.slot as usize).into_iter().for_each(|slot| *slot = address);
        }
        Ok(())
    }

    /// Takes one step towards what the use lacks. `Ok` means: look again.
    fn supply(
        &mut self,
        origin: &Origin<'_>,
        (view, mode): (&Arc<ArrayView>, Mode),
        lack: Lack,
        mut state: StateGuard<'_>,
        ready: &mut ReadyList,
    ) -> Result<(), Stop> {
        let settling = |region: Region| Err(Obstacle::Settling(Box::new((Arc::clone(view), region))).into());
        match lack {
            Lack::Memory(Site::Host) if state.rare_if_any().is_some_and(|rare| rare.pinning) => {
                settling(view.region)
            }
            Lack::Memory(Site::Host) => host_memory::provide(origin, view, mode, state),
            Lack::Memory(Site::Device(device)) => room::provide(view, device, state),
            Lack::Rest => settling(view.region),
            Lack::Copy(_, part) if state.history.any(&part, |activity| activity.filling > 0) => {
                settling(*part)
            }
            Lack::Copy(..)
                if self.fills >= QUICK_FILLS && !ready.on_dispatcher && origin.scheduler.is_some() =>
            {
                Err(Obstacle::Dispatcher.into())
            }
            Lack::Copy(site, part) => {
                self.fills += 1;
                let fill = Fill::begin(view, &mut state, site, &part);
                drop(state);
                match fill.and_then(|fill| {
                    // The history forgets a copy that has ended, but a trace is to show it.
                    fill.issue(
                        (Class::Compute(origin.priority), origin.terms.is_urgent()),
                        &mut self.needs.waits,
                        ready,
                    )
                }) {
                    Ok(None) => Ok(()),
                    Ok(Some(Later::Lane(engine, full))) => Err(Obstacle::Lane(engine, full).into()),
                    Ok(Some(Later::Staged(fill))) => Err(Obstacle::Staged(fill).into()),
                    Err(error) => Err(Stop::failed(origin.label, error)),
                }
            }
            Lack::Quiet(engine) => Err(Obstacle::Quiet(engine).into()),
            Lack::Success(cause) => {
                Err(Stop::Failed(Failure::inherited(origin.label, &view.describe(), cause)))
            }
            Lack::Confirmation(confirmation) => Err(Obstacle::Confirmation(confirmation).into()),
            Lack::Contents => Err(Stop::failed(origin.label, view.no_contents())),
            Lack::PinnedMemory => {
                let name = view.describe();
                let message =
                    format!("{name} was evicted when no more could be pinned; raise `Builder::pinned_limit`");
                Err(Stop::failed(origin.label, Error::new(ErrorKind::OutOfMemory, message)))
            }
        }
    }
}
