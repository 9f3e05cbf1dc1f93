//! Reductions, against exact arithmetic on integers.

use std::fmt::Debug;

use cutask::{Complex, Data, Flow, Normed, Ordered, Result, bf16, f16};

use super::{lengths_around, random_bits, result, rough_floats, small_numbers};
use crate::support::*;

/// A pack, a batch, and the most for one block.
const SIZES: [usize; 3] = [16, 16 << 10, 128 << 10];

async fn check_integers<T>(flow: &Flow, widen: fn(T) -> u64, wrap: fn(u64) -> T) -> Result<()>
where
    T: Ordered<Sum = T> + Ord + Debug,
{
    for len in lengths_around::<T>(&SIZES) {
        let [xs, ys] = [1, 2].map(|seed| random_bits::<T>(len, seed + len as u64));
        let (x, y) = (Data::from(&xs[..]), Data::from(&ys[..]));
        let sum: u128 = xs.iter().map(|&x| u128::from(widen(x))).sum();
        let dot: u128 = xs.iter().zip(&ys).map(|(&x, &y)| u128::from(widen(x).wrapping_mul(widen(y)))).sum();
        let case = (std::any::type_name::<T>(), len);
        assert_eq!(result(|out| flow.sum(&x, out)).await?, wrap(sum as u64), "{case:?}");
        assert_eq!(result(|out| flow.dot(&x, &y, out)).await?, wrap(dot as u64), "{case:?}");
        assert_eq!(Some(&result(|out| flow.min(&x, out)).await?), xs.iter().min(), "{case:?}");
        assert_eq!(Some(&result(|out| flow.max(&x, out)).await?), xs.iter().max(), "{case:?}");
    }
    Ok(())
}

#[test]
fn integers_wrap_around() {
    test(async |_, flow| {
        macro_rules! check {
            ($($type:ty)*) => {$(check_integers::<$type>(&flow, |x| x as u64, |x| x as $type).await?;)*};
        }
        check!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
        Ok(())
    });
}

async fn check_floats<T>(flow: &Flow, narrow: fn(f64) -> T) -> Result<()>
where
    T: Ordered<Sum: Into<f64>> + Normed<Norm: Into<f64>> + Into<f64>,
{
    let data = |numbers: &[i64]| numbers.iter().map(|&x| narrow(x as f64)).collect::<Data<T>>();
    for len in lengths_around::<T>(&SIZES) {
        let [mut xs, ys] = [1, 2].map(|seed| small_numbers(len, seed));
        (xs[len / 2], xs[len - 1]) = (-20, 30);
        let (x, y, case) = (data(&xs), data(&ys), (std::any::type_name::<T>(), len));
        let dot = |ys: &[i64]| xs.iter().zip(ys).map(|(x, y)| x * y).sum::<i64>() as f64;
        assert_eq!(result(|out| flow.sum(&x, out)).await?.into(), xs.iter().sum::<i64>() as f64, "{case:?}");
        assert_eq!(result(|out| flow.dot(&x, &y, out)).await?.into(), dot(&ys), "{case:?}");
        let norm: f64 = result(|out| flow.norm(&x, out)).await?.into();
        assert_eq!(norm as f32, dot(&xs).sqrt() as f32, "{case:?}");
        let least = if len > 2 { -20.0 } else { *xs.iter().min().unwrap() as f64 };
        assert_eq!(result(|out| flow.min(&x, out)).await?.into(), least, "{case:?}");
        assert_eq!(result(|out| flow.max(&x, out)).await?.into(), 30.0, "{case:?}");
    }

    let extremes = async |values: &[f64]| -> Result<[f64; 2]> {
        let x = values.iter().copied().map(narrow).collect();
        Ok([result(|out| flow.min(&x, out)).await?.into(), result(|out| flow.max(&x, out)).await?.into()])
    };
    assert_eq!(extremes(&[3.0, 2.0, 5.0]).await?, [2.0, 5.0]);
    assert_eq!(extremes(&[-3.0, -2.0, -5.0]).await?, [-5.0, -2.0]);
    assert_eq!(extremes(&[1.0, f64::INFINITY, -f64::INFINITY]).await?, [-f64::INFINITY, f64::INFINITY]);
    for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
        assert_eq!(extremes(&zeros).await?.map(f64::to_bits), [-0.0, 0.0].map(f64::to_bits));
    }
    for (len, at, nan) in [(1, 0, f64::NAN), (9, 4, -f64::NAN), (70_000, 50_000, f64::NAN)] {
        let mut values = vec![f64::INFINITY; len];
        values[at] = nan;
        assert_eq!(extremes(&values).await?.map(f64::is_nan), [true; 2]);
        let x = values.into_iter().map(narrow).collect();
        assert!(result(|out| flow.sum(&x, out)).await?.into().is_nan());
        assert!(result(|out| flow.norm(&x, out)).await?.into().is_nan());
    }
    Ok(())
}

#[test]
fn floats_of_every_width_are_reduced() {
    test(async |_, flow| {
        check_floats(&flow, f16::from_f64).await?;
        check_floats(&flow, bf16::from_f64).await?;
        check_floats(&flow, |x| x as f32).await?;
        check_floats(&flow, |x| x).await
    });
}

#[test]
fn a_complex_dot_product_conjugates_its_first_factor() {
    test(async |_, flow| {
        macro_rules! check {
            ($($type:ty)*) => {$(for len in lengths_around::<Complex<$type>>(&SIZES) {
                let [xs, ys]: [Vec<_>; 2] = [1, 2].map(|seed| {
                    small_numbers(2 * len, seed).chunks(2).map(|z| Complex::new(z[0], z[1])).collect()
                });
                let narrow = |z: &Complex<i64>| Complex::new(z.re as $type, z.im as $type);
                let [x, y]: [Data<_>; 2] = [&xs, &ys].map(|zs| zs.iter().map(narrow).collect());
                let dot = xs.iter().zip(&ys).map(|(x, y)| x.conj() * y).sum();
                let squares = xs.iter().map(Complex::norm_sqr).sum::<i64>() as f64;
                assert_eq!(result(|out| flow.sum(&x, out)).await?, narrow(&xs.iter().sum()), "{len}");
                assert_eq!(result(|out| flow.dot(&x, &y, out)).await?, narrow(&dot), "{len}");
                assert_eq!(result(|out| flow.norm(&x, out)).await?, squares.sqrt() as $type, "{len}");
            })*};
        }
        check!(f32 f64);
        Ok(())
    });
}

#[test]
fn empty_data_adds_up_to_zero() {
    test(async |_, flow| {
        let (x, out) = (Data::<f32>::zeros([0, 5])?, Data::from([9.0]));
        flow.sum(&x, &out)?;
        assert_eq!(contents(&out).await?, [0.0]);
        assert_eq!(result(|out| flow.dot(&x, &x, out)).await?, 0.0);
        assert_eq!(result(|out| flow.norm(&x, out)).await?, 0.0);
        Ok(())
    });
}

#[test]
fn a_norm_neither_overflows_nor_underflows() {
    test(async |_, flow| {
        for exponent in [-1070, -700, -402, -400, 0, 398, 399, 700, 1000] {
            let unit = 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
            let mut values = vec![0.0; 20_000];
            (values[0], values[9_000], values[19_999]) = (-unit, 4.0 * unit, 8.0 * unit);
            let x = Data::from(values);
            assert_eq!(result(|out| flow.norm(&x, out)).await?, 9.0 * unit, "2^{exponent}");
        }
        for unit in [2f32.powi(-100), 2f32.powi(100)] {
            let x = Data::from([3.0 * unit, -4.0 * unit]);
            assert_eq!(result(|out| flow.norm(&x, out)).await?, 5.0 * unit);
        }
        let x = Data::from([1.0, -f64::INFINITY]);
        assert_eq!(result(|out| flow.norm(&x, out)).await?, f64::INFINITY);
        Ok(())
    });
}

#[test]
fn a_long_sum_stays_accurate() {
    test(async |_, flow| {
        // Added one by one in `f32`, these would be off by a hundredth.
        let (x, exact) = (Data::from(vec![0.1f32; 1 << 20]), 0.1 * (1 << 20) as f32);
        assert!((result(|out| flow.sum(&x, out)).await? / exact - 1.0).abs() < 1e-6);
        let x = Data::from(vec![f16::MAX; 1024]);
        assert_eq!(result(|out| flow.sum(&x, out)).await?, 65_504.0 * 1024.0);
        Ok(())
    });
}

#[test]
fn every_run_gives_the_same_bits() {
    test(async |_, flow| {
        let (x, mut sums) = (rough_floats(200_001), Vec::new());
        for _ in 0..12 {
            flow.sum(&x, sums.push_mut(Data::unwritten(1)?))?;
        }
        let first = result(|out| flow.sum(&x, out)).await?;
        for sum in sums {
            assert_eq!(sum.read().await?[0].to_bits(), first.to_bits());
        }
        Ok(())
    });
}
