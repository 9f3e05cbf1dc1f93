//! Working with a stream that belongs to the caller.

use std::sync::Arc;

use super::tape::{Op, Tape, resolve};
use super::{ArrayView, Keep, Scheduler, Target, Use, lower, reserve};
use crate::backend::graph::Action;
use crate::backend::{Driver, Event, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::order::{Mode, Tickets};
use crate::reactor::Outside;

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
/// `stream` is in the context of `spot` and is capturing, and the result and the cells outlive what it captures.
pub(crate) unsafe fn capture(
    scheduler: &Arc<Scheduler>,
    target: Target,
    stream: Stream,
    tape: &Tape,
    views: &[Arc<ArrayView>],
) -> Result<Captured> {
    let whole = 0..tape.0.len();
    let (mut uses, roaming) =
        (reserve::direct(scheduler, target, resolve(&tape.uses(whole.clone()), views))?, tape.roaming());
    let keep = |used: &Use| used.site(target.site()).device().map(|device| Keep::new(&used.view, device));
    let keeps: Vec<_> = uses.0.iter().filter_map(keep).collect();
    for item in &tape.0 {
        if item.target != target || !roaming.is_empty() || !item.fits_a_capture() || item.check().is_some() {
            let why = "someone else's capture takes only kernels without symbols or index lists on the device, and stream tasks, at its own place";
            return Err(Error::new(ErrorKind::Unsupported, why).in_task(item.label, "cannot be captured"));
        }
    }
    uses.0.iter().try_for_each(|used| check_at_rest(scheduler, target, used))?;
    check_room(scheduler, target, &uses.0)?;
    let addresses = reserve::with_addresses(scheduler, target, &mut uses, false, Ok)?;
    let actions =
        tape.0.iter().map(|item| lower::action(scheduler, item, &addresses)).collect::<Result<Vec<_>>>()?;

    let (driver, mut scratch) = (&scheduler.engines[target.engine].driver, Vec::new());
    // SAFETY: by the caller's promise. Each launch was checked when it was recorded, and is captured
    // behind all that it conflicts with.
    unsafe {
        let start = driver.capture_tips(stream)?;
        let (mut ends, mut tips) = (Vec::<Vec<usize>>::new(), start.clone());
        let captured = tape.0.iter().zip(actions).zip(lower::edges(tape, whole)).try_for_each(
            |((item, action), after)| {
                let mut before: Vec<_> = after.iter().flat_map(|&earlier| &ends[earlier]).copied().collect();
                before.sort_unstable();
                before.dedup();
                let before = if after.is_empty() { &start } else { &before };
                driver.set_capture_tips(stream, before)?;
                let issued = match (&item.op, action) {
                    (Op::Stream(body), _) => {
                        lower::run_closure(scheduler, item, body, stream, &addresses, &mut scratch)
                    }
                    (_, Action::Launch(launch)) => driver.launch(stream, &launch.borrow()),
                    _ => Ok(()),
                };
                let end = driver.capture_tips(stream)?;
                tips.retain(|tip| !before.contains(tip) && !end.contains(tip));
                tips.extend(&end);
                ends.push(end);
                issued.map_err(|error| error.in_task(item.label, "cannot be captured"))
            },
        );
        let joined = driver.set_capture_tips(stream, &tips);
        match captured.and(joined) {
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
    let homeless = uses.iter().filter(|used| {
        used.site(target.site()) == target.site()
            && used.view.state.lock().block(target.site(), &used.view.region).is_none()
    });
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
fn check_at_rest(scheduler: &Scheduler, target: Target, used: &Use) -> Result<()> {
    let (view, mode) = (&used.view, used.mode);
    view.check_frozen(mode)?;
    let mut state = view.state.lock();
    state.cut(&view.region);
    let (mut free, mut usable, mut hazards) = (true, true, Tickets::default());
    for piece in
        state.pieces.within(&view.region).filter(|_| mode != Mode::Locate).map(|index| &state.pieces[index])
    {
        let valid = piece.copies.valid_at(used.site(target.site()));
        free &= piece.queue.admits(mode.share(target.device)) && !piece.filling;
        usable &= !mode.reads() || (piece.mark.is_none() && (valid.is_some() || view.bytes == 0));
        hazards.extend(valid.flatten());
        piece.history.hazards(mode, &mut hazards);
    }
    drop(state);
    let why = match free {
        true if !usable => "is not on the device; await a prefetch of it before the capture",
        true if hazards.iter().all(|ticket| scheduler.timelines.reached(ticket)) => return Ok(()),
        _ => "is still in use; await its tasks before the capture",
    };
    Err(Error::new(ErrorKind::NotReady, format!("{} {why}", view.describe())))
}
