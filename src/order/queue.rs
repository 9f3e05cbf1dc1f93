//! Turns on one piece of data, given in submission order.

use std::collections::VecDeque;

/// With whom a turn is shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    Nobody,
    Readers,
    /// The tasks that accumulate into the copy on this device.
    Sums(u16),
}

/// A first-come, first-served reader-writer lock whose waiters are values, not threads.
#[derive(Clone, Debug)]
pub(crate) struct Queue<W> {
    holders: u32,
    share: Share,
    waiting: VecDeque<(Share, W)>,
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self { holders: 0, share: Share::Nobody, waiting: VecDeque::new() }
    }

    /// Whether a turn is free now.
    #[inline]
    pub fn admits(&self, share: Share) -> bool {
        self.waiting.is_empty() && self.fits(share)
    }

    /// Takes a turn if one is free now.
    #[inline]
    pub fn try_enter(&mut self, share: Share) -> bool {
        self.waiting.is_empty() && self.take(share)
    }

    /// Joins the line, after [`try_enter`](Self::try_enter) said no.
    pub fn wait(&mut self, share: Share, waiter: W) {
        self.waiting.push_back((share, waiter));
    }

    pub fn waiters(&self) -> impl Iterator<Item = &W> {
        self.waiting.iter().map(|(_, waiter)| waiter)
    }

    /// Ends a turn, and hands `granted` each waiter whose turn begins.
    #[inline]
    pub fn leave(&mut self, granted: impl FnMut(W)) {
        self.holders -= 1;
        if !self.waiting.is_empty() {
            self.grant(granted);
        }
    }

    #[inline(never)]
    fn grant(&mut self, mut granted: impl FnMut(W)) {
        while let Some(&(next, _)) = self.waiting.front()
            && self.take(next)
            && let Some((_, waiter)) = self.waiting.pop_front()
        {
            granted(waiter);
        }
    }

    #[inline]
    fn fits(&self, share: Share) -> bool {
        self.holders == 0 || (share == self.share && share != Share::Nobody)
    }

    #[inline]
    fn take(&mut self, share: Share) -> bool {
        let fits = self.fits(share);
        if fits {
            (self.holders, self.share) = (self.holders + 1, share);
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::Share::{Nobody, Readers, Sums};
    use super::*;

    fn leave(queue: &mut Queue<char>) -> String {
        let mut granted = String::new();
        queue.leave(|name| granted.push(name));
        granted
    }

    #[test]
    fn like_uses_share_a_turn_and_others_wait_for_all_of_them() {
        let mut queue = Queue::new();
        assert!(queue.try_enter(Nobody));
        for (share, name) in [Readers, Readers, Nobody, Sums(0), Sums(0), Sums(1)].into_iter().zip('a'..) {
            assert!(!queue.try_enter(share));
            queue.wait(share, name);
        }
        assert_eq!([(); 6].map(|()| leave(&mut queue)), ["ab", "", "c", "de", "", "f"]);
    }

    #[test]
    fn a_reader_does_not_pass_a_waiting_writer() {
        let mut queue = Queue::new();
        assert!(queue.try_enter(Readers));
        assert!(queue.try_enter(Readers));
        queue.wait(Nobody, 'w');
        assert!(!queue.try_enter(Readers));
    }
}
