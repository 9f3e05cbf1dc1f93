//! Where a task runs, and where it uses each piece of its data.

use std::borrow::Borrow;
use std::sync::Arc;

use super::{ArrayView, Scheduler, Use, Uses, room};
use crate::error::{Error, ErrorKind, Result};
use crate::order::{Mode, Site};

/// What a task in flight or held is taken to cost, and a copy apart from its bytes, in nanoseconds.
const TASK: usize = 20_000;
const COPY: usize = 10_000;
const BYTES_PER_NANOSECOND: usize = 16;

/// A place, as one runtime knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Target {
    /// Whose streams it uses. A device's own engine has the device's index.
    pub engine: usize,
    /// Whose memory it uses.
    pub device: usize,
    /// It runs on a worker thread instead, and the engine only keeps its books.
    pub on_host: bool,
    /// Where it uses data that names no site.
    pub data: Option<At>,
}

/// A [`Site`] in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct At(u8);

impl From<Site> for At {
    fn from(site: Site) -> Self {
        // An index that saturates names no device either.
        Self(site.device().map_or(0, |device| u8::try_from(device).unwrap_or(u8::MAX).saturating_add(1)))
    }
}

impl From<At> for Site {
    fn from(At(at): At) -> Self {
        at.checked_sub(1).map_or(Self::Host, |device| Self::Device(device.into()))
    }
}

impl Target {
    #[inline]
    pub fn site(self) -> Site {
        if self.on_host { Site::Host } else { Site::Device(self.device) }
    }

    /// How a picture names it, unless it is the host.
    pub fn title(self, scheduler: &Scheduler) -> Option<String> {
        (!self.on_host).then(|| format!("{:?}", crate::Place::of_engine(scheduler, self.engine)))
    }

    /// Where the task has been told to use the cell.
    #[inline]
    pub fn wanted(self, view: &ArrayView) -> Option<At> {
        view.at
            .or(self.data.filter(|&at| view.pinned || Site::from(at) != Site::Host))
            .filter(|_| view.bytes > 0)
    }

    /// Decides where the task uses the cell, and fails if it cannot reach that.
    #[inline]
    pub(super) fn direct<C: Borrow<Arc<ArrayView>>>(
        self,
        scheduler: &Scheduler,
        used: &mut Use<C>,
    ) -> Result<()> {
        let view = used.view.borrow();
        let anchor = view.anchor().filter(|anchor| !self.on_host && anchor.reach & 1 << self.device != 0);
        let site = match (used.at.or(self.wanted(view)).map(Site::from), anchor) {
            (None, None) => return Ok(()),
            (_, Some(anchor)) => Site::Device(anchor.device),
            (Some(site), None) => self.check_reach(scheduler, view, site).map(|()| site)?,
        };
        used.at = (site != self.site()).then(|| site.into());
        // Atomic operations hold only within one device's own memory.
        if used.at.is_some() && used.mode == Mode::Accumulate {
            used.mode = Mode::Write;
        }
        Ok(())
    }

    fn check_reach(self, scheduler: &Scheduler, view: &ArrayView, site: Site) -> Result<()> {
        let (user, name) = (scheduler.device_at(self), || view.describe());
        let why = match site {
            _ if site == self.site() => return Ok(()),
            Site::Host if view.pinned => return Ok(()),
            Site::Host => format!(
                "{} is not pinned, so {user} cannot use it on the host; make it with `Runtime::pinned`",
                name()
            ),
            Site::Device(owner) => {
                let device = scheduler.device(owner)?;
                if !self.on_host && scheduler.reach[owner] & 1 << self.device != 0 {
                    return Ok(());
                }
                format!(
                    "{user} cannot reach {} on {device}; name no place for it, so that it is copied",
                    name()
                )
            }
        };
        Err(Error::new(ErrorKind::Unsupported, why))
    }

    /// The device on which the task is likely to end first.
    pub fn choose(self, scheduler: &Scheduler, uses: &Uses) -> Self {
        let loads: Vec<_> =
            (0..scheduler.devices.len()).map(|device| scheduler.load(device) * TASK).collect();
        let mut costs: Vec<_> = loads.iter().map(|&load| (load, 0)).collect();
        for Use { view, mode, .. } in uses.0.iter().filter(|used| used.view.bytes > 0 && used.mode.reads()) {
            let state = view.state.lock();
            let Some(piece) = state.pieces.within(&view.region).next().map(|index| &state.pieces[index])
            else {
                continue;
            };
            let held = !piece.is_idle();
            // A task that is held has not moved the data yet.
            let lies_on = |device: usize| match state.headed.filter(|_| held) {
                Some(headed) => headed == device,
                None => piece.copies.is_zeros() || piece.copies.valid_at(Site::Device(device)).is_some(),
            };
            let mut hazards = Default::default();
            piece.history.hazards(*mode, &mut hazards);
            // Wherever it runs, it waits for what is still being made.
            let unfinished = (held && mode.writes()) || !scheduler.timelines.are_complete(&hazards);
            let maker = (0..loads.len())
                .filter(|&device| unfinished && lies_on(device))
                .map(|device| loads[device])
                .min();
            for (device, (start, copies)) in costs.iter_mut().enumerate() {
                *start = maker.unwrap_or(0).max(*start);
                *copies += if lies_on(device) { 0 } else { COPY + view.bytes / BYTES_PER_NANOSECOND };
            }
        }
        let healthy = (0..costs.len()).filter(|&device| scheduler.engines[device].timeline.health().is_ok());
        let device = healthy.min_by_key(|&device| costs[device].0 + costs[device].1).unwrap_or(0);
        uses.0.iter().for_each(|used| used.view.state.lock().headed = Some(device));
        Self { engine: device, device, ..self }
    }
}

/// Fails if a task with these uses would be refused at the spot.
pub(crate) fn check_place<'a>(
    scheduler: &Scheduler,
    target: Target,
    uses: impl Iterator<Item = Use<&'a Arc<ArrayView>>> + Clone,
) -> Result<()> {
    uses.clone().try_for_each(|mut used| target.direct(scheduler, &mut used))?;
    if target.on_host || scheduler.settings.fallback {
        return Ok(());
    }
    scheduler.engines[target.engine].timeline.health().map_err(Error::seen)?;
    if room::surely_fit(scheduler, target.device, uses.clone().map(|used| &**used.view)) {
        return Ok(());
    }
    let mut owned = Uses(uses.map(|used| used.of(Arc::clone(used.view))).collect());
    owned.0.iter_mut().try_for_each(|used| target.direct(scheduler, used))?;
    room::check_fit(scheduler, target.device, &owned)
}
