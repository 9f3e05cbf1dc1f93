//! The launches of a batch, and the order among them.

use std::ops::Range;

use super::mix;
use crate::backend::graph::{Action, OwnedLaunch, Vertex};
use crate::backend::{Code, Geometry, Launch};
use crate::error::Error;
use crate::order::{Region, Share};

/// The most members of a batch.
pub(super) const MOST: usize = 32;

/// Members, each as the bit at its position.
pub(super) type Set = u32;

#[inline(always)]
pub(super) fn positions(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(position)
    })
}

#[inline(always)]
fn key_with(key: u64, code: &Code, after: Set) -> u64 {
    mix(mix(key, code.id() as u64), after.into())
}

/// A launch's use of an array. Tickets cannot tell the order within a batch, as they keep only the last of a lane.
#[derive(Clone, Copy)]
pub(crate) struct Touch<'a> {
    /// What tells the array from the others.
    pub array: u64,
    pub region: &'a Region,
    pub share: Share,
}

/// The members that have used one region: the last writer, and those since.
struct Users {
    region: Region,
    writer: Set,
    readers: Set,
    adders: Set,
}

#[derive(Clone)]
pub(super) struct Member {
    pub code: Code,
    pub geometry: Geometry,
    words: Range<usize>,
    offsets: Range<usize>,
    /// Those that it comes straight after, and all that it comes after.
    pub after: Set,
    pub ancestors: Set,
}

/// Its lists keep their room from one batch to the next.
#[derive(Default)]
pub(crate) struct Batch {
    pub(super) flow: usize,
    /// It goes on from the lane's last batch with no pause.
    pub(super) follows: bool,
    /// The end of the lane's last batch that had no graph.
    pub(super) launched: u64,
    /// Whether that went on the lane alone, and for how many more batches that is not tried.
    pub(super) was_serial: bool,
    pub(super) spreads: u8,
    pub(super) members: Vec<Member>,
    /// A hash of all that a graph cannot be patched for.
    pub(super) key: u64,
    /// Why the last batch could not be sent. Its lane is then closed.
    pub(super) failure: Option<Error>,
    words: Vec<u64>,
    offsets: Vec<u16>,
    /// The array of each of `users`, kept apart to be quick to search.
    arrays: Vec<u64>,
    users: Vec<Users>,
}

impl Batch {
    /// It has room for the usual launches, which then allocate nothing.
    pub fn with_room() -> Self {
        Self {
            members: Vec::with_capacity(MOST),
            words: Vec::with_capacity(16 * MOST),
            offsets: Vec::with_capacity(16 * MOST),
            arrays: Vec::with_capacity(4 * MOST),
            users: Vec::with_capacity(4 * MOST),
            ..Self::default()
        }
    }

    /// Takes over all that a graph of `other` needs.
    pub(super) fn copy_launches(&mut self, other: &Self) {
        self.members.clone_from(&other.members);
        self.words.clone_from(&other.words);
        self.offsets.clone_from(&other.offsets);
        self.key = other.key;
    }

    /// There is room for it.
    #[inline(always)]
    pub(super) fn push<'a>(&mut self, launch: &Launch<'_>, touches: impl Iterator<Item = Touch<'a>>) {
        let own = 1 << self.members.len();
        let conflicts = touches.fold(0, |conflicts, touch| conflicts | self.touch(touch, own)) & !own;
        let implied = positions(conflicts).fold(0, |implied, at| implied | self.members[at].ancestors);
        let (words, offsets, after) = (self.words.len(), self.offsets.len(), conflicts & !implied);
        self.words.extend_from_slice(launch.words);
        self.offsets.extend_from_slice(launch.offsets);
        self.key = key_with(self.key, launch.code, after);
        self.members.push(Member {
            code: launch.code.clone(),
            geometry: launch.geometry,
            words: words..self.words.len(),
            offsets: offsets..self.offsets.len(),
            after,
            ancestors: conflicts | implied,
        });
    }

    /// Whether each member comes after the one before.
    pub(super) fn is_chain(&self) -> bool {
        self.members.last().is_none_or(|last| last.ancestors.count_ones() as usize + 1 == self.members.len())
            && self.members.iter().all(|member| member.after.count_ones() <= 1)
    }

    /// Makes it a chain. It takes no more members.
    pub(super) fn chain(&mut self) {
        self.key = 0;
        for (at, member) in self.members.iter_mut().enumerate() {
            (member.after, member.ancestors) = (1 << at >> 1, (1 << at) - 1);
            self.key = key_with(self.key, &member.code, member.after);
        }
    }

    /// Notes a use by `member`, and returns those that it conflicts with.
    #[inline(always)]
    fn touch(&mut self, Touch { array, region, share }: Touch<'_>, member: Set) -> Set {
        let (mut conflicts, mut same) = (0, None);
        for (at, _) in self.arrays.iter().enumerate().filter(|&(_, &other)| other == array) {
            let users = &self.users[at];
            // A token has no bytes, and its region is equal to itself all the same.
            if users.region == *region {
                same = Some(at);
            } else if !users.region.overlaps(region) {
                continue;
            }
            conflicts |= match share {
                Share::Readers => users.writer | users.adders,
                Share::Sums(_) => users.writer | users.readers,
                Share::Nobody | Share::Mark => users.writer | users.readers | users.adders,
            };
        }
        let at = same.unwrap_or_else(|| {
            self.arrays.push(array);
            self.users.push(Users { region: *region, writer: 0, readers: 0, adders: 0 });
            self.users.len() - 1
        });
        let users = &mut self.users[at];
        match share {
            Share::Readers => users.readers |= member,
            Share::Sums(_) => users.adders |= member,
            Share::Nobody | Share::Mark => (users.writer, users.readers, users.adders) = (member, 0, 0),
        }
        conflicts
    }

    #[inline(always)]
    pub(super) fn launch<'a>(&'a self, member: &'a Member) -> Launch<'a> {
        let (words, offsets) = (&self.words[member.words.clone()], &self.offsets[member.offsets.clone()]);
        Launch { code: &member.code, geometry: member.geometry, words, offsets }
    }

    pub(super) fn vertices(&self) -> Vec<Vertex> {
        let vertex = |member: &Member| {
            let Launch { code, geometry, words, offsets } = self.launch(member);
            let launch =
                OwnedLaunch { code: code.clone(), geometry, words: words.into(), offsets: offsets.into() };
            Vertex { after: positions(member.after).collect(), action: Action::Launch(launch) }
        };
        self.members.iter().map(vertex).collect()
    }

    pub(super) fn clear(&mut self) {
        self.members.clear();
        self.words.clear();
        self.offsets.clear();
        self.arrays.clear();
        self.users.clear();
        self.key = 0;
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Each member is a list of uses: an array, its bytes, and how they are shared.
    pub fn batch_of(members: &[Vec<(u64, Range<usize>, Share)>]) -> Batch {
        let geometry = Geometry::ONE_THREAD;
        let (launch, mut batch) =
            (Launch { code: &Code::Device(1), geometry, words: &[], offsets: &[] }, Batch::default());
        for uses in members {
            let regions = Vec::from_iter(uses.iter().map(|(_, bytes, _)| Region::flat(bytes.clone())));
            batch.push(
                &launch,
                uses.iter().zip(&regions).map(|(&(array, _, share), region)| Touch { array, region, share }),
            );
        }
        batch
    }

    pub fn random_members(rng: &mut fastrand::Rng) -> Vec<Vec<(u64, Range<usize>, Share)>> {
        let (arrays, count) = (rng.u64(1..20), rng.usize(1..=MOST));
        let mut used = |_| {
            let (start, share) =
                (rng.usize(..4), [Share::Readers, Share::Sums(0), Share::Nobody][rng.usize(..3)]);
            (rng.u64(..arrays), start..start + rng.usize(1..4), share)
        };
        (0..count).map(|at| (0..1 + at % 3).map(&mut used).collect()).collect()
    }

    #[test]
    fn members_come_after_exactly_what_they_conflict_with() {
        for seed in 0..500 {
            let members = random_members(&mut fastrand::Rng::with_seed(seed));
            let (batch, mut ancestors) = (batch_of(&members), Vec::<Set>::new());
            let conflict = |a: usize, b: usize| {
                let pairs = members[a].iter().flat_map(|a| members[b].iter().map(move |b| (a, b)));
                pairs.into_iter().any(|(a, b)| {
                    a.0 == b.0 && a.1.start < b.1.end && b.1.start < a.1.end && a.2.conflicts(b.2)
                })
            };
            for (at, member) in batch.members.iter().enumerate() {
                let all =
                    (0..at).filter(|&it| conflict(it, at)).fold(0, |all, it| all | 1 << it | ancestors[it]);
                let implied = positions(all).fold(0, |implied, it| implied | ancestors[it]);
                assert_eq!(
                    (member.ancestors, member.after),
                    (all, all & !implied),
                    "seed {seed}, member {at}"
                );
                ancestors.push(all);
            }
        }
    }

    #[test]
    fn a_batch_that_is_chained_is_like_one_that_was_a_chain() {
        let of = |arrays: u64| {
            batch_of(&Vec::from_iter((0..32).map(|at| vec![(at % arrays, 0..1, Share::Nobody)])))
        };
        let (chain, mut wide) = (of(1), of(2));
        assert!(chain.is_chain() && !wide.is_chain() && wide.key != chain.key);
        wide.chain();
        let edges = |batch: &Batch| Vec::from_iter(batch.members.iter().map(|it| (it.after, it.ancestors)));
        assert_eq!((edges(&wide), wide.key), (edges(&chain), chain.key));
    }

    #[test]
    fn a_token_orders_its_users() {
        let users = [Share::Nobody, Share::Readers, Share::Readers, Share::Nobody]
            .map(|share| vec![(7, 0..0, share)]);
        assert_eq!(Vec::from_iter(batch_of(&users).members.iter().map(|it| it.after)), [0, 0b1, 0b1, 0b110]);
    }
}
