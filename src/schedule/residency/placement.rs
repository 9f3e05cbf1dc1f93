//! Where a task uses its data, whether that fits, and which device is best for it.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::ALIGN;
use crate::error::{Error, ErrorKind, Result};
use crate::order::{Mode, Needs, Share, Site, meet};
use crate::schedule::array::{ArrayView, Handle, Use};
use crate::schedule::engine::{At, Scheduler, Target};

/// How many arrays an error names.
const NAMED: usize = 4;

/// What a task in flight or held is taken to cost, and a copy apart from its bytes, in nanoseconds.
const TASK: usize = 20_000;
const COPY: usize = 10_000;
const BYTES_PER_NANOSECOND: usize = 16;

impl Target {
    /// Where the task has been told to use the data.
    #[inline]
    pub fn wanted(self, view: &ArrayView) -> Option<At> {
        view.at
            .or(self.data.filter(|&at| view.pinned || Site::from(at) != Site::Host))
            .filter(|_| view.bytes > 0)
    }

    /// Decides where the task uses the data, and fails if it cannot reach that.
    #[inline(always)]
    pub fn direct<C: Handle>(&self, scheduler: &Scheduler, used: &mut Use<C>) -> Result<()> {
        let plain =
            used.at.or(used.view().at).or(self.data).is_none() && used.view().first_anchor().is_none();
        if plain { Ok(()) } else { self.direct_elsewhere(scheduler, used) }
    }

    #[inline(never)]
    fn direct_elsewhere<C: Handle>(&self, scheduler: &Scheduler, used: &mut Use<C>) -> Result<()> {
        let view = used.view();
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
    pub fn choose<C: Handle>(self, scheduler: &Arc<Scheduler>, uses: &[Use<C>]) -> Self {
        if scheduler.devices.len() == 1 {
            return self;
        }
        let loads: SmallVec<[_; 8]> =
            (0..scheduler.devices.len()).map(|device| scheduler.load(device) * TASK).collect();
        let mut costs: SmallVec<[_; 8]> = loads.iter().map(|&load| (load, 0)).collect();
        for used in uses.iter().filter(|used| used.view().bytes > 0 && used.mode.reads()) {
            let (view, mut needs) = (used.view(), Needs::default());
            let state = &mut *view.state.lock();
            // The tickets of another runtime mean nothing here, and the task will be refused.
            if view.check_owner(scheduler).is_err() {
                return self;
            }
            let held = !state.turns.admits(&view.region, Share::Nobody);
            // A task that is held has not moved the data yet.
            let headed = state.rare_if_any().and_then(|rare| rare.headed).filter(|_| held);
            state.history.hazards(
                &view.region,
                used.mode,
                None,
                &|it| scheduler.timelines.is_complete(it),
                &mut needs,
            );
            let mut lies_on = |device: usize| match headed {
                Some(headed) => headed == device,
                None => {
                    state.contents.any(&view.region, |it| it.is_zeros() || it.is_at(Site::Device(device)))
                }
            };
            // Wherever it runs, it waits for what is still being made.
            let unfinished = (held && used.mode.writes()) || !scheduler.timelines.are_complete(&needs.waits);
            let maker = (0..loads.len())
                .filter(|&device| unfinished && lies_on(device))
                .map(|device| loads[device])
                .min();
            for (device, (start, copies)) in costs.iter_mut().enumerate() {
                *start = maker.unwrap_or(0).max(*start);
                *copies += if lies_on(device) { 0 } else { COPY + view.bytes / BYTES_PER_NANOSECOND };
            }
        }
        let healthy = (0..costs.len()).filter(|&device| !scheduler.engines[device].timeline.has_failed());
        let device = healthy.min_by_key(|&device| costs[device].0 + costs[device].1).unwrap_or(0);
        uses.iter().for_each(|used| used.view().state.lock().rare().headed = Some(device));
        Self { engine: device, device, ..self }
    }
}

/// Bytes of one array that a task needs in one block, and the positions of the uses within them.
pub(super) struct Window {
    pub array: Arc<ArrayView>,
    pub range: Range<usize>,
    pub uses: Vec<usize>,
}

impl Window {
    pub fn bytes(&self) -> usize {
        self.range.len().next_multiple_of(ALIGN)
    }
}

/// Those on `device` of a task at `task_site`, apart from data that has its memory for good.
pub(super) fn windows<C: Handle>(device: usize, task_site: Site, uses: &[Use<C>]) -> Vec<Window> {
    let anchored = |view: &ArrayView| view.anchor().is_some_and(|anchor| anchor.device == device);
    let on_device = |used: &Use<C>| {
        used.view().bytes > 0 && used.site(task_site) == Site::Device(device) && !anchored(used.view())
    };
    let mut sorted: Vec<_> = uses
        .iter()
        .enumerate()
        .filter(|(_, used)| on_device(used))
        .map(|(at, used)| (at, used.view()))
        .collect();
    sorted.sort_by_key(|(_, view)| (view.array_id(), view.region.band().start));
    let mut windows = Vec::<Window>::new();
    for (position, view) in sorted {
        let (array, range) = (view.whole(), view.region.band());
        match windows.last_mut() {
            Some(last) if Arc::ptr_eq(&last.array, array) && meet(&last.range, &range) => {
                last.range.end = last.range.end.max(range.end);
                last.uses.push(position);
            }
            _ => windows.push(Window { array: Arc::clone(array), range, uses: vec![position] }),
        }
    }
    windows
}

/// Fails if the uses could not be on the device together, even by themselves.
#[inline(always)]
pub(crate) fn check_fit<C: Handle>(scheduler: &Scheduler, device: usize, uses: &[Use<C>]) -> Result<()> {
    let (budget, mut most) = (scheduler.engines[device].memory.budget(), 0usize);
    for used in uses {
        most = most.saturating_add(used.view().size + ALIGN);
    }
    if most <= budget {
        Ok(())
    } else {
        check_windows(scheduler, device, budget, &windows(device, Site::Device(device), uses))
    }
}

#[cold]
fn check_windows(scheduler: &Scheduler, device: usize, budget: usize, windows: &[Window]) -> Result<()> {
    if total(windows) <= budget {
        return Ok(());
    }
    let advice = format!(
        "its budget is {budget}; raise `Builder::memory_budget`, or work on parts of the data in separate \
         tasks (a tile takes its whole rows, and a replay or a loop is one task)"
    );
    Err(Error::new(ErrorKind::OutOfMemory, format!("{}, but {advice}", demand(scheduler, device, windows))))
}

fn total(windows: &[Window]) -> usize {
    windows.iter().map(Window::bytes).fold(0, usize::saturating_add)
}

pub(super) fn demand(scheduler: &Scheduler, device: usize, windows: &[Window]) -> String {
    let mut largest: Vec<_> = windows.iter().collect();
    largest.sort_by_key(|window| std::cmp::Reverse(window.bytes()));
    let sizes: Vec<_> = largest
        .iter()
        .take(NAMED)
        .map(|it| format!("{} of {}", it.range.len(), it.array.describe()))
        .collect();
    let more = if windows.len() > NAMED { ", and more" } else { "" };
    format!(
        "it needs {} bytes on {} at once ({}{more})",
        total(windows),
        scheduler.devices[device],
        sizes.join(", ")
    )
}
