//! Names for completions.

use std::num::NonZeroU64;

use smallvec::SmallVec;

const SEQUENCE_BITS: u32 = 47;

/// The completion of the `sequence`th piece of work on a lane, counted from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(NonZeroU64);

impl Ticket {
    #[inline]
    pub fn new(lane: usize, sequence: u64) -> Self {
        Self(NonZeroU64::new((lane as u64) << SEQUENCE_BITS | sequence).unwrap_or(NonZeroU64::MIN))
    }

    /// The lane's number within the runtime.
    #[inline]
    pub fn lane(self) -> usize {
        (self.0.get() >> SEQUENCE_BITS) as usize
    }

    #[inline]
    pub fn sequence(self) -> u64 {
        self.0.get() & ((1 << SEQUENCE_BITS) - 1)
    }
}

/// Completions to wait for. A lane runs in order, so only its latest ticket is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tickets(SmallVec<[Ticket; 8]>);

impl Tickets {
    #[inline(always)]
    pub fn insert(&mut self, ticket: Ticket) {
        match self.0.iter_mut().find(|held| held.lane() == ticket.lane()) {
            Some(held) => *held = ticket.max(*held),
            None => self.0.push(ticket),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Ticket> + Clone {
        self.0.iter().copied()
    }

    pub fn last(&self) -> Option<Ticket> {
        self.0.last().copied()
    }

    pub fn only(&self) -> Option<Ticket> {
        self.last().filter(|_| self.0.len() == 1)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(Ticket) -> bool) {
        self.0.retain(|ticket| stays(*ticket));
    }

    pub fn pop(&mut self) {
        self.0.pop();
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Extend<Ticket> for Tickets {
    #[inline(always)]
    fn extend<I: IntoIterator<Item = Ticket>>(&mut self, tickets: I) {
        for ticket in tickets {
            self.insert(ticket);
        }
    }
}

impl FromIterator<Ticket> for Tickets {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Ticket>>(tickets: I) -> Self {
        let mut all = Self::default();
        all.extend(tickets);
        all
    }
}
