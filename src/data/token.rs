//! Order without contents.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::Access;
use super::access::{Addresses, Grant, Sealed};
use crate::order::Mode;
use crate::schedule::{ArrayView, Start, Uses};

/// Orders tasks as [`Data`](super::Data) does, but has no contents. It can stand for a file, a socket
/// or memory that cutask does not know. A clone is the same token.
///
/// A writer that fails or is cancelled marks the token, and later tasks on it fail until one
/// [overwrites](Self::overwrite) it.
#[derive(Clone)]
pub struct Token(pub(crate) Arc<ArrayView>);

/// A declaration of using a [`Token`]. A closure is handed `()` for it.
#[derive(Clone, Debug)]
#[must_use = "give it to a task"]
pub struct TokenAccess(pub(crate) Token, pub(crate) Mode);

impl Token {
    /// A token that no task has used.
    pub fn new() -> Self {
        Self(ArrayView::new(0, Start::Nothing, false))
    }

    /// Gives the token a name, which errors use.
    #[must_use]
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.0.rename(name.into());
        self
    }

    /// After earlier writers, and beside other readers.
    pub fn read(&self) -> TokenAccess {
        TokenAccess(self.clone(), Mode::Read)
    }

    /// After all earlier users, and before all later ones.
    pub fn write(&self) -> TokenAccess {
        TokenAccess(self.clone(), Mode::Write)
    }

    /// Like [`write`](Self::write), but it runs also if an earlier writer has failed.
    pub fn overwrite(&self) -> TokenAccess {
        TokenAccess(self.clone(), Mode::Overwrite)
    }
}

impl Default for Token {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("name", &self.0.name()).finish()
    }
}

impl Sealed for TokenAccess {}

impl Access for TokenAccess {
    type Guards = ();
    type Spans = ();

    fn declare(&self, uses: &mut Uses) {
        uses.push(&self.0.0, self.1);
    }

    fn forget_data(&mut self) {}

    unsafe fn guards(&self, grant: &mut Grant<'_>) {
        grant.next();
    }

    fn spans(&self, addresses: &mut Addresses<'_>) {
        addresses.next();
    }
}
