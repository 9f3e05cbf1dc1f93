//! Giving an array its memory on the host.

use std::sync::Arc;

use super::obstacle::{Obstacle, Stop};
use crate::error::{ErrorKind, Result};
use crate::memory::{Buffer, SMALL};
use crate::order::Mode;
use crate::reactor::Need;
use crate::schedule::array::{ArrayView, StateGuard};
use crate::schedule::engine::{Origin, Scheduler};
use crate::schedule::wait::ReadyList;

/// Takes one step towards host memory for a use of `view` in `mode`. `Ok` means: look again.
pub(super) fn provide(
    origin: &Origin<'_>,
    view: &Arc<ArrayView>,
    mode: Mode,
    mut state: StateGuard<'_>,
) -> Result<(), Stop> {
    // What its last user left there must not show, unless a copy is about to replace all of it.
    let copied =
        view.bytes == view.size && !state.contents.any(&view.region, |it| it.is_zeros() || it.is_empty());
    let clear = !(mode.reads() && copied);
    let quick = view.owner().filter(|_| view.size <= SMALL || !clear);
    let pinned = quick.and_then(|it| {
        if view.pinned { it.pinned.try_take(view.size) } else { it.pinned.try_borrow(view.size) }
    });
    if let (None, true, Some(scheduler)) = (&pinned, view.pinned, view.owner()) {
        state.rare().pinning = true;
        let view = Arc::clone(view);
        return Err(Obstacle::worker(scheduler, move |scheduler| pin(scheduler, &view, clear)).into());
    }
    drop(state);
    let buffer = pinned.map_or_else(|| Buffer::zeroed(view.size), Ok);
    buffer.map(|buffer| attach(view, buffer, clear)).map_err(|error| Stop::failed(origin.label, error))
}

/// Host memory to evict into. Ordinary memory serves when no more can be pinned. Blocks.
pub(super) fn provide_now(scheduler: &Scheduler, view: &ArrayView) -> Result<()> {
    let pinned = if view.pinned { scheduler.pinned.take(view.size).ok() } else { None };
    pinned.map_or_else(|| Buffer::zeroed(view.size), Ok).map(|buffer| attach(view, buffer, true))
}

fn attach(view: &ArrayView, buffer: Buffer, clear: bool) {
    if clear && !buffer.is_pageable() {
        // SAFETY: the block is ours alone, and holds at least as many bytes.
        unsafe { (buffer.address() as *mut u8).write_bytes(0, view.size) };
    }
    view.attach_host_memory(buffer);
}

/// When memory is short, this waits for what work in flight will give back. Blocks.
fn pin(scheduler: &Scheduler, view: &ArrayView, clear: bool) -> Result<()> {
    let again = |taken: Result<Buffer>, relief: &dyn Fn()| match taken {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            relief();
            scheduler.pinned.take(view.size)
        }
        other => other,
    };
    let taken = again(again(scheduler.pinned.take(view.size), &|| scheduler.drain()), &|| {
        scheduler.trim_pinned(Need::Soon)
    });
    let (pinned, mut ready) = (taken.map(|buffer| attach(view, buffer, clear)), ReadyList::default());
    let mut state = view.state.lock();
    state.rare().pinning = false;
    state.settled(&mut ready);
    drop(state);
    ready.finish();
    pinned
}
