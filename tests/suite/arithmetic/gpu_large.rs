//! Lengths that only a GPU gets through quickly. The arrays are made and compared on the device.

use cutask::{Backend, Data, Runtime, map};

use super::result;
use crate::support::*;

// SAFETY, for all of them: the expressions are plain arithmetic.

map! {
    unsafe fn sawtooth(#[index] i: usize, peak: usize) -> u8;
    cuda = "i == peak ? 255 : i % 251";
}

map! {
    unsafe fn is_wrong(#[index] i: usize, sum: [u8]) -> u8;
    cuda = "sum != u8(i / 251 * (250 * 251 / 2) + i % 251 * (i % 251 + 1) / 2)";
}

#[test]
#[ignore = "needs a GPU with 5 GB"]
fn gpu_arrays_can_have_more_than_four_billion_elements() {
    test_with(Runtime::builder().backend(Backend::Cuda), async |_, flow| {
        let len = (1 << 32) + 100_003;
        let x = Data::unwritten(len)?;
        flow.map(sawtooth(len - 2), &x)?;
        assert_eq!(result(|out| flow.max(&x, out)).await?, 255);

        flow.map(sawtooth(len), &x)?;
        let total = |term: fn(usize) -> usize| {
            (len / 251 * (0..251).map(term).sum::<usize>() + (0..len % 251).map(term).sum::<usize>()) as u8
        };
        assert_eq!(result(|out| flow.sum(&x, out)).await?, total(|x| x));
        assert_eq!(result(|out| flow.dot(&x, &x, out)).await?, total(|x| x * x));

        flow.inclusive_scan(&x, &x)?;
        assert_eq!(result(|out| flow.max(&x, out)).await?, 255);
        flow.map(is_wrong(&x), &x)?;
        assert_eq!(result(|out| flow.max(&x, out)).await?, 0);
        Ok(())
    });
}

map! {
    unsafe fn rough(#[index] i: usize) -> f64;
    cuda = "sin(f64(i)) * (1 << i % 29)";
}

map! {
    unsafe fn differ(a: [f64], b: [f64], count: [u32]) -> u32;
    cuda = "count + (a != b)";
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_runs_that_compete_for_the_device_give_the_same_bits() {
    test_with(Runtime::builder().backend(Backend::Cuda), async |_, flow| {
        let len = 10_000_001;
        let (x, first, differences) = (Data::unwritten(len)?, Data::unwritten(len)?, Data::zeros(len)?);
        flow.map(rough(), &x)?;
        flow.inclusive_scan(&x, &first)?;
        let (sums, mut totals) = ([Data::unwritten(len)?, Data::unwritten(len)?], Vec::new());
        for sums in sums.iter().cycle().take(100) {
            flow.inclusive_scan(&x, sums)?;
            flow.sum(&x, totals.push_mut(Data::unwritten(1)?))?;
            flow.map(differ(&first, sums, &differences), &differences)?;
        }
        assert_eq!(result(|out| flow.max(&differences, out)).await?, 0);
        let total = result(|out| flow.sum(&x, out)).await?;
        for other in totals {
            assert_eq!(contents(&other).await?, [total]);
        }
        let (x, first, mut sum) = (x.read().await?, first.read().await?, 0.0);
        for (element, found) in x.iter().zip(first.iter()) {
            sum += element;
            assert!((found - sum).abs() < 1.0, "{found} is not {sum}");
        }
        assert!((total - sum).abs() < 1.0, "{total} is not {sum}");
        Ok(())
    });
}
