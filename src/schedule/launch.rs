//! Issuing a kernel.

use super::issue::{Attempt, Ending, Step};
use super::job::Failure;
use super::library::Loaded;
use super::wave::ReadyList;
use super::{Uses, Words};
use crate::backend::{Driver, Launch, Route, Rows, Stream};
use crate::code::{Grid, Kernel};
use crate::error::{Error, Result};
use crate::order::Mode;

#[inline]
pub(super) fn issue(
    attempt: &mut Attempt<'_>,
    kernel: Kernel,
    words: &mut Words,
    grid: &Grid,
    uses: &mut Uses,
    turn: &mut ReadyList,
) -> Result<Ending, Step> {
    let origin = attempt.origin;
    let loaded = attempt.code(kernel)?;
    let geometry =
        grid.geometry(loaded.max_threads, loaded.max_shared_memory).map_err(|error| attempt.failed(error))?;
    check_symbols(loaded, words).map_err(|error| attempt.failed(error))?;
    attempt.needs.gather(origin, uses, Some(origin.target.site()), words, turn)?;
    let launch = Launch { code: loaded.code, geometry, words, offsets: &kernel.0.offsets };

    // A module's variables hold one launch's data at a time.
    let mut last_user = (!loaded.symbols.is_empty()).then(|| loaded.last_symbol_user.lock());
    attempt.needs.waits.extend(last_user.as_deref().copied().flatten());

    let driver = &*attempt.engine.driver;
    let mut claim = Some(attempt.claim(turn)?);
    let (mut result, mut ticket) = (Ok(()), None);
    driver.scoped(&mut || {
        let Some(mut claim) = claim.take() else { return };
        result = claim.begin(&attempt.scheduler.timelines, &attempt.needs.waits);
        if result.is_ok() {
            // SAFETY: the declaration was checked against the code, and its author vouches for the
            // rest. The stream now waits for every conflicting use, later ones will wait for the
            // ticket, and memory is freed only after it.
            result = unsafe { enqueue(driver, claim.stream(), loaded, &launch) };
            ticket = Some(claim.commit(result.is_ok().then_some(origin.label)));
        }
    });
    if let Some(last_user) = &mut last_user {
        **last_user = ticket.or(**last_user);
    }
    match (result, ticket) {
        (Ok(()), Some(ticket)) => Ok(Ending::Ran(ticket)),
        (result, ticket) => {
            let error = result.err().unwrap_or_else(|| Error::invalid("the device ran nothing"));
            Ok(Ending::Failed(Failure::new(origin.label, attempt.engine.timeline.escalate(error)), ticket))
        }
    }
}

#[inline]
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
#[inline]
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
