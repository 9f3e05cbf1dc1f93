//! Bad input.

use cutask::partition::{Leaf, Partition, Rule};
use cutask::{ErrorKind, Result};

use crate::support::assert_fails;

const BLOCKED: Rule = Rule::Blocked { grid_axis: 0 };

#[track_caller]
fn refused<T>(result: Result<T>, why: &str) {
    assert_fails(result, ErrorKind::InvalidInput, &[why]);
}

#[track_caller]
fn refused_everywhere(partition: &Partition, shape: &[usize], grid: &[usize], why: &str) {
    refused(partition.owner(shape, grid, &vec![0; shape.len()]), why);
    refused(partition.part(shape, grid, 0), why);
    refused(partition.evaluate(shape, grid, 1, 1), why);
}

#[test]
fn shapes_and_grids_are_checked() -> Result<()> {
    let cases: [(&[usize], &[usize], &str); 8] = [
        (&[], &[2], "the shape has 0 axes"),
        (&[2; 5], &[2], "the shape has 5 axes"),
        (&[2], &[], "the grid has 0 axes"),
        (&[2], &[1; 5], "the grid has 5 axes"),
        (&[2], &[2, 0], "the grid [2, 0] is empty"),
        (&[1 << 32, 1 << 31], &[2], "overflows"),
        (&[0, usize::MAX, 2], &[2], "overflows"),
        (&[2], &[usize::MAX; 2], "overflows"),
    ];
    for (shape, grid, why) in cases {
        refused_everywhere(&Partition::cyclic(), shape, grid, why);
        refused(Partition::structured(shape, grid, &[BLOCKED], &[]), why);
    }
    refused_everywhere(&Partition::tiled(0), &[4], &[2], "a tile cannot be empty");
    refused_everywhere(&Partition::blocked_on(2), &[4, 4], &[2], "no axis 2");

    let structured = Partition::structured(&[4], &[2], &[BLOCKED], &[])?;
    refused_everywhere(&structured, &[5], &[2], "made for the shape [4] on the grid [2]");
    refused_everywhere(&structured, &[4], &[2, 1], "make another for [4] on [2, 1]");
    refused(structured.owner(&[4], &[2], &[4]), "[4] is outside the shape");
    refused(structured.owner(&[4], &[2], &[0, 0]), "[0, 0] is outside the shape");
    refused(structured.part(&[4], &[2], 2), "no position 2");
    refused(structured.structure().unwrap().offset(2), "no position 2");
    refused(structured.part(&[4], &[2], 0)?.within(&[0..1, 0..1]), "one range for each axis");
    Ok(())
}

#[test]
fn rules_are_checked() {
    let make = Partition::structured;
    let tiles = |block| Rule::BlockCyclic { grid_axis: 0, block };
    refused(make(&[4, 4], &[2], &[BLOCKED], &[]), "give 2 and not 1");
    refused(make(&[0], &[2], &[BLOCKED], &[]), "the shape [0] is empty");
    refused(make(&[4], &[2], &[tiles(0)], &[]), "empty block");
    refused(make(&[4], &[2], &[tiles(usize::MAX)], &[]), "the padded shape");
    refused(make(&[1, 1 << 40], &[1 << 40], &[BLOCKED, Rule::Whole], &[]), "the padded shape");
    refused(make(&[4], &[2], &[Rule::Cyclic { grid_axis: 1 }], &[]), "has no axis 1");
    refused(make(&[4], &[2], &[BLOCKED], &[7]), "has no axis 7");
    refused(make(&[4, 4], &[2], &[BLOCKED; 2], &[]), "bound twice");
    refused(make(&[4], &[2], &[BLOCKED], &[0]), "both bound and replicated");
    refused(make(&[4], &[2, 2], &[BLOCKED], &[1, 1]), "replicated twice");
    refused(make(&[4], &[2, 3], &[BLOCKED], &[]), "axis 1 of the grid [2, 3] is unbound");
}

#[test]
fn leaves_are_checked() -> Result<()> {
    let make = |shape: &[usize], place: &[(usize, usize)], local: &[(usize, usize)]| {
        let leaf = |&(extent, stride): &(usize, usize)| Leaf::new(extent, stride);
        let place: Vec<_> = place.iter().map(|it| (leaf(it), 0)).collect();
        Partition::from_leaves(shape, &[8], &[2], &place, &local.iter().map(leaf).collect::<Vec<_>>(), &[])
    };
    make(&[7], &[(2, 4)], &[(4, 1)])?;
    refused(make(&[9], &[(2, 4)], &[(4, 1)]), "does not hold the shape [9]");
    refused(make(&[2, 4], &[(2, 4)], &[(4, 1)]), "does not hold the shape [2, 4]");
    refused(make(&[0], &[(2, 4)], &[(4, 1)]), "is empty");
    refused(make(&[8], &[(4, 2)], &[(2, 1)]), "give it the extent 2");
    refused(make(&[8], &[], &[(8, 1)]), "unbound");
    refused(make(&[8], &[(2, 4), (2, 2)], &[(2, 1)]), "bound twice");
    refused(make(&[8], &[(2, 4)], &[(4, 1), (0, 8)]), "an extent of at least 1");
    refused(make(&[8], &[(2, 2)], &[(4, 1)]), "needs the stride 4");
    refused(make(&[8], &[(2, 0)], &[(4, 1)]), "needs the stride 1");
    refused(make(&[8], &[(2, 2)], &[(2, 1)]), "multiply to 4");
    refused(make(&[8], &[(2, 1)], &[(usize::MAX, 2), (usize::MAX, usize::MAX)]), "needs the stride");
    refused(make(&[8], &[(2, 4)], &[(1, 1); 17]), "at most 16");
    Ok(())
}

#[test]
fn sizes_are_checked() -> Result<()> {
    let blocked = Partition::blocked();
    refused(blocked.evaluate(&[4], &[2], 0, 8), "the element size is 0");
    refused(blocked.evaluate(&[4], &[2], 9, 8), "the element size is 9");
    refused(blocked.evaluate(&[4], &[2], 1, 0), "the granularity is 0");
    refused(blocked.evaluate(&[1 << 61], &[2], 4, 1 << 60), "4-byte elements overflows");
    refused(blocked.evaluate(&[1 << 40], &[2], 1, 4096), "a granularity of at least 65536");
    refused(blocked.evaluate(&[4], &[1 << 40], 1, 8), "at most 65536 positions");

    let copied = Partition::structured(&[1 << 62], &[4], &[Rule::Whole], &[0])?;
    refused(copied.evaluate(&[1 << 62], &[4], 1, 1 << 60), "4 copies");

    let custom = Partition::custom(|_, _, _| Ok([0]));
    refused(custom.part(&[1 << 40], &[1], 0), "looking at 1099511627776 elements");
    assert_fails(custom.part(&[4], &[1], 0)?.index_map(), ErrorKind::Unsupported, &["Part::iter"]);
    refused(custom.probes(usize::MAX).evaluate(&[1 << 40], &[1], 1, 1 << 30), "use at most 262144");

    let transposed = [Leaf::new(1 << 20, 1), Leaf::new(1 << 20, 1 << 20)];
    let padding = Partition::from_leaves(&[1], &[1 << 40], &[1], &[], &transposed, &[])?;
    refused(padding.part(&[1], &[1], 0), "looking at 1099511627776 elements");
    Ok(())
}

#[test]
fn a_mapper_that_misbehaves_is_an_error() {
    let check = |partition: Partition, why| refused_everywhere(&partition, &[4], &[2, 3], why);
    // As a position, the first answer would be inside the grid.
    check(Partition::custom(|_, _, _| Ok([0, 3])), "answered [0, 3], outside the grid [2, 3]");
    check(Partition::custom(|_, _, _| Ok([0])), "answered [0], outside the grid");
    check(Partition::custom::<[usize; 2]>(|_, _, _| Err("no idea".into())), "the element [0]: no idea");
    check(Partition::custom::<[usize; 2]>(|_, _, _| panic!("lost")), "it panicked: lost");

    let failing = Partition::custom(|at, _, _| Ok([usize::from(u8::try_from(at[0])?)]));
    let error = assert_fails(failing.part(&[300], &[256], 0), ErrorKind::InvalidInput, &["[256]"]);
    assert!(error.downcast_ref::<std::num::TryFromIntError>().is_some());
}
