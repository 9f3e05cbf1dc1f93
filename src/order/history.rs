//! The issued work that may still be using one piece of data.

use super::{Mode, Ticket, Tickets};

/// The last write, and the reads and accumulations since.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    written: Option<Ticket>,
    reads: Tickets,
    sums: Option<Box<Tickets>>,
}

impl History {
    pub fn written(&self) -> Option<Ticket> {
        self.written
    }

    /// Adds to `waits` what a use in `mode` has to come after.
    #[inline(always)]
    pub fn hazards(&self, mode: Mode, waits: &mut Tickets) {
        waits.extend(self.written);
        if let Some(sums) = self.sums.as_ref().filter(|_| mode != Mode::Accumulate) {
            waits.extend(sums.iter());
        }
        if mode.writes() {
            waits.extend(self.reads.iter());
        }
    }

    /// Notes a use that waited for its hazards. It has no ticket if it has already ended.
    #[inline(always)]
    pub fn record(&mut self, mode: Mode, ticket: Option<Ticket>) {
        if mode == Mode::Accumulate {
            self.sums.get_or_insert_default().extend(ticket);
        } else if mode.writes() {
            (self.written, self.sums) = (ticket, None);
            self.reads.clear();
        } else {
            self.reads.extend(ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hazards(history: &History, mode: Mode) -> Vec<(usize, u64)> {
        let mut waits = Tickets::default();
        history.hazards(mode, &mut waits);
        waits.iter().map(|ticket| (ticket.lane(), ticket.sequence())).collect()
    }

    #[test]
    fn readers_wait_for_the_writer_and_writers_for_the_last_reader_of_each_lane() {
        let mut history = History::default();
        history.record(Mode::Write, Some(Ticket::new(0, 1)));
        for (lane, sequence) in [(1, 7), (2, 1), (1, 9), (1, 8)] {
            history.record(Mode::Read, Some(Ticket::new(lane, sequence)));
        }
        assert_eq!(hazards(&history, Mode::Read), [(0, 1)]);
        assert_eq!(hazards(&history, Mode::Overwrite), [(0, 1), (1, 9), (2, 1)]);

        history.record(Mode::Overwrite, Some(Ticket::new(2, 2)));
        assert_eq!(hazards(&history, Mode::Write), [(2, 2)]);
        history.record(Mode::Write, None);
        assert_eq!(hazards(&history, Mode::Write), []);
    }

    #[test]
    fn accumulations_wait_for_readers_and_not_for_each_other() {
        let mut history = History::default();
        for (lane, mode) in [Mode::Write, Mode::Accumulate, Mode::Read].into_iter().enumerate() {
            history.record(mode, Some(Ticket::new(lane, 1)));
        }
        assert_eq!(hazards(&history, Mode::Accumulate), [(0, 1), (2, 1)]);
        assert_eq!(hazards(&history, Mode::Read), [(0, 1), (1, 1)]);
    }
}
