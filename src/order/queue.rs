//! Turns on one piece of data, given in submission order.

use std::collections::VecDeque;

use super::Mode;

/// A first-come, first-served reader-writer lock whose waiters are values, not threads.
#[derive(Debug)]
pub(crate) struct Queue<W> {
    readers: usize,
    writer: bool,
    waiting: VecDeque<(Mode, W)>,
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self { readers: 0, writer: false, waiting: VecDeque::new() }
    }

    /// Takes a turn if one is free now.
    #[inline]
    pub fn try_enter(&mut self, mode: Mode) -> bool {
        self.waiting.is_empty() && self.take(mode)
    }

    /// Joins the line, after [`try_enter`](Self::try_enter) said no.
    pub fn wait(&mut self, mode: Mode, waiter: W) {
        self.waiting.push_back((mode, waiter));
    }

    /// Ends a turn, and hands `granted` each waiter whose turn begins.
    #[inline]
    pub fn leave(&mut self, mode: Mode, granted: impl FnMut(W)) {
        if mode.writes() {
            self.writer = false;
        } else {
            self.readers -= 1;
        }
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
    fn take(&mut self, mode: Mode) -> bool {
        if self.writer || (mode.writes() && self.readers > 0) {
            return false;
        }
        if mode.writes() {
            self.writer = true;
        } else {
            self.readers += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::Mode::{Overwrite, Read, Write};
    use super::*;

    fn leave(queue: &mut Queue<char>, mode: Mode) -> String {
        let mut granted = String::new();
        queue.leave(mode, |name| granted.push(name));
        granted
    }

    #[test]
    fn readers_share_a_turn_and_writers_wait_for_all_of_them() {
        let mut queue = Queue::new();
        assert!(queue.try_enter(Write));
        for (mode, name) in [(Read, 'a'), (Read, 'b'), (Overwrite, 'c'), (Read, 'd')] {
            assert!(!queue.try_enter(mode));
            queue.wait(mode, name);
        }
        assert_eq!(leave(&mut queue, Write), "ab");
        assert_eq!(leave(&mut queue, Read), "");
        assert_eq!(leave(&mut queue, Read), "c");
        assert_eq!(leave(&mut queue, Overwrite), "d");
    }

    #[test]
    fn a_reader_does_not_pass_a_waiting_writer() {
        let mut queue = Queue::new();
        assert!(queue.try_enter(Read));
        assert!(queue.try_enter(Read));
        queue.wait(Write, 'w');
        assert!(!queue.try_enter(Read));
    }
}
