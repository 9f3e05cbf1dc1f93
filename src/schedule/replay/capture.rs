//! Working with a stream that belongs to the caller.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::footprint::Footprint;
use super::lower::Filled;
use super::plan::Plan;
use super::recorder::Recording;
use super::values::Values;
use crate::backend::graph::Action;
use crate::backend::{Driver, Event, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::order::{Mode, Needs};
use crate::reactor::Outside;
use crate::schedule::array::Use;
use crate::schedule::engine::{Scheduler, Target};
use crate::schedule::residency::{self, Keep, Lack, prepare};

/// The scratch memory that captured work uses, and what keeps its data in place.
pub(crate) type Captured = (Vec<Buffer>, Vec<Keep>);

pub(crate) fn being_captured() -> Error {
    let message = "the stream is being captured, so its work is not running; end the capture first";
    Error::new(ErrorKind::NotReady, message)
}

/// An event behind the work that is now on the caller's stream.
///
/// # Safety
/// `stream` is live, and of the driver's context.
pub(crate) unsafe fn mark(driver: &Arc<dyn Driver>, stream: Stream) -> Result<Outside> {
    struct Owner(Event, Arc<dyn Driver>);
    impl Drop for Owner {
        fn drop(&mut self) {
            // SAFETY: it is ours alone, and a wait that is still queued does not need it.
            unsafe { self.1.destroy_event(self.0) };
        }
    }
    // SAFETY: by the caller's promise, and the event lives as long as its owner.
    unsafe {
        if driver.is_capturing(stream)? {
            return Err(being_captured());
        }
        let owner = Owner(driver.create_event()?, Arc::clone(driver));
        driver.record(owner.0, stream).map(|()| Outside::new(owner.0, owner))
    }
}

/// Puts the tape into the caller's capture, or refuses before it has put anything there.
///
/// # Safety
/// `stream` is in the context of `target` and is capturing, and the result and the recording outlive what it captures.
pub(crate) unsafe fn capture(
    scheduler: &Arc<Scheduler>,
    target: Target,
    stream: Stream,
    recording: &Recording,
) -> Result<Captured> {
    let (Recording { tape, views, .. }, roams) = (recording, recording.tape.roaming());
    for item in &tape.items {
        let plain = item.fits_a_capture()
            && item.kernel().is_none_or(|op| op.check.is_none())
            && item.op.peers().is_none();
        if item.target != target || !plain || item.uses.iter().any(|used| roams(used.view)) {
            let why = "someone else's capture takes only kernels without symbols or index lists on the device, and stream tasks other than collectives, at its own place";
            return Err(Error::new(ErrorKind::Unsupported, why).in_task(item.label, "cannot be captured"));
        }
    }
    let (footprint, plan) = (&Footprint::of(tape, tape.all()), Plan::of(tape, tape.all()));
    let mut holds = residency::bind(scheduler, target, footprint.resolve(views)?)?;
    let keep = |used: &Use| used.site(target.site()).device().map(|device| Keep::new(&used.view, device));
    let keeps: Vec<_> = holds.0.iter().filter_map(keep).collect();
    holds.0.iter_mut().try_for_each(|used| check_at_rest(scheduler, target, used))?;
    check_room(scheduler, target, &holds.0)?;
    let addresses = &residency::with_addresses(scheduler, target, &mut holds, footprint.uses.len(), false)?;
    let filled = Filled { scheduler, tape, values: &Values::default(), footprint, checked: &[], addresses };
    let actions = plan.0.iter().map(|node| filled.action(node)).collect::<Result<Vec<_>>>()?;

    let (driver, mut scratch) = (&scheduler.engines[target.engine].driver, Vec::new());
    // SAFETY: by the caller's promise. Each launch was checked when it was recorded, and is captured
    // behind all that it conflicts with.
    unsafe {
        let start = driver.capture_tips(stream)?;
        let (mut ends, mut tips) = (Vec::<Vec<usize>>::new(), BTreeSet::from_iter(start.clone()));
        let captured = plan.0.iter().zip(actions).enumerate().try_for_each(|(position, (node, action))| {
            let after = plan.after(position);
            let before = Vec::from_iter(
                after.iter().flat_map(|&earlier| &ends[earlier]).copied().collect::<BTreeSet<_>>(),
            );
            let before = if after.is_empty() { &start } else { &before };
            driver.set_capture_tips(stream, before)?;
            let item = node.item.map(|at| &tape.items[at]);
            let issued = match (item, action) {
                (None, _) => driver.join_capture_tips(stream),
                (_, Action::Launch(mut launch)) => {
                    // The caller's other nodes, and older drivers, may take no such edge.
                    launch.geometry.dependent = false;
                    driver.launch(stream, &launch.borrow())
                }
                (Some(item), _) => filled.call_closure(item, stream, &mut scratch),
            };
            let end = driver.capture_tips(stream)?;
            before.iter().for_each(|tip| _ = tips.remove(tip));
            tips.extend(&end);
            ends.push(end);
            issued.map_err(|error| {
                item.into_iter().fold(error, |error, item| error.in_task(item.label, "cannot be captured"))
            })
        });
        match captured.and(driver.set_capture_tips(stream, &Vec::from_iter(tips))) {
            Ok(()) => Ok((scratch, keeps)),
            Err(error) => {
                // Part of the work is in the capture, and nothing would keep its memory.
                std::mem::forget((scratch, keeps));
                Err(error)
            }
        }
    }
}

/// Fails if the data that has no memory yet could get it only by eviction, which blocks.
fn check_room(scheduler: &Scheduler, target: Target, uses: &[Use]) -> Result<()> {
    let homeless = uses
        .iter()
        .filter(|used| used.site(target.site()) == target.site() && !used.view.has_memory(target.site()));
    let (bytes, memory) = (
        homeless.map(|used| used.view.region.extent().len()).sum::<usize>(),
        &scheduler.engines[target.device].memory,
    );
    if bytes <= memory.budget().saturating_sub(memory.usage().live) {
        return Ok(());
    }
    let message =
        format!("its outputs need {bytes} bytes, which are not free; fill them once before the capture");
    Err(Error::new(ErrorKind::NotReady, message))
}

/// Fails unless nothing is using the data, and it is valid on the device if it is read.
fn check_at_rest(scheduler: &Scheduler, target: Target, used: &mut Use) -> Result<()> {
    let (view, mode, mut needs) = (Arc::clone(&used.view), used.mode, Needs::default());
    view.check_frozen(mode.writes())?;
    let mut state = view.state.lock();
    let free = mode == Mode::Locate || state.turns.admits(&view.region, mode.share(target.device));
    // What is not read gets its memory later.
    let prepared =
        free.then(|| prepare(used, &mut state, Some(target.site()).filter(|_| mode.reads()), &mut needs));
    drop(state);
    used.loosen();
    let why = match prepared {
        Some(Ok(_)) if needs.waits.iter().all(|ticket| scheduler.timelines.reached(ticket)) => return Ok(()),
        None | Some(Ok(_) | Err(Lack::Rest | Lack::Quiet(_) | Lack::Confirmation(_))) => {
            "is still in use; await its tasks before the capture"
        }
        Some(Err(_)) => "is not on the device; await a prefetch of it before the capture",
    };
    Err(Error::new(ErrorKind::NotReady, format!("{} {why}", view.describe())))
}
