//! Issuing a kernel.

use super::attempt::{Attempt, Ending};
use super::op::KernelOp;
use crate::backend::{Driver, Launch, Route, Rows, Stream};
use crate::error::{Error, Result};
use crate::order::Mode;
use crate::reactor::Class;
use crate::schedule::array::{Handle, Use};
use crate::schedule::engine::Loaded;
use crate::schedule::residency::Stop;
use crate::schedule::wait::Failure;

#[inline(always)]
pub(crate) fn launch<C: Handle>(
    attempt: &mut Attempt<'_, '_>,
    op: &mut KernelOp,
    uses: &mut [Use<C>],
) -> Result<Ending, Stop> {
    let (origin, loaded) = (attempt.origin, attempt.code(&op.kernel)?);
    let geometry = op
        .grid
        .geometry(loaded.max_threads, loaded.max_shared_memory)
        .map_err(|error| attempt.failed(error))?;
    let has_symbols = !loaded.symbols.is_empty();
    if has_symbols {
        check_symbols(&loaded, &op.words).map_err(|error| attempt.failed(error))?;
    }
    // A module's variables hold one launch's data at a time.
    let (mut lane, mut last_user) = loop {
        attempt.gather(uses, &mut op.words)?;
        let last_user =
            loaded.module.as_ref().filter(|_| has_symbols).map(|module| module.last_symbol_user.lock());
        attempt.data.needs.waits.extend(last_user.as_deref().copied().flatten());
        let lane = attempt.claim(Class::Compute(origin.priority), op.grid.is_tiny())?;
        if !attempt.data.untracked || stays_published(origin.target.device, uses, &op.words) {
            break (lane, last_user);
        }
        uses.iter_mut().for_each(|used| used.untracked = false);
        (attempt.data.untracked, attempt.data.prepared) = (false, 0);
    };

    let launch = Launch { code: &loaded.code, geometry, words: &op.words, offsets: &op.kernel.offsets };
    let (timelines, waits) = (&attempt.scheduler.timelines, &attempt.data.needs.waits);
    // SAFETY: the declaration was checked against the code, and its author vouches for the rest. `waits` has every
    // conflicting use, later ones will wait for the ticket, and memory is freed only after it.
    let launched = unsafe {
        if !has_symbols && !lane.is_traced() {
            return lane
                .launch(timelines, waits, &launch, origin.label)
                .map(Ending::Ran)
                .map_err(|error| attempt.failed(error));
        }
        lane.begin(timelines, waits)
            .map(|()| enqueue(&*attempt.engine.driver, lane.stream(), &loaded, &launch))
    };
    let issued = launched.map(move |result| (lane.commit(result.is_ok().then_some(origin.label)), result));
    let (ticket, result) = issued.map_err(|error| attempt.failed(error))?;
    last_user.iter_mut().for_each(|last_user| **last_user = Some(ticket));
    let failed = |error| {
        Ending::Failed(Failure::new(origin.label, attempt.engine.timeline.escalate(error)), Some(ticket))
    };
    Ok(result.map_or_else(failed, |()| Ending::Ran(ticket)))
}

/// Whether eviction has left the frozen data where the launch found it. The caller holds a lane.
#[inline(never)]
fn stays_published<C: Handle>(device: usize, uses: &[Use<C>], words: &[u64]) -> bool {
    uses.iter().filter(|used| used.untracked).all(|used| {
        let address = used.view().published(device);
        address.is_some() && words.get(used.slot as usize).is_none_or(|&word| Some(word) == address)
    })
}

#[inline(never)]
fn check_symbols(loaded: &Loaded, words: &[u64]) -> Result<()> {
    for symbol in &loaded.symbols {
        let (given, wanted) = (words[symbol.word + 1] as usize * symbol.element, symbol.bytes);
        if given != wanted {
            let name = symbol.name;
            return Err(Error::invalid(format!(
                "the variable `{name}` has {wanted} bytes, but its data has {given}; give it data of the same size"
            )));
        }
    }
    Ok(())
}

/// Launches the kernel, with the data of its symbols copied in before and out after.
///
/// # Safety
/// As for [`Driver::launch`], and no other work in flight uses the module's variables.
#[inline(never)]
unsafe fn enqueue(driver: &dyn Driver, stream: Stream, loaded: &Loaded, launch: &Launch<'_>) -> Result<()> {
    let symbols = |wanted: fn(Mode) -> bool| loaded.symbols.iter().filter(move |symbol| wanted(symbol.mode));
    // SAFETY: by the caller's promise, and `check_symbols` showed that the sizes agree.
    unsafe {
        for symbol in symbols(Mode::reads) {
            driver.copy(
                stream,
                Route::Local,
                symbol.address,
                launch.words[symbol.word],
                Rows::flat(symbol.bytes),
            )?;
        }
        driver.launch(stream, launch)?;
        for symbol in symbols(Mode::writes) {
            driver.copy(
                stream,
                Route::Local,
                launch.words[symbol.word],
                symbol.address,
                Rows::flat(symbol.bytes),
            )?;
        }
    }
    Ok(())
}
