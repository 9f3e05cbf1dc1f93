//! Giving an array its memory on the host.

use std::sync::Arc;

use super::array::{Block, State};
use super::issue::{Obstacle, Step};
use super::wave::ReadyList;
use super::{ArrayView, HeldTask, Origin, Scheduler};
use crate::error::{ErrorKind, Result};
use crate::memory::{Buffer, SMALL};
use crate::order::{Mode, Site};
use crate::threads::SpinGuard;

/// The pinning of an array's memory, which blocks.
pub(super) struct Pinning {
    scheduler: Arc<Scheduler>,
    view: Arc<ArrayView>,
    clear: bool,
}

/// Takes one step towards host memory for a use of `cell` in `mode`. `Ok` means: look again.
pub(super) fn provide(
    origin: Origin<'_>,
    view: &Arc<ArrayView>,
    mode: Mode,
    mut state: SpinGuard<'_, State>,
) -> Result<(), Step> {
    let failed = |error| Step::failed(origin.label, error);
    if state.allocating {
        return Err(Obstacle::Settling(Arc::clone(view)).into());
    }
    let scheduler = view.scheduler.get();
    // What its last user left there must not show, unless a copy is about to replace all of it.
    let copied =
        |piece: &mut super::array::Piece| !piece.copies.is_zeros() && piece.copies.source().is_some();
    let clear = !(mode.reads() && state.pieces.whole().is_some_and(copied));
    let quick = scheduler.filter(|_| view.size <= SMALL || (view.pinned && !clear));
    let pinned = quick.and_then(|scheduler| scheduler.pinned.try_take(view.size));
    if let (None, true, Some(scheduler)) = (&pinned, view.pinned, scheduler) {
        (state.allocating, state.steps) = (true, state.steps + 1);
        return Err(Obstacle::Pinning(Pinning {
            scheduler: Arc::clone(scheduler),
            view: Arc::clone(view),
            clear,
        })
        .into());
    }
    drop(state);
    attach(view, pinned.map_or_else(|| Buffer::zeroed(view.size), Ok).map_err(failed)?, clear);
    Ok(())
}

/// Host memory to evict into. Ordinary memory serves when no more can be pinned. Blocks.
pub(super) fn provide_now(scheduler: &Scheduler, view: &ArrayView) -> Result<()> {
    let pinned = if view.pinned { scheduler.pinned.take(view.size).ok() } else { None };
    let buffer = pinned.map_or_else(|| Buffer::zeroed(view.size), Ok)?;
    attach(view, buffer, true);
    Ok(())
}

fn attach(view: &ArrayView, buffer: Buffer, clear: bool) {
    if clear && !buffer.is_pageable() {
        // SAFETY: the block is ours alone, and holds at least as many bytes.
        unsafe { (buffer.address() as *mut u8).write_bytes(0, view.size) };
    }
    let mut state = view.state.lock();
    if state.block(Site::Host, &view.region).is_none() {
        state.blocks.push(Block::new(Site::Host, 0..view.size, buffer, 0));
        let zeros = state.pieces.all().iter_mut().filter(|piece| piece.copies.is_zeros());
        zeros.for_each(|piece| piece.copies.filled(Site::Host, None));
    }
}

impl Pinning {
    /// Pins on a worker thread, and then runs `node` again.
    pub fn start(self, node: Arc<HeldTask>) {
        Arc::clone(&self.scheduler).workers.run(move || {
            let error = self.take().map(|buffer| attach(&self.view, buffer, self.clear)).err();
            let mut turn = ReadyList::default();
            node.resume(error, &mut turn);
            let mut state = self.view.state.lock();
            state.allocating = false;
            state.end_step(&mut turn);
            drop(state);
            turn.finish();
        });
    }

    /// When memory is short, this waits for what work in flight will give back.
    fn take(&self) -> Result<Buffer> {
        let scheduler = &self.scheduler;
        let again = |taken: Result<Buffer>, relief: &dyn Fn()| match taken {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                relief();
                scheduler.pinned.take(self.view.size)
            }
            other => other,
        };
        again(again(scheduler.pinned.take(self.view.size), &|| scheduler.drain()), &|| {
            scheduler.pinned.trim()
        })
    }
}
