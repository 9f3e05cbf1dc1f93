//! Which sites hold the contents of one piece of an array, and whether they can be read.

use std::sync::Arc;

use super::confirmation::Confirmation;
use super::pieces::{Flagged, Flags};
use crate::error::Error;

/// Where a copy lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Site {
    Host,
    /// A device, by its index in the runtime.
    Device(usize),
}

impl Site {
    #[inline]
    pub fn device(self) -> Option<usize> {
        if let Self::Device(device) = self { Some(device) } else { None }
    }

    #[inline(always)]
    fn flag(self) -> u128 {
        self.device().map_or(HOST, |device| u128::from(1u64.wrapping_shl(device as u32)))
    }
}

/// Where missing contents come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Zeros,
    Copy(Site),
}

// Each device that holds the contents has one of the 64 flags below these.
const HOST: u128 = 1 << 64;
/// They are all zeros, which any site can make by itself.
const ZEROS: u128 = 1 << 65;
/// There are none.
const EMPTY: u128 = 1 << 66;
const SOURCES: u128 = (EMPTY << 1) - 1;
/// No task that writes them has been submitted either.
const UNPROMISED: u128 = 1 << 67;
const MARKED: u128 = 1 << 68;
const SOFT: u128 = 1 << 69;
const UNCONFIRMED: u128 = 1 << 70;

#[derive(Clone)]
pub(crate) struct Contents {
    flags: u128,
    /// The first cause, while the contents are those of a failed task.
    mark: Option<Error>,
    /// It stays until a task finds that it has been given.
    confirmation: Option<Arc<Confirmation>>,
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.flags == other.flags
            && self.mark.iter().zip(&other.mark).all(|(ours, theirs)| ours.is(theirs))
            && self.confirmation.as_ref().map(Arc::as_ptr) == other.confirmation.as_ref().map(Arc::as_ptr)
    }
}

impl Flagged for Contents {
    const UNIQUE: u128 = MARKED | UNCONFIRMED;

    #[inline(always)]
    fn flags(&self) -> u128 {
        self.flags
    }
}

/// Tests that pick pieces by their [`Contents`].
impl Flags {
    #[inline(always)]
    pub fn is_marked(self) -> bool {
        self.any & MARKED != 0
    }

    pub fn is_unconfirmed(self) -> bool {
        self.any & UNCONFIRMED != 0
    }

    /// A reader has to take a closer look.
    #[inline(always)]
    pub fn is_marked_or_unconfirmed(self) -> bool {
        self.any & (MARKED | UNCONFIRMED) != 0
    }

    #[inline(always)]
    pub fn is_unpromised(self) -> bool {
        self.any & UNPROMISED != 0
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.any & EMPTY != 0
    }

    pub fn is_zeros(self) -> bool {
        self.any & ZEROS != 0
    }

    pub fn is_not_zeros(self) -> bool {
        self.all & ZEROS == 0
    }

    pub fn is_at(self, site: Site) -> bool {
        self.any & site.flag() != 0
    }

    #[inline(always)]
    pub fn is_not_at(self, site: Site) -> bool {
        self.all & site.flag() == 0
    }

    /// It has contents that the site lacks.
    pub fn is_stale(self, site: Site) -> bool {
        self.all & (site.flag() | EMPTY) == 0
    }

    /// Dropping the site's copy would lose contents that can still be read.
    pub fn is_dirty(self, site: Site) -> bool {
        let failed = self.all & MARKED != 0 && self.any & SOFT == 0;
        self.is_at(site) && self.all & SOURCES & !site.flag() == 0 && !failed
    }

    /// Writing at the site would change it.
    #[inline(always)]
    pub fn differs_from_written(self, site: Site) -> bool {
        self.any != site.flag() || self.all != site.flag()
    }
}

impl Contents {
    /// Without a source, they cannot be read until a writer is [promised](Self::promise).
    pub fn new(source: Option<Source>) -> Self {
        let flags = match source {
            None => EMPTY | UNPROMISED,
            Some(Source::Zeros) => ZEROS,
            Some(Source::Copy(site)) => site.flag(),
        };
        Self { flags, mark: None, confirmation: None }
    }

    /// A device's copy is preferred, because the host's may need staging.
    pub fn source(&self) -> Option<Source> {
        match self.flags {
            flags if flags & ZEROS != 0 => Some(Source::Zeros),
            flags if flags as u64 != 0 => Some(Source::Copy(Site::Device(flags.trailing_zeros() as usize))),
            flags => (flags & HOST != 0).then_some(Source::Copy(Site::Host)),
        }
    }

    /// Whether the contents would be lost with the site's copy.
    pub fn is_only_at(&self, site: Site) -> bool {
        self.flags & SOURCES == site.flag()
    }

    pub fn promise(&mut self) {
        self.flags &= !UNPROMISED;
    }

    /// `site` holds the contents too.
    pub fn filled(&mut self, site: Site) {
        self.flags = self.flags & !EMPTY | site.flag();
    }

    pub fn forget(&mut self, site: Site) {
        if self.is_only_at(site) { self.written(None) } else { self.flags &= !site.flag() }
    }

    /// Only `site` holds the contents now. With no site, there are none.
    pub fn written(&mut self, site: Option<Site>) {
        self.flags = self.flags & !SOURCES | site.map_or(EMPTY, Site::flag);
    }

    /// The cause of the failure, and whether the mark is soft: the contents are whole, and only the tasks that
    /// were submitted before the user saw the failure are stopped.
    pub fn mark(&self) -> Option<(&Error, bool)> {
        self.mark.as_ref().map(|cause| (cause, self.flags & SOFT != 0))
    }

    /// Returns the mark that was there. A soft mark on a hard one is hard.
    pub fn fail(&mut self, cause: &Error, soft: bool) -> Option<Error> {
        let soft = soft && self.mark().is_none_or(|(_, soft)| soft);
        self.flags = self.flags & !SOFT | MARKED | if soft { SOFT } else { 0 };
        self.mark.replace(cause.clone())
    }

    /// New contents need no earlier confirmation either.
    pub fn clear_mark(&mut self) -> Option<Error> {
        self.flags &= !(MARKED | SOFT | UNCONFIRMED);
        self.confirmation = None;
        self.mark.take()
    }

    /// The confirmation that has yet to be given.
    pub fn awaited(&self) -> Option<&Arc<Confirmation>> {
        self.confirmation.as_ref().filter(|it| it.outcome().is_none())
    }

    /// Also one that has been given since the last [`settle`](Self::settle).
    pub fn confirmation(&self) -> Option<&Arc<Confirmation>> {
        self.confirmation.as_ref()
    }

    pub fn await_confirmation(&mut self, confirmation: &Arc<Confirmation>) {
        self.flags |= UNCONFIRMED;
        self.confirmation = Some(Arc::clone(confirmation));
    }

    /// Forgets a confirmation that has been given, and is marked if that was a failure.
    pub fn settle(&mut self) {
        let Some(given) = self.confirmation.take_if(|it| it.outcome().is_some()) else { return };
        self.flags &= !UNCONFIRMED;
        if let Some(Err(cause)) = given.outcome() {
            // An earlier cause stays, so that no error is dropped under the caller's lock.
            self.fail(&self.mark.clone().unwrap_or_else(|| cause.clone()), false);
        }
    }
}
