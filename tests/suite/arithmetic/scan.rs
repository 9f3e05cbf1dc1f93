//! Prefix sums, against exact arithmetic on integers.

use std::fmt::Debug;

use cutask::bytemuck::cast_slice;
use cutask::{Data, Flow, Result, Scannable};

use super::{lengths_around, random_bits, rough_floats, small_numbers};
use crate::support::*;

/// A pack, a strip and a tile.
const SIZES: [usize; 3] = [16, 4 << 10, 32 << 10];

/// Runs both scans, each into other data and in place.
async fn check<T: Scannable + PartialEq + Debug>(
    flow: &Flow,
    numbers: &[i64],
    narrow: fn(i64) -> T,
) -> Result<()> {
    let (len, mut sum, mut sums) = (numbers.len(), 0i64, vec![narrow(0)]);
    for &number in numbers {
        sum = sum.wrapping_add(number);
        sums.push(narrow(sum));
    }
    let elements: Vec<_> = numbers.iter().copied().map(narrow).collect();
    for (scan, expected) in [Flow::exclusive_scan, Flow::inclusive_scan].iter().zip(sums.windows(len)) {
        let (x, out) = (Data::from(&elements[..]), Data::unwritten(len)?);
        for out in [&out, &x] {
            scan(flow, &x, out)?;
            let wrong = out.read().await?.iter().zip(expected).position(|(found, right)| found != right);
            assert_eq!(wrong, None, "of {len} {}", std::any::type_name::<T>());
        }
    }
    Ok(())
}

#[test]
fn integers_wrap_around() {
    test(async |_, flow| {
        macro_rules! check {
            ($($type:ty)*) => {$(for len in lengths_around::<$type>(&SIZES) {
                check(&flow, &random_bits(len, len as u64), |x| x as $type).await?;
            })*};
        }
        check!(u8 i8 u16 i16 u32 i32 u64 isize);
        Ok(())
    });
}

#[test]
fn floats_add_whole_numbers_exactly() {
    test(async |_, flow| {
        for len in lengths_around::<f32>(&SIZES) {
            check(&flow, &small_numbers(len, 1), |x| x as f32).await?;
            check(&flow, &small_numbers(len, 2), |x| x as f64).await?;
        }
        Ok(())
    });
}

#[test]
fn sums_carry_across_groups_of_tiles() {
    test(async |_, flow| {
        for len in [32 * 4096, 32 * 4096 + 1, 70 * 4096 - 5] {
            check(&flow, &random_bits(len, 3), |x| x).await?;
        }
        check(&flow, &small_numbers(34 * 8192 + 1, 4), |x| x as f32).await
    });
}

#[test]
fn any_shape_is_scanned_in_row_major_order() {
    test(async |_, flow| {
        let x = Data::from([1u32, 2, 3, 4, 5, 6]).reshape([2, 3])?;
        flow.inclusive_scan(&x, &x.clone())?;
        assert_eq!(contents(&x).await?, [1, 3, 6, 10, 15, 21]);
        let empty = Data::<f32>::zeros([3, 0])?;
        flow.exclusive_scan(&empty, &Data::unwritten([3, 0])?)?.await
    });
}

#[test]
fn nan_spoils_only_what_follows_it() {
    test(async |_, flow| {
        let (mut values, out) = (vec![1.0f32; 20_000], Data::unwritten(20_000)?);
        values[10_001] = f32::NAN;
        flow.exclusive_scan(&Data::from(values), &out)?;
        let sums = out.read().await?;
        assert!((0..=10_001).all(|at| sums[at] == at as f32));
        assert!(sums[10_002..].iter().all(|sum| sum.is_nan()));
        Ok(())
    });
}

#[test]
fn a_long_scan_stays_accurate() {
    test(async |_, flow| {
        let x = Data::from(vec![0.1f32; 300_000]);
        flow.inclusive_scan(&x, &x)?;
        for (&sum, count) in x.read().await?.iter().zip(1..) {
            assert!((f64::from(sum) / (f64::from(count) * 0.1) - 1.0).abs() < 1e-6, "{count}: {sum}");
        }
        Ok(())
    });
}

#[test]
fn every_run_gives_the_same_bits() {
    test(async |_, flow| {
        let (x, mut outputs) = (rough_floats(200_001), Vec::new());
        for _ in 0..8 {
            flow.inclusive_scan(&x, outputs.push_mut(Data::unwritten(x.len())?))?;
        }
        let first = outputs[0].read().await?;
        for output in &outputs[1..] {
            assert!(cast_slice::<_, u64>(&output.read().await?) == cast_slice::<_, u64>(&first));
        }
        Ok(())
    });
}
