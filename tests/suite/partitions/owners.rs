//! Owners, parts and leaves.

use std::ops::Range;

use cutask::Result;
use cutask::partition::{IndexMap, Leaf, Part, Partition, Placement, Rule};
use fastrand::Rng;

use super::model::{Model, index, points};

#[track_caller]
fn assert_part(model: &Model, part: &Part, expected: &[&Vec<usize>]) {
    let listed: Vec<_> = part.iter().map(|element| element.to_vec()).collect();
    assert_eq!(listed.iter().collect::<Vec<_>>(), expected, "{model:?}");
    assert_eq!((part.len(), part.is_empty()), (expected.len(), expected.is_empty()), "{model:?}");

    let volume = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).product::<usize>();
    if expected.is_empty() {
        assert_eq!(part.ranges().map(volume), Some(0), "{model:?}");
    } else {
        let on = |axis: usize| expected.iter().map(move |point| point[axis]);
        let bounds = (0..model.shape.len()).map(|axis| on(axis).min().unwrap()..on(axis).max().unwrap() + 1);
        let bounds: Vec<_> = bounds.collect();
        assert_eq!(part.ranges(), (volume(&bounds) == expected.len()).then_some(&bounds[..]), "{model:?}");
    }

    let Ok(map) = part.index_map() else { return assert!(!model.has_rules, "{model:?}") };
    let indices: Vec<_> = expected.iter().map(|point| index(&model.shape, point)).collect();
    assert_eq!(map.indices().collect::<Vec<_>>(), indices, "{model:?}");
    assert!((0..=map.len()).all(|local| map.global(local) == indices.get(local).copied()), "{model:?}");
}

fn check(model: &Model, random: &mut Rng) -> Result<()> {
    let Model { partition, shape, grid, elements, .. } = model;
    for (owner, point) in elements {
        assert_eq!(partition.owner(shape, grid, point)?, *owner, "{point:?} of {model:?}");
    }
    for position in 0..grid.iter().product() {
        let (mut part, original) = (partition.part(shape, grid, position)?, model.original(position));
        let mut expected: Vec<_> = elements.iter().filter(|it| it.0 == original).map(|it| &it.1).collect();
        assert_part(model, &part, &expected);
        for _ in 0..2 {
            let range = |&n: &usize| random.usize(..=n / 2)..random.usize(n / 3..n + 3);
            let ranges: Vec<_> = shape.iter().map(range).collect();
            expected.retain(|point| ranges.iter().zip(*point).all(|(range, i)| range.contains(i)));
            part = part.within(&ranges)?;
            assert_part(model, &part, &expected);
        }
    }
    Ok(())
}

#[test]
fn owners_and_parts_follow_the_definitions() -> Result<()> {
    (0..1500).map(Rng::with_seed).try_for_each(|mut random| check(&Model::draw(&mut random), &mut random))
}

#[test]
fn a_mapper_decides_owners_and_parts() -> Result<()> {
    (0..200)
        .map(Rng::with_seed)
        .try_for_each(|mut random| check(&Model::draw(&mut random).into_custom(), &mut random))
}

#[test]
fn the_leaves_of_rules_make_the_same_partition() -> Result<()> {
    for mut random in (0..300).map(Rng::with_seed) {
        let model = Model::structured(&mut random);
        let of = model.partition.structure().unwrap();
        let (place, local) = (of.place_leaves(), of.local_leaves());
        let partition = Partition::from_leaves(
            of.shape(),
            of.padded_shape(),
            of.grid(),
            place,
            local,
            of.replicated_axes(),
        )?;
        check(&Model { partition, ..model }, &mut random)?;
    }
    Ok(())
}

#[test]
fn each_rule_has_its_leaves() -> Result<()> {
    let rules = [
        Rule::Blocked { grid_axis: 1 },
        Rule::Whole,
        Rule::Cyclic { grid_axis: 0 },
        Rule::BlockCyclic { grid_axis: 3, block: 2 },
    ];
    let partition = Partition::structured(&[7, 5, 3, 9], &[2, 3, 5, 2], &rules, &[2])?;
    let structure = partition.structure().unwrap();
    assert_eq!(structure.padded_shape(), [9, 5, 4, 12]);
    assert_eq!(
        structure.place_leaves(),
        [(Leaf::new(3, 720), 1), (Leaf::new(2, 12), 0), (Leaf::new(2, 2), 3)]
    );
    let local =
        [(3, 240), (5, 48), (2, 24), (3, 4), (2, 1)].map(|(extent, stride)| Leaf::new(extent, stride));
    assert_eq!(structure.local_leaves(), local);
    for (position, at) in points(structure.grid()).iter().enumerate() {
        assert_eq!(structure.offset(position)?, at[0] * 12 + at[1] * 720 + at[3] * 2);
    }
    assert!(partition.is_replicated() && Partition::cyclic().structure().is_none());
    Ok(())
}

#[test]
fn blocked_parts_leave_the_remainder_at_the_end() -> Result<()> {
    for (position, rows) in [0..2, 2..4, 4..5, 5..5].into_iter().enumerate() {
        assert_eq!(Partition::blocked().part(&[5, 3], &[4], position)?.ranges(), Some(&[rows, 0..3][..]));
    }
    Ok(())
}

#[test]
fn the_largest_extents_do_not_overflow() -> Result<()> {
    const MOST: usize = isize::MAX as usize;
    let tiled = [3, MOST / 2, MOST, usize::MAX].map(Partition::tiled);
    for partition in [Partition::blocked(), Partition::cyclic()].iter().chain(&tiled) {
        for grid in [1, 3, MOST / 2 + 1, MOST] {
            let owner = partition.owner(&[MOST], &[grid], &[MOST - 1])?;
            let map = partition.part(&[MOST], &[grid], owner)?.index_map()?;
            assert_eq!(map.global(map.len() - 1), Some(MOST - 1));
            for index in partition.part(&[MOST], &[grid], grid - 1)?.index_map()?.indices().take(5) {
                assert_eq!(partition.owner(&[MOST], &[grid], &[index])?, grid - 1);
            }
        }
    }
    Ok(())
}

#[test]
fn a_map_from_arbitrary_bytes_does_not_panic() {
    for mut random in (0..2000).map(Rng::with_seed) {
        let words: [usize; 20] = std::array::from_fn(|_| [0, 1, 3, usize::MAX][random.usize(..4)]);
        let map: IndexMap = cutask::bytemuck::cast(words);
        assert_eq!(map.global(map.len() / 2).is_none(), map.is_empty());
    }
}

const _: fn() = || {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    shareable::<(Partition, Part, Placement)>();
};
