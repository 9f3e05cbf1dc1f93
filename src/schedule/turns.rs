//! The end of a task's turn on one piece of data.

use std::borrow::Borrow;
use std::sync::Arc;

use super::array::{Piece, State};
use super::wave::ReadyList;
use super::{ArrayView, Use};
use crate::error::{Error, ErrorKind};
use crate::order::{Mode, Site, Ticket};

/// What a task did to the data that it had its turn on.
#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    /// Nothing.
    Withdrawn,
    /// It only kept order, up to the ticket.
    Ordered(Ticket),
    /// It ran at the site, and is over at the ticket or else now.
    Ran(Site, Option<Ticket>),
    /// It was going to write the host's copy whole, and gave up.
    Abandoned,
    /// It failed, and whatever it did issue at the site is over at the ticket.
    Failed(&'a Error, Option<(Site, Ticket)>),
    /// It failed for lack of memory, before it could touch anything.
    Starved(&'a Error),
}

impl<C: Borrow<Arc<ArrayView>>> Use<C> {
    /// Ends the task's turn on the data.
    #[inline]
    pub(super) fn release(&mut self, effect: Effect<'_>, turn: &mut ReadyList) {
        let grip = std::mem::take(&mut self.grip);
        let view = self.view.borrow();
        // Dropped after the lock, because they can hold a user's error.
        let mut cleared = Vec::new();
        let mut state = view.state.lock();
        grip.open(view, &mut state);
        if self.mode == Mode::Locate {
            return;
        }
        for index in state.pieces.within(&view.region) {
            let piece = &mut state.pieces[index];
            cleared.extend(self.affect(piece, effect));
            piece.turns(self.inner).leave(|node| turn.unblock(node));
        }
        // All pieces are alike after one task has written them.
        if matches!((effect, self.mode), (Effect::Ran(..), Mode::Write | Mode::Overwrite))
            && view.bytes == view.size
            && state.pieces.whole().is_none()
            && state.pieces.all().iter().all(Piece::is_idle)
        {
            state.pieces.merge();
        }
    }

    /// Returns the mark that has gone.
    #[inline]
    fn affect(&self, piece: &mut Piece, effect: Effect<'_>) -> Option<Error> {
        match effect {
            Effect::Ordered(ticket) | Effect::Failed(_, Some((_, ticket))) => {
                piece.history.record(self.mode, Some(ticket))
            }
            Effect::Ran(_, ticket) => piece.history.record(self.mode, ticket),
            Effect::Abandoned => piece.history.record(self.mode, None),
            Effect::Withdrawn | Effect::Failed(_, None) | Effect::Starved(_) => {}
        }
        let (cause, whole) = match effect {
            _ if !self.mode.writes() => return None,
            Effect::Withdrawn | Effect::Ordered(_) => return None,
            Effect::Abandoned => {
                piece.copies.written(None);
                return None;
            }
            Effect::Ran(site, _) => {
                piece.copies.written(Some(self.site(site)));
                // A task that shared the turn may have failed.
                return piece.mark.take_if(|_| self.mode != Mode::Accumulate);
            }
            Effect::Starved(cause) => (cause, true),
            Effect::Failed(cause, issued) => {
                // Other kernels of a replay may have written it.
                if let Some(site) = issued
                    .map(|(site, _)| self.site(site))
                    .filter(|&site| piece.copies.valid_at(site).is_some())
                {
                    piece.copies.written(Some(site));
                }
                (cause, self.spares && cause.kind() == ErrorKind::InvalidInput)
            }
        };
        piece.soft = whole && (piece.mark.is_none() || piece.soft);
        piece.mark.replace(cause.clone())
    }

    /// Lets eviction at the data again, and keeps the turn.
    pub(super) fn loosen(&mut self) {
        let (grip, view) = (std::mem::take(&mut self.grip), self.view.borrow());
        if grip != Grip::default() {
            grip.open(view, &mut view.state.lock());
        }
    }

    /// User code is about to get the host's copy, so a writer makes it the only one now.
    pub(super) fn expose(&mut self) {
        if self.mode.writes() {
            let (grip, view) = (std::mem::take(&mut self.grip), self.view.borrow());
            let mut state = view.state.lock();
            state
                .pieces
                .within(&view.region)
                .for_each(|index| state.pieces[index].copies.written(Some(Site::Host)));
            grip.open(view, &mut state);
        }
    }
}

/// How a task keeps eviction away from its data, from getting its address until it leaves its ticket.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Grip {
    /// The device on which it has pinned a block.
    pub pin: Option<u16>,
    pub claims: bool,
}

impl Grip {
    #[inline]
    fn open(self, view: &ArrayView, state: &mut State) {
        if let Some(block) =
            self.pin.and_then(|device| state.block(Site::Device(device.into()), &view.region))
        {
            block.pins -= 1;
        }
        if self.claims {
            state.pieces.within(&view.region).for_each(|index| state.pieces[index].claims -= 1);
        }
    }
}
