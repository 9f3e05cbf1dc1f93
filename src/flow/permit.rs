//! Room reserved for the tasks of one request.

use std::ops::Deref;
use std::sync::Arc;

use super::Flow;
use crate::error::Result;
use crate::schedule::Credit;

/// A handle of a [`Flow`] whose next submissions are not refused as overloaded. Dropping it gives back
/// the room that is left.
#[derive(Debug)]
#[must_use = "submit through the permit"]
pub struct Permit(Flow);

impl Flow {
    /// Waits until there is room for `tasks` more under [`Builder::max_held`](crate::Builder::max_held),
    /// so that a request is never left half submitted. Callers are served in turn, and dropping the
    /// future gives up its turn.
    pub async fn reserve(&self, tasks: usize) -> Result<Permit> {
        let credit = Credit::reserve(Arc::clone(self.core()), tasks).await?;
        Ok(Permit(Self { credit: Some(Arc::new(credit)), ..self.clone() }))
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
