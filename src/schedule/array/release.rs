//! The end of a task's turn on its data.

use std::sync::Arc;

use super::state::State;
use super::uses::{BlockHold, Handle, Use};
use crate::error::{Error, ErrorKind};
use crate::order::{Confirmation, Contents, Flags, Mode, Site, Ticket};
use crate::schedule::wait::ReadyList;

/// What a task did to its data.
#[derive(Clone, Copy)]
pub(crate) enum Effect<'a> {
    /// It ran at the site, and is over at the ticket or else now.
    Ran(Site, Option<Ticket>),
    /// It runs at the site up to the ticket, and what it writes awaits the confirmation.
    Unconfirmed(Site, Ticket, &'a Arc<Confirmation>),
    /// It only kept order, up to the ticket.
    Ordered(Ticket),
    /// Nothing. Its turn need not have come.
    Withdrawn,
    /// It was given up. Its turn need not have come, and if it writes it leaves a mark there.
    Stopped(&'a Error),
    /// It was going to write the host's copy whole, and gave up.
    Abandoned,
    /// It failed, and whatever it did issue at the site is over at the ticket.
    Failed(&'a Error, Option<(Site, Ticket)>),
    /// It failed for lack of memory, before it could touch anything.
    Starved(&'a Error),
}

impl<C: Handle> Use<C> {
    /// Ends the task's turn on the data.
    #[inline(always)]
    pub fn release(&self, effect: Effect<'_>, ready: &mut ReadyList) {
        if self.untracked {
            return;
        }
        let (view, mode) = (self.view(), self.mode);
        let state = &mut *view.state.lock();
        self.end_hold(state);
        if self.owned {
            self.disown(state);
        }
        if let Effect::Ran(site, ticket) = effect
            && mode != Mode::Locate
        {
            let pending = u32::from(self.hold.writes);
            state.history.edit(
                &view.region,
                #[inline(always)]
                move |activity| {
                    activity.pending_writers -= pending;
                    activity.record(mode, ticket);
                },
            );
            let site = self.site(site);
            if mode.writes() && state.contents.any(&view.region, |it| it.differs_from_written(site)) {
                self.note_written(state, site, ready);
            }
        } else {
            self.affect(state, effect, ready);
        }
        let mark =
            if let Effect::Stopped(cause) = effect { Some(cause).filter(|_| mode.writes()) } else { None };
        if self.turn != 0 && (mark.is_some() || !state.turns_of(self.inner).leave_alone()) {
            self.leave(state, mark, ready);
        }
    }

    #[inline(never)]
    fn disown(&self, state: &mut State) {
        let owners = &mut state.rare().owners;
        owners.remove(self.turn);
        if owners.is_empty() {
            // An empty map keeps some room.
            *owners = Default::default();
        }
    }

    #[inline(never)]
    fn leave(&self, state: &mut State, mark: Option<&Error>, ready: &mut ReadyList) {
        let (turns, mut tell) = state.turns(self.inner, || self.view().whole().describe(), ready);
        match mark {
            Some(cause) => turns.leave_mark(&self.turn(), cause, &mut tell),
            None => turns.leave(&self.turn(), &mut tell),
        }
    }

    #[inline(never)]
    fn note_written(&self, state: &mut State, site: Site, ready: &mut ReadyList) {
        state.contents.update(
            &self.view().region,
            |it| it.differs_from_written(site),
            |contents| {
                contents.written(Some(site));
                // A task that shared the turn may have failed.
                if self.mode != Mode::Accumulate {
                    ready.discard(contents.clear_mark());
                }
            },
        );
    }

    #[inline(never)]
    fn affect(&self, state: &mut State, effect: Effect<'_>, ready: &mut ReadyList) {
        let (region, mode) = (&self.view().region, self.mode);
        self.end_pending_write(state);
        match effect {
            _ if mode == Mode::Locate => {}
            Effect::Ordered(ticket)
            | Effect::Unconfirmed(_, ticket, _)
            | Effect::Failed(_, Some((_, ticket))) => {
                state.history.edit(region, |activity| activity.record(mode, Some(ticket)));
            }
            _ => {}
        }
        let (cause, soft) = match effect {
            _ if !mode.writes() => return,
            Effect::Abandoned => {
                return state.contents.update(region, |_| true, |contents| contents.written(None));
            }
            Effect::Unconfirmed(site, _, confirmation) => {
                let write = |contents: &mut Contents| {
                    contents.written(Some(self.site(site)));
                    ready.discard(contents.clear_mark());
                    contents.await_confirmation(confirmation);
                };
                return state.contents.update(region, |_| true, write);
            }
            Effect::Starved(cause) => (cause, true),
            Effect::Failed(cause, issued) => {
                // Other kernels of a replay may have written it.
                if let Some(site) = issued.map(|(site, _)| self.site(site)) {
                    state.contents.update(
                        region,
                        |it| it.is_at(site),
                        |contents| contents.written(Some(site)),
                    );
                }
                (cause, self.spares && cause.kind() == ErrorKind::InvalidInput)
            }
            Effect::Ran(..) | Effect::Ordered(_) | Effect::Withdrawn | Effect::Stopped(_) => return,
        };
        state.contents.update(region, |_| true, |contents| ready.discard(contents.fail(cause, soft)));
    }

    /// Lets eviction at the data again, and keeps the turn.
    pub fn loosen(&mut self) {
        if self.hold != BlockHold::default() {
            let state = &mut *self.view().state.lock();
            self.end_hold(state);
            self.end_pending_write(state);
        }
        (self.hold, self.untracked, self.prepared) = (BlockHold::default(), false, false);
    }

    /// User code is about to get the host's copy, so a writer makes it the only one now.
    pub fn expose(&mut self) {
        if self.mode.writes() {
            let view = self.view();
            let other = |it: Flags| it.differs_from_written(Site::Host);
            view.state
                .lock()
                .contents
                .update(&view.region, other, |contents| contents.written(Some(Site::Host)));
            self.loosen();
        }
    }

    #[inline(always)]
    fn end_hold(&self, state: &mut State) {
        if let Some(device) = self.hold.device
            && let Some(block) = state.blocks.of(Site::Device(device.into()), &self.view().region)
        {
            block.holds -= 1;
        }
    }

    fn end_pending_write(&self, state: &mut State) {
        if self.hold.writes {
            state.history.edit(&self.view().region, |activity| activity.pending_writers -= 1);
        }
    }
}
