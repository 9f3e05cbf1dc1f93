//! Room reserved for the tasks of one request.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};

use super::Flow;
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::{Credit, Origin};

/// A handle of a [`Flow`] whose next submissions are not refused as overloaded. Dropping it, and every
/// handle made from it, gives back the room that is left.
#[derive(Debug)]
#[must_use = "submit through the permit"]
pub struct Permit(Flow);

impl Flow {
    /// Waits until there is room for `tasks` more under [`Builder::max_held`](crate::Builder::max_held),
    /// so that a request is never left half submitted. Callers are served in turn, and dropping the
    /// future or cancelling the flow gives up its turn.
    pub async fn reserve(&self, tasks: usize) -> Result<Permit> {
        let (cancelled, room) =
            (self.state.until_cancelled(), Credit::reserve(Arc::clone(self.scheduler()), tasks));
        match select(pin!(cancelled), pin!(room)).await {
            Either::Left(_) => {
                Err(Error::new(ErrorKind::Cancelled, "the flow has been cancelled; open a new one"))
            }
            Either::Right((credit, _)) => {
                Ok(Permit(Self { credit: Some(Arc::new(credit?)), ..self.clone() }))
            }
        }
    }

    /// A handle for an operation of several tasks, which is refused as overloaded whole or not at all.
    pub(crate) fn reserve_now(&self, origin: Origin<'_>, tasks: usize) -> Result<Self> {
        match self.credit.as_ref().filter(|credit| credit.left() > 0) {
            Some(credit) => credit.spend(),
            None => self
                .scheduler()
                .admission
                .check()
                .map_err(|error| error.in_task(origin.label, "was refused"))?,
        }
        Ok(self.with_room(tasks))
    }

    /// A handle for so many tasks, even if that passes the limit.
    pub(crate) fn with_room(&self, tasks: usize) -> Self {
        Self { credit: Some(Arc::new(Credit::take(Arc::clone(self.scheduler()), tasks))), ..self.clone() }
    }
}

impl Permit {
    /// How many more submissions it covers. Later ones are treated like any others.
    pub fn remaining(&self) -> usize {
        self.0.credit.as_ref().map_or(0, |credit| credit.left())
    }
}

impl Deref for Permit {
    type Target = Flow;

    fn deref(&self) -> &Flow {
        &self.0
    }
}
