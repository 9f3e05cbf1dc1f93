//! Giving an array its memory on the host.

use std::sync::Arc;

use super::array::{Block, State};
use super::issue::{Obstacle, Step};
use super::wave::Turn;
use super::{Cell, Core, Node, Origin};
use crate::error::{ErrorKind, Result};
use crate::memory::{Buffer, SMALL};
use crate::order::{Mode, Site};
use crate::threads::BriefGuard;

/// The pinning of an array's memory, which blocks.
pub(super) struct Pinning {
    core: Arc<Core>,
    cell: Arc<Cell>,
    clear: bool,
}

/// Takes one step towards host memory for a use of `cell` in `mode`. `Ok` means: look again.
pub(super) fn provide(
    origin: Origin<'_>,
    cell: &Arc<Cell>,
    mode: Mode,
    mut state: BriefGuard<'_, State>,
) -> Result<(), Step> {
    let failed = |error| Step::failed(origin.label, error);
    if state.allocating {
        return Err(Obstacle::Settling(Arc::clone(cell)).into());
    }
    let core = cell.core.get();
    // What its last user left there must not show, unless a copy is about to replace all of it.
    let copied =
        |piece: &mut super::array::Piece| !piece.copies.is_zeros() && piece.copies.source().is_some();
    let clear = !(mode.reads() && state.pieces.whole().is_some_and(copied));
    let quick = core.filter(|_| cell.size <= SMALL || (cell.pinned && !clear));
    let pinned = quick.and_then(|core| core.pinned.try_take(cell.size));
    if let (None, true, Some(core)) = (&pinned, cell.pinned, core) {
        (state.allocating, state.steps) = (true, state.steps + 1);
        return Err(
            Obstacle::Pinning(Pinning { core: Arc::clone(core), cell: Arc::clone(cell), clear }).into()
        );
    }
    drop(state);
    attach(cell, pinned.map_or_else(|| Buffer::zeroed(cell.size), Ok).map_err(failed)?, clear);
    Ok(())
}

/// Host memory to evict into. Ordinary memory serves when no more can be pinned. Blocks.
pub(super) fn provide_now(core: &Core, cell: &Cell) -> Result<()> {
    let pinned = if cell.pinned { core.pinned.take(cell.size).ok() } else { None };
    let buffer = pinned.map_or_else(|| Buffer::zeroed(cell.size), Ok)?;
    attach(cell, buffer, true);
    Ok(())
}

fn attach(cell: &Cell, buffer: Buffer, clear: bool) {
    if clear && !buffer.is_pageable() {
        // SAFETY: the block is ours alone, and holds at least as many bytes.
        unsafe { (buffer.address() as *mut u8).write_bytes(0, cell.size) };
    }
    let mut state = cell.state.lock();
    if state.block(Site::Host, &cell.region).is_none() {
        state.blocks.push(Block::new(Site::Host, 0..cell.size, buffer, 0));
        let zeros = state.pieces.all().iter_mut().filter(|piece| piece.copies.is_zeros());
        zeros.for_each(|piece| piece.copies.filled(Site::Host, None));
    }
}

impl Pinning {
    /// Pins on a worker thread, and then runs `node` again.
    pub fn start(self, node: Arc<Node>) {
        Arc::clone(&self.core).workers.run(move || {
            let error = self.take().map(|buffer| attach(&self.cell, buffer, self.clear)).err();
            let mut turn = Turn::default();
            node.resume(error, &mut turn);
            let mut state = self.cell.state.lock();
            state.allocating = false;
            state.end_step(&mut turn);
            drop(state);
            turn.finish();
        });
    }

    /// When memory is short, this waits for what work in flight will give back.
    fn take(&self) -> Result<Buffer> {
        let core = &self.core;
        let again = |taken: Result<Buffer>, relief: &dyn Fn()| match taken {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                relief();
                core.pinned.take(self.cell.size)
            }
            other => other,
        };
        again(again(core.pinned.take(self.cell.size), &|| core.drain()), &|| core.pinned.trim())
    }
}
