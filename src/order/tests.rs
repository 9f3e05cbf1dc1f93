//! Each structure against a plain model, on random regions of a small array.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::error::Error;

const PITCH: usize = 10;
const SIZE: usize = 12 * PITCH;

type Set = BTreeSet<usize>;

fn seeds() -> impl Iterator<Item = Rng> {
    (0..60).map(Rng::with_seed)
}

/// A tile, a run of bytes or the whole.
fn region(rng: &mut Rng) -> Region {
    let (row, column, start) = (rng.usize(..SIZE / PITCH), rng.usize(..PITCH), rng.usize(..SIZE));
    match rng.u8(..10) {
        0 => Region::flat(0..SIZE),
        1..4 => Region::flat(start..rng.usize(start + 1..=SIZE.min(start + 30))),
        _ => Region::new(
            row * PITCH + column,
            rng.usize(1..=PITCH - column),
            rng.usize(1..=SIZE / PITCH - row),
            PITCH,
        ),
    }
}

fn bytes(region: &Region) -> Set {
    (0..region.rows)
        .flat_map(|row| (0..region.width).map(move |at| region.start + row * region.pitch + at))
        .collect()
}

/// A region with a mode, where `Write` is the rarest.
fn usage(rng: &mut Rng) -> (Region, Mode) {
    (region(rng), [Mode::Read, Mode::Read, Mode::Accumulate, Mode::Accumulate, Mode::Write][rng.usize(..5)])
}

fn conflict(a: &(Region, Mode), b: &(Region, Mode)) -> bool {
    (a.1 != b.1 || a.1 == Mode::Write) && !bytes(&a.0).is_disjoint(&bytes(&b.0))
}

#[test]
fn regions_overlap_split_and_unite_as_their_bytes_do() {
    let rng = &mut Rng::with_seed(0);
    for _ in 0..5000 {
        let (a, b) = (region(rng), region(rng));
        let (ours, theirs) = (bytes(&a), bytes(&b));
        assert_eq!(a.overlaps(&b), !ours.is_disjoint(&theirs), "{a:?} {b:?}");
        assert!(a.union(&b, PITCH).is_none_or(|both| bytes(&both) == &ours | &theirs), "{a:?} {b:?}");
        if a.overlaps(&b) {
            let (inside, outside) = a.split(&b);
            assert_eq!(inside.iter().chain(&outside).map(Region::bytes).sum::<usize>(), ours.len());
            assert_eq!(Set::from_iter(inside.iter().flat_map(bytes)), &ours & &theirs);
            assert_eq!(Set::from_iter(outside.iter().flat_map(bytes)), &ours - &theirs);
        }
    }
}

impl Flagged for u8 {
    const UNIQUE: u128 = 0;

    fn flags(&self) -> u128 {
        1 << self
    }
}

#[test]
fn pieces_keep_each_bytes_value_and_join_when_all_are_alike() {
    for rng in &mut Vec::from_iter(seeds()) {
        let (mut pieces, mut model) = (Pieces::new(SIZE, 0u8), [0; SIZE]);
        for _ in 0..40 {
            let (changed, asked, value) = (region(rng), region(rng), rng.u8(..3));
            pieces.update(&changed, |_| true, |it| *it = value);
            bytes(&changed).into_iter().for_each(|at| model[at] = value);
            let found = pieces.within(&asked, |it| it.any & 2 != 0).flat_map(|(part, _)| bytes(&part));
            assert!(
                Set::from_iter(found).into_iter().eq(bytes(&asked).into_iter().filter(|&at| model[at] == 1))
            );
            assert_eq!(pieces.all().map(|(part, _)| part.bytes()).sum::<usize>(), SIZE);
        }
        let mut all = Vec::from_iter(0..SIZE);
        rng.shuffle(&mut all);
        all.into_iter().for_each(|at| pieces.update(&Region::flat(at..at + 1), |_| true, |it| *it = 2));
        assert_eq!(pieces.all().count(), 1);
    }
}

#[test]
fn a_turn_is_granted_just_when_no_earlier_one_conflicts() {
    for rng in &mut Vec::from_iter(seeds()) {
        let (mut turns, mut live, mut waiting) = (Turns::default(), Vec::new(), Set::new());
        for id in 0..120 {
            let (mut granted, mut waits) = (Vec::new(), false);
            let tell =
                &mut |event| granted.extend(if let Event::Granted(id) = event { Some(id) } else { None });
            if live.is_empty() || rng.usize(..120) > id {
                let used @ (region, mode) = usage(rng);
                let (share, waiter) = (mode.share(0), &mut || (waits = true, id).1);
                let number = turns
                    .join_alone(&region, share)
                    .unwrap_or_else(|| turns.join((&region, share), true, waiter, tell));
                live.push((id, used, Turn { number, share, region }));
            } else {
                let (id, _, turn) = live.remove(rng.usize(..live.len()));
                waiting.remove(&id);
                if !turns.leave_alone() {
                    turns.leave(&turn, tell);
                }
            }
            waiting.extend(waits.then_some(id));
            assert!(granted.iter().all(|id| waiting.remove(id)));
            let blocked = |&at: &usize| live[..at].iter().any(|earlier| conflict(&earlier.1, &live[at].1));
            assert_eq!(waiting, (0..live.len()).filter(blocked).map(|at| live[at].0).collect());
        }
    }
}

/// Turns whose waiters are names, with what has happened to them.
#[derive(Default)]
struct Named(Turns<&'static str>, Vec<String>);

impl Named {
    fn act<T>(&mut self, act: impl FnOnce(&mut Turns<&'static str>, &mut dyn FnMut(Event<&str>)) -> T) -> T {
        act(&mut self.0, &mut |event| {
            self.1.push(match event {
                Event::Granted(name) => format!("{name} granted"),
                Event::Doomed(name, _) => format!("{name} doomed"),
                Event::Marked(region, _) => format!("{:?} marked", region.extent()),
                Event::Merged(_) => "merged".into(),
            })
        })
    }

    fn join(&mut self, name: &'static str, bytes: std::ops::Range<usize>, mode: Mode) -> Turn {
        let (region, share) = (Region::flat(bytes), mode.share(0));
        let number = self
            .act(|turns, tell| turns.join((&region, share), mode.reads(), &mut || name, &mut |it| tell(it)));
        Turn { number, share, region }
    }

    fn leave(&mut self, turn: Turn, marks: bool) -> Vec<String> {
        self.act(|turns, tell| match marks {
            true => turns.leave_mark(&turn, &Error::invalid("given up"), &mut |it| tell(it)),
            false => turns.leave(&turn, &mut |it| tell(it)),
        });
        std::mem::take(&mut self.1)
    }
}

#[test]
fn a_mark_keeps_its_place_in_the_order() {
    let mut turns = Named::default();
    let first = turns.join("first", 0..8, Mode::Write);
    let earlier = turns.join("earlier", 0..8, Mode::Read);
    let [left, right] = [0..2, 2..4].map(|bytes| turns.join("writer", bytes, Mode::Write));
    let reader = turns.join("reader", 1..2, Mode::Read);
    turns.join("beside", 4..8, Mode::Read);
    turns.join("overwriter", 3..4, Mode::Overwrite);
    turns.join("later", 3..4, Mode::Read);

    assert_eq!(turns.leave(left, true), ["reader doomed"]);
    assert_eq!(turns.leave(reader, false), [""; 0]);
    assert_eq!(turns.leave(right, true), ["merged"]);
    assert_eq!(turns.leave(first, false), ["earlier granted", "beside granted"]);
    assert_eq!(turns.leave(earlier, false), ["0..4 marked", "overwriter granted"]);
}

/// Asserts that the last of `uses` follows each earlier one that conflicts and is not `over`, directly or not.
fn assert_follows(uses: &[(Region, Mode)], ancestors: &Set, over: usize) {
    let (last, earlier) = uses.split_last().unwrap();
    assert!(
        (over..earlier.len()).all(|at| !conflict(&earlier[at], last) || ancestors.contains(&at)),
        "{uses:?}"
    );
}

#[test]
fn a_history_gives_all_that_conflicts_and_nothing_else() {
    for rng in &mut Vec::from_iter(seeds()) {
        let (mut history, mut uses, mut ancestors, mut over) =
            (History::new(SIZE), Vec::new(), Vec::<Set>::new(), 0);
        for id in 0..80 {
            let (used @ (region, mode), mut needs) = (usage(rng), Needs::default());
            over = over.max(rng.usize(..=id) / 2);
            history.hazards(&region, mode, None, &|ticket| ticket.lane() < over, &mut needs);
            history.edit(&region, |activity| activity.record(mode, Some(Ticket::new(id, 1))));
            let waits = Set::from_iter(needs.waits.iter().map(Ticket::lane));
            assert!(waits.iter().all(|&at| conflict(&uses[at], &used)));
            ancestors.push(waits.iter().fold(waits.clone(), |all, &at| &all | &ancestors[at]));
            uses.push(used);
            assert_follows(&uses, &ancestors[id], over);
        }
    }
}

#[test]
fn edges_and_joins_order_all_tasks_that_conflict() {
    for rng in &mut Vec::from_iter(seeds()) {
        // By node: the tasks that it is, or comes after.
        let (mut users, mut uses, mut nodes) = (Users::new(SIZE), Vec::new(), Vec::<Set>::new());
        for id in 0..80 {
            let (used @ (region, mode), mut after) = (usage(rng), Vec::new());
            let add = |nodes: &mut Vec<Set>, after: &[usize], own: Set| {
                nodes.push(after.iter().fold(own, |all, &at| &all | &nodes[at]));
                nodes.len() - 1
            };
            users.follow(
                &region,
                mode.share(0),
                &mut |members| add(&mut nodes, members, Set::new()),
                |node| after.push(node),
            );
            let node = add(&mut nodes, &after, Set::from([id]));
            users.enter(&region, mode.share(0), node);
            uses.push(used);
            assert_follows(&uses, &nodes[node], 0);
        }
    }
}
