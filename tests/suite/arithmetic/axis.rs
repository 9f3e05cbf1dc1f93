//! Reductions along an axis and top-k, against plain loops and a stable sort.

use std::cmp::Ordering;
use std::fmt::Debug;

use cutask::ErrorKind::InvalidInput;
use cutask::{Complex, Data, Element, Flow, Ordered, Result, Summable, bf16, f16};

use super::{random_bits, rough_floats, small_numbers};
use crate::support::{assert_fails, contents, test};

/// Each way of sharing the work: short, ragged and long rows, columns, and segments of both.
const SHAPES: [[usize; 3]; 14] = [
    [1, 1, 1],
    [300, 3, 1],
    [5, 16, 1],
    [37, 67, 1],
    [3, 1025, 1],
    [2, 40_001, 1],
    [1, 140_000, 1],
    [1, 1, 700],
    [70, 2, 3],
    [3, 50, 33],
    [2, 9, 300],
    [1, 700, 40],
    [2, 9001, 3],
    [1, 70_000, 2],
];

/// A type, with the order that the manual gives it.
trait Compared: Ordered + Debug {
    fn is_nan(self) -> bool;
    fn order(self, other: Self) -> Ordering;
    /// Its extremes, and what else is special.
    fn edges() -> Vec<Self>;
}

macro_rules! compared {
    (integers $($type:ty)*) => {$(impl Compared for $type {
        fn is_nan(self) -> bool { false }
        fn order(self, other: Self) -> Ordering { self.cmp(&other) }
        fn edges() -> Vec<Self> { vec![Self::MIN, Self::MAX, 0] }
    })*};
    (floats $($type:ty)*) => {$(impl Compared for $type {
        fn is_nan(self) -> bool { f64::from(self).is_nan() }
        fn order(self, other: Self) -> Ordering { f64::from(self).total_cmp(&other.into()) }
        fn edges() -> Vec<Self> {
            vec![Self::NEG_INFINITY, Self::INFINITY, Self::default(), -Self::default(), Self::NAN, -Self::NAN]
        }
    })*};
}

compared!(integers u8 i8 u16 i16 u32 i32 u64 i64);
compared!(floats f16 bf16 f32 f64);

/// Which of two comes first when the `wanted` ones do, after NaN.
fn precedence<T: Compared>(a: T, b: T, wanted: Ordering) -> Ordering {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if wanted == Ordering::Less => a.order(b),
        (false, false) => b.order(a),
        (a, b) => b.cmp(&a),
    }
}

fn same<T: Compared>(found: &[T], expected: impl IntoIterator<Item = T>) -> bool {
    let expected = Vec::from_iter(expected);
    found.len() == expected.len()
        && found.iter().zip(expected).all(|(&a, b)| precedence(a, b, Ordering::Less).is_eq())
}

/// Any bits, numbers with many ties, edges, or all the lowest or the highest.
fn elements<T: Compared>(len: usize, kind: u64) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(kind);
    let pool = match kind % 5 {
        0 => return random_bits(len, kind),
        1 => random_bits::<T>(len / 8 + 40, kind).into_iter().filter(|it| !it.is_nan()).collect(),
        2 => T::edges(),
        edge => vec![T::edges()[edge as usize - 3]],
    };
    (0..len).map(|_| pool[random.usize(..pool.len())]).collect()
}

/// It starts `skip` elements into its array, so that it is aligned only as they are.
fn shifted<T: Element>(elements: &[T], skip: usize, shape: &[usize]) -> Result<Data<T>> {
    Data::from([&vec![T::zeroed(); skip], elements].concat()).rows(skip..)?.reshape(shape)
}

fn lines<T: Copy>(elements: &[T], [outer, len, inner]: [usize; 3]) -> impl Iterator<Item = Vec<T>> {
    (0..outer * inner)
        .map(move |at| (0..len).map(|i| elements[(at / inner * len + i) * inner + at % inner]).collect())
}

async fn check_extremes<T: Compared>(flow: &Flow, seed: u64) -> Result<()> {
    for (case, shape @ [outer, len, inner]) in (seed..).zip(SHAPES) {
        // Long axes take one kind of elements each.
        for kind in case..case + if outer * len * inner < 10_000 { 5 } else { 1 } {
            let elements = elements::<T>(outer * len * inner, kind);
            let x = shifted(&elements, kind as usize % 4, &shape)?;
            let values = Data::unwritten([outer, 1, inner])?;
            let (narrow, wide) =
                (Data::<u32>::unwritten([outer, inner])?, Data::<i64>::unwritten([outer, inner])?);
            for wanted in [Ordering::Greater, Ordering::Less] {
                let positions: Vec<usize> = if wanted.is_gt() {
                    flow.max_along(&x, 1, &values).and(flow.argmax(&x, 1, &narrow))?;
                    narrow.read().await?.iter().map(|&at| at as usize).collect()
                } else {
                    flow.min_along(&x, 1, &values).and(flow.argmin(&x, 1, &wide))?;
                    wide.read().await?.iter().map(|&at| at as usize).collect()
                };
                let first = |line: Vec<T>| {
                    line.into_iter().enumerate().min_by(|a, b| precedence(a.1, b.1, wanted)).unwrap()
                };
                let (at, best): (Vec<_>, Vec<_>) = lines(&elements, shape).map(first).unzip();
                let name = std::any::type_name::<T>();
                assert_eq!(positions, at, "{name} {shape:?} {wanted:?} {kind}");
                assert!(same(&values.read().await?, best), "{name} {shape:?} {wanted:?} {kind}");
            }
        }
    }
    Ok(())
}

#[test]
fn extremes_of_floats_are_the_first_of_equals_or_the_first_nan() {
    test(async |_, flow| {
        check_extremes::<f16>(&flow, 0).await?;
        check_extremes::<bf16>(&flow, 1).await?;
        check_extremes::<f32>(&flow, 1).await?;
        check_extremes::<f64>(&flow, 2).await
    });
}

#[test]
fn extremes_of_integers_are_the_first_of_equals() {
    test(async |_, flow| {
        check_extremes::<u8>(&flow, 3).await?;
        check_extremes::<i8>(&flow, 0).await?;
        check_extremes::<i16>(&flow, 1).await?;
        check_extremes::<u32>(&flow, 4).await?;
        check_extremes::<i64>(&flow, 0).await
    });
}

async fn check_sums<T: Summable<Sum: PartialEq + Debug>>(
    flow: &Flow,
    element: fn(i64) -> T,
    sum: fn(i64) -> T::Sum,
) -> Result<()> {
    for (case, shape @ [outer, len, inner]) in SHAPES.into_iter().enumerate() {
        let numbers = small_numbers(outer * len * inner, case as u64);
        let x = shifted(&Vec::from_iter(numbers.iter().map(|&it| element(it))), case % 3, &shape)?;
        let out = Data::unwritten([outer, inner])?;
        flow.sum_along(&x, 1, &out)?;
        let expected = lines(&numbers, shape).map(|line| sum(line.iter().sum()));
        assert_eq!(contents(&out).await?, Vec::from_iter(expected), "{shape:?}");
    }
    Ok(())
}

#[test]
fn sums_of_whole_numbers_are_exact_or_wrap() {
    test(async |_, flow| {
        check_sums(&flow, |it| it as u8, |it| it as u8).await?;
        check_sums(&flow, |it| it as i16, |it| it as i16).await?;
        check_sums(&flow, |it| it as i32, |it| it as i32).await?;
        check_sums(&flow, |it| it, |it| it).await?;
        check_sums(&flow, |it| f16::from_f32(it as f32), |it| it as f32).await?;
        check_sums(&flow, |it| bf16::from_f32(it as f32), |it| it as f32).await?;
        check_sums(&flow, |it| it as f32, |it| it as f32).await?;
        check_sums(&flow, |it| it as f64, |it| it as f64).await?;
        let complex = |it: i64| Complex::new(it as f32, -2.0 * it as f32);
        check_sums(&flow, complex, complex).await
    });
}

#[test]
fn sums_are_accurate_and_do_not_depend_on_the_address() {
    test(async |_, flow| {
        let elements = Vec::from_iter(rough_floats(150_003).read().await?.iter().map(|it| it.abs() as f32));
        for (shape, axis) in [([3, 50_001], 1), ([50_001, 3], 0)] {
            let outs = [Data::unwritten(3)?, Data::unwritten(3)?];
            flow.sum_along(&shifted(&elements, 0, &shape)?, axis, &outs[0])?;
            flow.sum_along(&shifted(&elements, 1, &shape)?, axis, &outs[1])?;
            let sums = contents(&outs[0]).await?;
            assert_eq!(sums, contents(&outs[1]).await?);
            let lines = lines(&elements, if axis == 1 { [3, 50_001, 1] } else { [1, 50_001, 3] });
            for (line, found) in lines.zip(sums) {
                assert!((line.into_iter().map(f64::from).sum::<f64>() / f64::from(found) - 1.0).abs() < 2e-7);
            }
        }
        Ok(())
    });
}

async fn check_top<T: Compared>(flow: &Flow, elements: Vec<T>, rows: usize, k: usize) -> Result<()> {
    let len = elements.len() / rows;
    let (values, indices) = (Data::unwritten([rows, k])?, Data::<usize>::unwritten([rows, k])?);
    flow.top_k(&shifted(&elements, k % 2, &[rows, len])?, k, &values, &indices)?;
    let best = |row: &[T]| {
        let mut sorted = Vec::from_iter(row.iter().copied().enumerate());
        sorted.sort_by(|a, b| precedence(a.1, b.1, Ordering::Greater));
        sorted.into_iter().take(k)
    };
    let (at, best): (Vec<_>, Vec<_>) = elements.chunks(len).flat_map(best).unzip();
    let name = std::any::type_name::<T>();
    assert!(contents(&indices).await? == at, "{name} {rows} {len} {k}");
    assert!(same(&values.read().await?, best), "{name} {rows} {len} {k}");
    Ok(())
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    test(async |_, flow| {
        let cases = [
            (1, 1, 1),
            (200, 8, 2),
            (9, 64, 64),
            (3, 5001, 50),
            (2, 3000, 2500),
            (2, 33_001, 7),
            (1, 70_001, 1100),
        ];
        for (kind, (rows, len, k)) in (0..).zip(cases) {
            check_top(&flow, elements::<f32>(rows * len, kind), rows, k).await?;
            check_top(&flow, elements::<f16>(rows * len, kind + 1), rows, k).await?;
            check_top(&flow, elements::<bf16>(rows * len, kind + 2), rows, k).await?;
            check_top(&flow, elements::<u8>(rows * len, kind + 3), rows, k).await?;
            check_top(&flow, elements::<i64>(rows * len, kind + 4), rows, k).await?;
        }
        check_top(&flow, elements::<f64>(9000, 0), 3, 40).await?;
        // Every element beats all before it, or none.
        check_top(&flow, Vec::from_iter(0..40_000u32), 1, 50).await?;
        check_top(&flow, Vec::from_iter((-9000..9000).rev()), 2, 50).await
    });
}

#[test]
fn they_are_replayed_on_other_data() {
    test(async |_, flow| {
        let peak = |at: usize| Data::from_iter((0..100_000).map(|it| if it == at { 2.0f32 } else { 1.0 }));
        let (x, sum, at) = (peak(5), Data::unwritten(1)?, Data::<u32>::unwritten(1)?);
        let (values, indices) = (Data::unwritten(2)?, Data::<i32>::unwritten(2)?);
        let all = |flow: &Flow| {
            flow.sum_along(&x, 0, &sum)
                .and(flow.argmax(&x, 0, &at))
                .and(flow.top_k(&x, 2, &values, &indices))
                .map(drop)
        };
        let graph = flow.record(all).await?;
        for position in [5, 99_999] {
            graph.bind(&x, &peak(position))?;
            flow.replay(&graph)?;
            assert_eq!(
                (contents(&sum).await?, contents(&at).await?),
                (vec![100_001.0], vec![position as u32])
            );
            assert_eq!(
                (contents(&values).await?, contents(&indices).await?),
                (vec![2.0, 1.0], vec![position as i32, 0])
            );
        }
        Ok(())
    });
}

#[test]
fn empty_data_gives_zeros_or_nothing() {
    test(async |_, flow| {
        let (out, none) = (Data::from([7.0f32; 2]), Data::<f32>::zeros([0, usize::MAX])?);
        flow.sum_along(&Data::<f32>::zeros([2, 0])?, 1, &out)?;
        assert_eq!(contents(&out).await?, [0.0; 2]);
        flow.max_along(&none, 1, &Data::unwritten(0)?)?.await?;
        flow.top_k(&out, 0, &Data::unwritten(0)?, &Data::<u32>::unwritten(0)?)?.await
    });
}

#[test]
fn bad_calls_are_refused_and_change_nothing() {
    test(async |_, flow| {
        let (x, out) = (Data::<u32>::zeros([2, 3])?, Data::from([7u32; 2]));
        assert_fails(flow.sum_along(&x, 2, &out), InvalidInput, &["no axis 2", "below 2"]);
        assert_fails(
            flow.min_along(&x, 0, &out),
            InvalidInput,
            &["`out` has the shape [2]", "[3] or [1, 3]"],
        );
        assert_fails(flow.argmax(&Data::<f32>::zeros([2, 0])?, 1, &out), InvalidInput, &["axis 1", "empty"]);
        assert_fails(flow.argmax(&Data::<u8>::zeros([2, 1 << 33])?, 1, &out), InvalidInput, &["64 bits"]);
        assert_fails(flow.max_along(&out.reshape([2, 1])?, 1, &out), InvalidInput, &[]);
        let (column, other) = (out.reshape([2, 1])?, Data::<u32>::zeros([2, 1])?);
        assert_fails(flow.top_k(&x, 4, &column, &other), InvalidInput, &["`k` is 4", "3 elements"]);
        assert_fails(
            flow.top_k(&x, 1, &column, &out),
            InvalidInput,
            &["`indices` has the shape [2]", "[2, 1]"],
        );
        assert_fails(flow.top_k(&x, 1, &column, &column), InvalidInput, &[]);
        assert_fails(
            flow.top_k(&Data::zeros(1 << 17)?, 1 << 17, &out, &other),
            InvalidInput,
            &["limit is 65536"],
        );
        assert_eq!(contents(&out).await?, [7; 2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_positions_pass_32_bits() {
    test(async |_, flow| {
        let (len, at) = ((1 << 32) + 99, Data::<usize>::unwritten(1)?);
        let x = Data::<u8>::zeros(len)?;
        flow.fill(&x.rows(len - 2..)?, 1)?;
        flow.argmax(&x, 0, &at)?;
        assert_eq!(contents(&at).await?, [len - 2]);
        Ok(())
    });
}
