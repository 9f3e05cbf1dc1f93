//! How a task ends.

use crate::error::{Error, ErrorKind, Result};
use crate::label::Label;
use crate::order::Tickets;

/// How a task ended on the host: with the tickets of its completion, or with an error.
pub(crate) type Outcome = Result<Tickets>;

/// Why a task did not succeed.
#[derive(Clone)]
pub(crate) struct Failure {
    /// What its future returns.
    pub error: Error,
    /// What the data that it writes is marked with.
    pub cause: Error,
    pub blame: Blame,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    Own,
    Cancelled,
    Expired,
    /// It passes on the failure of an input.
    Input,
}

impl Failure {
    #[cold]
    pub fn new(label: Label, cause: Error) -> Self {
        Self::labelled(cause.ending(label))
    }

    /// `error` names the task already.
    pub fn labelled(error: Error) -> Self {
        let blame = if error.kind() == ErrorKind::Cancelled { Blame::Cancelled } else { Blame::Own };
        Self { cause: error.clone(), error, blame }
    }

    #[cold]
    pub fn behind_collective(label: Label, cause: Error) -> Self {
        let error =
            cause.clone().context("it was queued behind a collective, which left its input unfinished");
        Self { error: error.in_task(label, "failed"), cause, blame: Blame::Input }
    }

    /// The end that the task's own deadline asks for.
    #[cold]
    pub fn expired(label: Label, cause: Error) -> Self {
        Self { blame: Blame::Expired, ..Self::new(label, cause) }
    }

    #[cold]
    pub fn inherited(label: Label, input: &str, cause: Error) -> Self {
        let cause = cause.abridged();
        let error = cause.clone().context(format!("its input, {input}, was left unfinished"));
        Self { error: error.in_task(label, "did not run"), cause, blame: Blame::Input }
    }

    /// Has the error of a task that was stopped name the `outputs` that it would have written.
    #[cold]
    pub fn leaving(mut self, label: Label, outputs: &[String]) -> Self {
        if let Some(why) =
            self.error.inner_cause().filter(|_| !outputs.is_empty() && self.blame != Blame::Input)
        {
            let what = if self.blame == Blame::Cancelled { "was cancelled" } else { "was stopped" };
            self.error =
                why.in_task(label, &format!("{what}, which leaves {} unfinished", outputs.join(", ")));
        }
        self
    }
}
