//! What get and set choose, against `ndarray`.

use cutask::{Data, Element, ErrorKind, Flow, Result, Select};
use fastrand::Rng;
use ndarray::{ArrayD, Axis, Slice};

use super::{assert_holds, every_element, noise, permutation, shaped};
use crate::support::{assert_fails, contents, test};

#[derive(Debug)]
enum Pick {
    Range(usize, usize, isize),
    One(usize),
    /// With the kind of list that carries the indices.
    List(Vec<usize>, u8),
}

impl Pick {
    fn random(random: &mut Rng, extent: usize, repeats: bool) -> Self {
        match random.u8(..8) {
            _ if extent == 0 => Self::Range(0, 0, 1),
            0 | 1 => Self::Range(0, extent, 1),
            2..=4 => {
                let (start, step) = (random.usize(..=extent / 2), [1, 1, 1, 2, 3, -1, -2][random.usize(..7)]);
                Self::Range(start, random.usize(extent.div_ceil(2)..=extent), step)
            }
            5 => Self::One(random.usize(..extent)),
            _ if repeats => {
                let list = (0..random.usize(..extent + 4)).map(|_| random.usize(..extent)).collect();
                Self::List(list, random.u8(..8))
            }
            _ => {
                Self::List(permutation(random, extent).split_off(random.usize(..=extent / 2)), random.u8(..8))
            }
        }
    }

    fn select(&self) -> Select {
        match self {
            &Self::Range(start, end, step) => Select::step(start..end, step),
            &Self::One(index) => index.into(),
            Self::List(list, 0) => (&Data::from_iter(list.iter().map(|&index| index as u32))).into(),
            Self::List(list, 1) => (&Data::from_iter(list.iter().map(|&index| index as i32))).into(),
            Self::List(list, 2) => (&Data::from_iter(list.iter().map(|&index| index as u64))).into(),
            Self::List(list, 3) => (&Data::from_iter(list.iter().map(|&index| index as i64))).into(),
            Self::List(list, 4) => (&Data::from(list.clone())).into(),
            Self::List(list, _) => list.into(),
        }
    }
}

/// The offsets of the chosen elements, in their shape.
fn reference(shape: &[usize], picks: &[Pick]) -> ArrayD<usize> {
    let offsets = ArrayD::from_shape_vec(shape, (0..shape.iter().product()).collect()).unwrap();
    picks.iter().enumerate().rfold(offsets, |array, (axis, pick)| match pick {
        &Pick::Range(start, end, step) => {
            array.slice_axis_move(Axis(axis), Slice::from(start..end).step_by(step))
        }
        &Pick::One(index) => array.index_axis_move(Axis(axis), index),
        Pick::List(list, _) => array.select(Axis(axis), list),
    })
}

/// Checks all four operations. A set is checked only if no index repeats.
async fn agree<T: Element>(flow: &Flow, random: &mut Rng, shape: &[usize], picks: &[Pick]) -> Result<()> {
    let (chosen, what) = (reference(shape, picks), (shape, picks));
    let offsets: Vec<_> = chosen.iter().copied().collect();
    let selects: Vec<_> = picks.iter().map(Pick::select).collect();
    let mut elements = noise::<T>(random, shape.iter().product());
    let data = shaped(&elements, shape)?;

    let (got, into) = (flow.get(&data, &selects)?, Data::unwritten(chosen.shape())?);
    flow.get_into(&data, &selects, &into)?;
    let expected: Vec<_> = offsets.iter().map(|&at| elements[at]).collect();
    assert_eq!(got.shape(), chosen.shape(), "{what:?}");
    assert_holds(&got, &expected, what).await?;
    assert_holds(&into, &expected, what).await?;

    let mut seen = vec![false; elements.len()];
    if offsets.iter().all(|&at| !std::mem::replace(&mut seen[at], true)) {
        let values = noise::<T>(random, offsets.len());
        flow.set(&data, &selects, &shaped(&values, chosen.shape())?)?;
        offsets.iter().zip(values).for_each(|(&at, value)| elements[at] = value);
        assert_holds(&data, &elements, what).await?;
    }

    let value = noise::<T>(random, 1)[0];
    flow.set_all(&data, selects, value)?;
    offsets.iter().for_each(|&at| elements[at] = value);
    assert_holds(&data, &elements, what).await
}

async fn random_selections<T: Element>(flow: &Flow, random: &mut Rng) -> Result<()> {
    for round in 0..60 {
        let rank = random.usize(..=6);
        let mut shape: Vec<_> = (0..rank).map(|_| random.usize(usize::from(round > 3)..=8 - rank)).collect();
        // One long axis makes lists too long for the parameters, and pieces long enough to be ragged.
        let long = (20_000 / size_of::<T>() / shape.iter().product::<usize>().max(1)).clamp(2, 1500);
        if rank > 0 && round % 2 == 0 {
            shape[[rank - 1, random.usize(..rank)][round % 4 / 2]] *= random.usize(1..long);
        }
        let (given, repeats) = (random.usize(rank.saturating_sub(2)..=rank), random.bool());
        let picks: Vec<_> =
            shape[..given].iter().map(|&extent| Pick::random(random, extent, repeats)).collect();
        agree::<T>(flow, random, &shape, &picks).await?;
    }
    Ok(())
}

#[test]
fn random_selections_agree_with_ndarray_for_every_element_size() {
    test(async |_, flow| {
        let random = &mut Rng::with_seed(4);
        every_element!(random_selections(&flow, random));
        Ok(())
    });
}

/// A GPU stages these rows in shared memory, if there are as many as it has processors.
async fn wide_rows<T: Element>(flow: &Flow, random: &mut Rng, rows: usize) -> Result<()> {
    let [some, all] = [rows, 1031].map(|len| permutation(random, len));
    let picks = [Pick::List(some, random.u8(..6)), Pick::List(all.clone(), random.u8(..6))];
    agree::<T>(flow, random, &[rows, 1031], &picks).await?;
    let picks = [Pick::Range(0, rows, -1), Pick::List(all, random.u8(..6)), Pick::One(1)];
    agree::<T>(flow, random, &[rows, 1033, 2], &picks).await
}

#[test]
fn long_lists_of_columns_agree_with_ndarray() {
    test(async |runtime, flow| {
        let (random, rows) = (&mut Rng::with_seed(5), runtime.devices()[0].processors() as usize + 1);
        every_element!(wide_rows(&flow, random, rows): u8, u16, f32, cutask::Complex<f32>, u128);
        Ok(())
    });
}

#[test]
fn long_rows_agree_with_ndarray() {
    test(async |_, flow| {
        let random = &mut Rng::with_seed(6);
        for (len, kind) in [508, 512, 516, 768, 2048, 2052, 4100, 20_004].into_iter().zip((0..6).cycle()) {
            let rows = Pick::List(permutation(random, 37), kind);
            agree::<f32>(&flow, random, &[37, len], std::slice::from_ref(&rows)).await?;
            agree::<f32>(&flow, random, &[3, 37, len], &[Pick::Range(0, 3, -1), rows]).await?;
        }
        Ok(())
    });
}

#[test]
fn long_rows_can_be_bound_to_data_that_is_not_aligned() {
    test(async |_, flow| {
        const LEN: usize = 2064;
        let (x, out, list) =
            (Data::<u8>::zeros([2, LEN])?, Data::unwritten([2, LEN])?, Data::from([1u32, 0]));
        let graph = flow.record(|flow| flow.get_into(&x, &list, &out)).await?;
        let bytes = noise::<u8>(&mut Rng::with_seed(7), 2 * LEN + 8);
        for skip in [1, 2, 4, 8] {
            graph.bind(&x, &Data::from(&bytes[..]).rows(skip..skip + 2 * LEN)?.reshape([2, LEN])?)?;
            flow.replay(&graph)?;
            assert_holds(&out, &[&bytes[skip + LEN..][..LEN], &bytes[skip..][..LEN]].concat(), skip).await?;
        }
        Ok(())
    });
}

#[test]
fn long_rows_are_left_alone_by_a_bad_index() {
    test(async |_, flow| {
        let (x, list) = (Data::<u32>::zeros([2, 1024])?, Data::from([0, u32::MAX]));
        assert!(flow.set(&x, &list, &Data::from(vec![1; 2048]).reshape([2, 1024])?)?.await.is_err());
        assert_holds(&x, &[0; 2048], "the target").await?;
        for from in [x, Data::zeros([0, 1024])?] {
            assert!(
                flow.get(&from, &list)?
                    .read()
                    .await
                    .is_err_and(|it| it.to_string().contains("out of bounds"))
            );
        }
        Ok(())
    });
}

#[test]
fn every_form_of_selection_is_accepted() {
    test(async |_, flow| {
        let x = Data::from_iter(0..6_u8).reshape([3, 2])?;
        let (list, on_device) = (vec![2, 1], Data::<i64>::from([2, 1]).reshape([1, 2])?);
        let reversed = [Select::step(1.., -1)];
        let cases: [(_, &[usize], &[u8]); _] = [
            (flow.get(&x, ..), &[3, 2], &[0, 1, 2, 3, 4, 5]),
            (flow.get(&x, 1), &[2], &[2, 3]),
            (flow.get(&x, (1, 1)), &[], &[3]),
            (flow.get(&x, (1..,)), &[2, 2], &[2, 3, 4, 5]),
            (flow.get(&x, (..2, 1..=1)), &[2, 1], &[1, 3]),
            (flow.get(&x, (..=1, 0..1)), &[2, 1], &[0, 2]),
            (flow.get(&x, [1]), &[1, 2], &[2, 3]),
            (flow.get(&x, (&list[..], 0)), &[2], &[4, 2]),
            (flow.get(&x, (&on_device, 0)), &[2], &[4, 2]),
            (flow.get(&x, (&reversed[0], 0)), &[2], &[4, 2]),
            (flow.get(&x, &reversed[..]), &[2, 2], &[4, 5, 2, 3]),
            (flow.get(&x, reversed), &[2, 2], &[4, 5, 2, 3]),
            (flow.get(&x, list), &[2, 2], &[4, 5, 2, 3]),
            (flow.get(&x, Select::step(.., isize::MIN)), &[1, 2], &[4, 5]),
        ];
        for (case, (got, shape, expected)) in cases.into_iter().enumerate() {
            let got = got?;
            assert_eq!((got.shape(), &contents(&got).await?[..]), (shape, expected), "case {case}");
        }
        Ok(())
    });
}

#[test]
fn any_rank_works_while_eight_axes_are_left_after_merging() {
    test(async |_, flow| {
        let random = &mut Rng::with_seed(6);
        let mut picks: Vec<_> = (0..12).map(|_| Pick::Range(0, 2, -1)).collect();
        agree::<u16>(&flow, random, &[2; 12], &picks).await?;
        picks.splice(..7, (0..7).map(|kind| Pick::List(vec![1, 0], kind)));
        agree::<u16>(&flow, random, &[2; 12], &picks).await?;

        let x = Data::<u16>::zeros([2; 12])?;
        assert_fails(
            flow.get(&x, vec![Select::from([1, 0]); 9]),
            ErrorKind::InvalidInput,
            &["more than 8 axes"],
        );
        Ok(())
    });
}

#[test]
fn empty_selections_move_nothing() {
    test(async |_, flow| {
        let (x, none) = (Data::from([1, 2, 3, 4]).reshape([2, 2])?, Data::<u32>::unwritten(0)?);
        let some = Data::<u32>::from([1]);
        for first in [Select::from(2..), Select::step(0..0, -1), Vec::<usize>::new().into(), (&none).into()] {
            let got = flow.get(&x, (&first, &some))?;
            assert_eq!((got.shape(), contents(&got).await?), (&[0, 1][..], vec![]));
            flow.set(&x, (&first, &some), &got)?;
            flow.set_all(&x, first, 9)?;
        }
        assert_eq!(contents(&x).await?, [1, 2, 3, 4]);

        let vast = Data::<u64>::unwritten([usize::MAX, 0, usize::MAX])?;
        assert_eq!(flow.get(&vast, ([7, 9], .., Select::step(.., 2)))?.shape(), [2, 0, 1 << 63]);
        let units = Data::<[u8; 0]>::unwritten([4, 5])?;
        assert_eq!(flow.get(&units, (&some, 1..))?.read().await?.len(), 4);
        flow.set_all(&units, &some, [])?.await
    });
}

#[test]
fn a_repeated_index_gets_one_of_its_values() {
    test(async |_, flow| {
        // All bytes of a value are equal, so a mixture would show.
        let values = Data::from_iter((1..=200 * 301_u64).map(|at| at.div_ceil(301) * 0x0101_0101_0101_0101));
        let x = Data::<u64>::zeros([2, 301])?;
        flow.set(&x, vec![1; 200], &values.reshape([200, 301])?)?;
        let x = x.read().await?;
        assert_eq!(x[..301], [0; 301]);
        assert!(
            x[301..]
                .iter()
                .map(|it| it.to_ne_bytes())
                .all(|it| it == [it[0]; 8] && (1..=200).contains(&it[0]))
        );
        Ok(())
    });
}
