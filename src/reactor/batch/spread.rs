//! Launching a batch that has no graph: one by one, on its lane and on streams beside it.

use super::members::{Batch, MOST, Set, positions};
use crate::backend::{Driver, Event, Stream};
use crate::error::Result;
use crate::order::Ticket;

/// The most streams that one batch uses.
const WIDTH: usize = 8;

/// The streams that the batches of one priority spread to. They start after the batch's lane, which waits for them.
#[derive(Default)]
pub(super) struct Sides {
    pub streams: Vec<Stream>,
    /// One for each member and one for the start, which are made on first use.
    pub events: Vec<Event>,
    /// The last batch that used them.
    pub last: Option<Ticket>,
}

struct Plan {
    /// By member. The lane's own is the first.
    streams: [u8; MOST],
    waits: [Set; MOST],
    /// The members that begin a stream beside the lane, and wait for no other member.
    forks: Set,
    /// Those that the lane waits for at the end.
    joins: Set,
}

impl Plan {
    /// A member goes behind something that it comes after anyway, else on a new stream, else on the oldest.
    fn of(batch: &Batch, width: usize) -> Self {
        let mut plan = Self { streams: [0; MOST], waits: [0; MOST], forks: 0, joins: 0 };
        // Each stream's last member, and all that is over when a stream or a member is.
        let (mut lasts, mut by_stream, mut by_member) =
            ([0 as Set; WIDTH], [0 as Set; WIDTH], [0 as Set; MOST]);
        for (at, member) in batch.members.iter().enumerate() {
            let behind = |set: Set| (0..width).find(|&stream| lasts[stream] & set != 0);
            let stream = (behind(member.after).or_else(|| behind(member.ancestors)))
                .or_else(|| (0..width).min_by_key(|&stream| lasts[stream]))
                .unwrap_or(0);
            (plan.streams[at], plan.waits[at]) = (stream as u8, member.after & !by_stream[stream]);
            plan.forks |= Set::from(stream > 0 && lasts[stream] == 0 && member.after == 0) << at;
            by_member[at] =
                positions(member.after).fold(by_stream[stream] | 1 << at, |set, it| set | by_member[it]);
            (lasts[stream], by_stream[stream]) = (1 << at, by_member[at]);
        }
        let lasts = lasts[1..].iter().fold(0, |all, last| all | last);
        plan.joins =
            lasts & !positions(lasts).fold(by_stream[0], |over, at| over | by_member[at] & !(1 << at));
        plan
    }
}

impl Sides {
    /// Launches the members, so that all are over when `lane` is.
    ///
    /// # Safety
    /// As for [`Driver::launch`], for each member, given that they come after what is on `lane`.
    pub unsafe fn launch(&mut self, driver: &dyn Driver, lane: Stream, batch: &Batch) -> Result<()> {
        let plan = Plan::of(batch, WIDTH.min(1 + self.streams.len()));
        let awaited = plan.waits.iter().fold(plan.joins, |all, waits| all | waits);
        while awaited != 0 && self.events.len() <= MOST {
            self.events.push(driver.create_event()?);
        }
        // SAFETY: by the caller's promise, and the handles live as long as the timeline.
        unsafe {
            let wait = |stream, set| positions(set).try_for_each(|at| driver.wait(stream, self.events[at]));
            if plan.forks != 0 {
                driver.record(self.events[MOST], lane)?;
            }
            for (at, member) in batch.members.iter().enumerate() {
                let stream =
                    usize::from(plan.streams[at]).checked_sub(1).map_or(lane, |side| self.streams[side]);
                if plan.forks & 1 << at != 0 {
                    driver.wait(stream, self.events[MOST])?;
                }
                wait(stream, plan.waits[at])?;
                driver.launch(stream, &batch.launch(member))?;
                if awaited & 1 << at != 0 {
                    driver.record(self.events[at], stream)?;
                }
            }
            wait(lane, plan.joins)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::members::tests::{batch_of, random_members};
    use super::*;
    use crate::order::Share;

    #[test]
    fn a_plan_keeps_every_edge_and_ends_on_the_lane() {
        for seed in 0..500 {
            let batch = batch_of(&random_members(&mut fastrand::Rng::with_seed(seed)));
            let plan = Plan::of(&batch, 1 + seed as usize % WIDTH);
            // By stream and by member: what is over by then, and whether the lane's earlier work is.
            let (mut streams, mut members) = ([(0, false); WIDTH], Vec::<(Set, bool)>::new());
            streams[0].1 = true;
            let wait = |members: &[(Set, bool)], from: (Set, bool), set| {
                positions(set)
                    .fold(from, |(over, started), it| (over | members[it].0, started | members[it].1))
            };
            for (at, member) in batch.members.iter().enumerate() {
                let stream = &mut streams[usize::from(plan.streams[at])];
                let (over, started) = wait(&members, *stream, plan.waits[at]);
                assert!(
                    over & member.ancestors == member.ancestors && (started || plan.forks & 1 << at != 0),
                    "seed {seed}"
                );
                *stream = (over | 1 << at, true);
                members.push(*stream);
            }
            assert_eq!(
                wait(&members, streams[0], plan.joins).0.count_ones() as usize,
                members.len(),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn independent_chains_get_a_stream_each_and_no_waits() {
        let plan = Plan::of(
            &batch_of(&Vec::from_iter((0..32).map(|at| vec![(at % 8, 0..1, Share::Nobody)]))),
            WIDTH,
        );
        assert_eq!((plan.streams, plan.waits), (std::array::from_fn(|at| at as u8 % 8), [0; MOST]));
    }
}
