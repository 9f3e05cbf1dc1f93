//! Placements.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cutask::Result;
use cutask::partition::{DEFAULT_GRANULARITY, Leaf, Partition, Rule};
use fastrand::Rng;

use super::model::Model;

#[test]
fn the_vote_is_that_of_every_byte() -> Result<()> {
    for mut random in (0..4000).map(Rng::with_seed) {
        let model = Model::draw(&mut random);
        let (size, most) = (random.usize(1..7), [3, 30, 300][random.usize(..3)]);
        let granularity = size + random.usize(..most);
        let placement = model.partition.evaluate(&model.shape, &model.grid, size, granularity)?;
        let case = (size, granularity, &model);

        let positions = 0..model.grid.iter().product();
        let bytes: Vec<_> = model.owners().into_iter().flat_map(|owner| vec![owner; size]).collect();
        let (mut winners, mut agreeing) = (Vec::new(), 0);
        for block in bytes.chunks(granularity) {
            let mut votes = vec![0; positions.len()];
            block.iter().for_each(|&owner| votes[owner] += 1);
            let most = *votes.iter().max().unwrap();
            winners.push(votes.iter().position(|&votes| votes == most).unwrap());
            agreeing += most;
        }
        assert_eq!(placement.block_owners().collect::<Vec<_>>(), winners, "{case:?}");
        assert_eq!((placement.blocks(), placement.granularity()), (winners.len(), granularity));

        let (numerator, denominator) = placement.accuracy_fraction();
        assert_eq!(numerator * bytes.len(), agreeing * denominator, "{case:?}");
        assert!((2..=denominator).all(|k| numerator % k != 0 || denominator % k != 0), "{case:?}");
        assert!(!placement.is_estimate());

        let won = |position| winners.iter().filter(|&&winner| winner == position).count() * granularity;
        let charged: Vec<_> = positions.clone().map(|position| won(model.original(position))).collect();
        assert_eq!(placement.bytes_per_position(), charged, "{case:?}");

        let (mut runs, mut end) = (Vec::new(), 0);
        for run in winners.chunk_by(|a, b| a == b) {
            runs.push((run[0], end..end + run.len() * granularity));
            end += run.len() * granularity;
        }
        assert_eq!(placement.runs().map(|run| (run.position(), run.bytes())).collect::<Vec<_>>(), runs);
        let copies = positions.filter(|&position| model.original(position) == 0).count();
        assert_eq!(placement.run_count(), runs.len() * copies, "{case:?}");
        assert_eq!(placement.is_replicated(), !model.replicated.is_empty());
    }
    Ok(())
}

#[test]
fn positions_at_one_place_add_up_but_keep_their_runs() -> Result<()> {
    let placement = Partition::blocked().evaluate(&[7], &[5], 8, 8)?;
    assert_eq!(
        placement.bytes_per_place(|position| ["b", "b", "a", "b", "c"][position]),
        [("b", 40), ("a", 16), ("c", 0)]
    );
    assert_eq!(placement.run_count(), 4);
    Ok(())
}

#[test]
fn an_empty_array_has_no_blocks() -> Result<()> {
    for partition in [Partition::blocked(), Partition::custom(|_, _, _| Ok([0]))] {
        let placement = partition.evaluate(&[3, 0], &[2], 4, DEFAULT_GRANULARITY)?;
        assert_eq!((placement.blocks(), placement.run_count(), placement.accuracy()), (0, 0, 1.0));
        assert_eq!(placement.bytes_per_position(), [0, 0]);
    }
    Ok(())
}

#[test]
fn exabytes_are_counted_exactly() -> Result<()> {
    let shape = [1 << 15; 4];
    let placement = Partition::cyclic().evaluate(&shape, &[2, 2, 2], 4, 1 << 52)?;
    assert_eq!((placement.blocks(), placement.accuracy_fraction()), (1024, (1, 8)));
    assert!(!placement.is_estimate());

    // Two grid axes on one axis of the shape, which no rules can express.
    let place = [(Leaf::new(2, 1 << 59), 0), (Leaf::new(4, 1), 1)];
    let partition =
        Partition::from_leaves(&[1 << 60], &[1 << 60], &[2, 4], &place, &[Leaf::new(1 << 57, 4)], &[])?;
    let placement = partition.evaluate(&[1 << 60], &[2, 4], 1, 1 << 58)?;
    assert!(placement.block_owners().eq([0, 0, 4, 4]) && !placement.is_estimate());
    assert_eq!(placement.accuracy_fraction(), (1, 4));

    let most = isize::MAX as usize;
    for (granularity, bytes) in [(1 << 62, [1 << 62; 2]), (usize::MAX, [usize::MAX, 0])] {
        assert_eq!(Partition::blocked().evaluate(&[most], &[2], 1, granularity)?.bytes_per_position(), bytes);
    }
    Ok(())
}

#[test]
fn a_mapper_is_sampled_with_clamped_probes() -> Result<()> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let halves = Partition::custom(move |at, _, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        // Beyond the shape, this is outside the grid.
        Ok([usize::from(at[0] >= 64) + usize::from(at[0] >= 100)])
    });
    let with = |probes| halves.clone().probes(probes);
    for (partition, probes) in [(with(0), 1), (with(3), 3), (with(usize::MAX), 32), (halves, 10)] {
        let placement = partition.evaluate(&[100], &[2], 4, 128)?;
        assert!(placement.block_owners().eq([0, 0, 1, 1]) && placement.is_estimate());
        assert_eq!((placement.accuracy(), calls.swap(0, Ordering::Relaxed)), (1.0, 4 * probes));
    }
    Ok(())
}

#[test]
fn an_estimate_is_close_and_the_same_each_time() -> Result<()> {
    let (shape, grid) = ([1 << 20], [2]);
    let partition = Partition::custom(|at, _, _| Ok([usize::from(at[0] % 4 > 0)])).probes(500);
    let [first, second] = [(); 2].map(|()| partition.evaluate(&shape, &grid, 1, 1 << 14).unwrap());
    assert!((first.accuracy() - 0.75).abs() < 0.01, "{first:?}");
    assert_eq!(first.bytes_per_position(), [0, 1 << 20]);
    assert_eq!(first.accuracy_fraction(), second.accuracy_fraction());
    Ok(())
}

#[test]
fn what_is_too_costly_to_count_is_sampled() -> Result<()> {
    let fine = Partition::structured(&[1 << 30], &[1 << 16], &[Rule::Cyclic { grid_axis: 0 }], &[])?;
    let placement = fine.evaluate(&[1 << 30], &[1 << 16], 1, 1 << 16)?;
    assert!(placement.is_estimate() && placement.accuracy() < 0.11, "{placement:?}");

    // The leaves run across a trillion padded rows.
    let (shape, half) = ([1 << 40, 2], 3 << 39);
    let local = [Leaf::new(half / 2, 2), Leaf::new(2, 1)];
    let place = [(Leaf::new(2, half), 0)];
    let aligned = Partition::from_leaves(&shape, &[1 << 40, 3], &[2], &place, &local, &[])?;
    assert!(!aligned.evaluate(&shape, &[2], 1, 1 << 39)?.is_estimate());
    let (place, local) = ([(Leaf::new(2, 1), 0)], [Leaf::new(half, 2)]);
    let skewed = Partition::from_leaves(&shape, &[1 << 40, 3], &[2], &place, &local, &[])?;
    let placement = skewed.probes(2000).evaluate(&shape, &[2], 1, 1 << 39)?;
    assert!(placement.is_estimate() && placement.accuracy() < 0.53, "{placement:?}");
    Ok(())
}
