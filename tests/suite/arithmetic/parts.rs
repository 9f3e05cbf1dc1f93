//! Parts of arrays, which have no more alignment than their elements.

use cutask::bytemuck::cast_slice;
use cutask::{Complex, Data, Element, ErrorKind, Flow, Result, Scannable, Summable, f16};

use super::map::{pick, saxpy};
use super::{random_bits, result, rough_floats};
use crate::support::*;

/// A part that holds `elements`, and its whole array, which is on the device and has all other bits set.
fn embed<T: Element>(flow: &Flow, elements: &[T], offset: usize) -> Result<(Data<T>, Data<T>)> {
    let ones: T = cutask::bytemuck::pod_read_unaligned(&vec![u8::MAX; size_of::<T>()]);
    let whole = Data::from([&vec![ones; offset], elements, &[ones; 20]].concat());
    flow.prefetch(&whole)?;
    Ok((whole.rows(offset..offset + elements.len())?, whole))
}

async fn bytes<T: Element>(data: &Data<T>) -> Result<Vec<u8>> {
    Ok(cast_slice(&data.read().await?).to_vec())
}

async fn check_reductions<T: Summable>(flow: &Flow, elements: &[T]) -> Result<()> {
    let mut outcomes = Vec::new();
    for offset in 0..5 {
        let ((x, _), (y, _)) = (embed(flow, elements, offset)?, embed(flow, elements, offset / 2)?);
        let out = Data::zeros(4)?;
        flow.sum(&x, &out.rows(1..2)?)?;
        flow.dot(&x, &y, &out.rows(2..3)?)?;
        outcomes.push(bytes(&out).await?);
        assert_eq!(outcomes[offset], outcomes[0], "{} at {offset}", std::any::type_name::<T>());
    }
    Ok(())
}

async fn check_scans<T: Scannable>(flow: &Flow, elements: &[T]) -> Result<()> {
    let aligned = Data::from(elements);
    flow.inclusive_scan(&aligned, &aligned)?;
    for (from, to) in [(1, 0), (0, 3), (4, 4)] {
        let ((x, _), (out, whole)) = (embed(flow, elements, from)?, embed(flow, elements, to)?);
        flow.inclusive_scan(if from == to { &out } else { &x }, &out)?;
        let (_, expected) = embed(flow, &aligned.read().await?, to)?;
        assert!(bytes(&whole).await? == bytes(&expected).await?, "{} at {to}", std::any::type_name::<T>());
    }
    Ok(())
}

#[test]
fn alignment_changes_no_bit() {
    test(async |_, flow| {
        let doubles = contents(&rough_floats(40_003)).await?;
        let floats: Vec<_> = doubles.iter().map(|&x| x as f32).collect();
        let halves: Vec<_> = floats.iter().map(|x| f16::from_f32(x / 1e5)).collect();
        check_reductions(&flow, &doubles).await?;
        check_reductions(&flow, &floats).await?;
        check_reductions(&flow, &halves).await?;
        check_reductions::<Complex<f32>>(&flow, cast_slice(&floats[1..])).await?;
        check_reductions::<u8>(&flow, &random_bits(40_003, 1)).await?;
        check_scans(&flow, &doubles).await?;
        check_scans(&flow, &floats).await?;
        check_scans::<i16>(&flow, &random_bits(40_003, 2)).await?;
        check_scans::<u8>(&flow, &random_bits(40_003, 3)).await
    });
}

#[test]
fn an_extreme_is_taken_from_the_part_alone() {
    test(async |_, flow| {
        let (x, _) = embed(&flow, &[5u8, 9, 7], 1)?;
        assert_eq!([result(|out| flow.min(&x, out)).await?, result(|out| flow.max(&x, out)).await?], [5, 9]);
        Ok(())
    });
}

#[test]
fn a_map_takes_any_alignments() {
    test(async |_, flow| {
        let len = 3001;
        for [first, second, third] in [[1, 0, 0], [0, 1, 0], [0, 0, 1], [2, 2, 2]] {
            let (mask, _) = embed(&flow, &[0, 1].repeat(len)[..len], first)?;
            let (wide, _) = embed(&flow, &vec![-7 << 40; len], second)?;
            let (out, whole) = embed(&flow, &vec![0; len], third)?;
            flow.map(pick(&mask, &wide, &(0..len as i16).collect(), false), &out)?;
            let picked = (0..len as i32).map(|at| if at % 2 == 1 { -7 } else { at });
            let expected = vec![-1; third].into_iter().chain(picked).chain([-1; 20]);
            assert!(contents(&whole).await?.into_iter().eq(expected));
        }
        Ok(())
    });
}

#[test]
fn an_output_is_an_input_or_lies_apart_from_it() {
    test(async |_, flow| {
        let x = Data::from([1.0, 2.0, 3.0, 4.0]);
        let (front, middle, back) = (x.rows(..2)?, x.rows(1..3)?, x.rows(2..)?);
        assert_fails(flow.map(saxpy(1.0, &front, &middle), &front), ErrorKind::InvalidInput, &["also uses"]);
        assert_fails(flow.inclusive_scan(&middle, &back), ErrorKind::InvalidInput, &["also uses"]);
        flow.map(saxpy(10.0, &back, &x.rows(..2)?), &front)?;
        flow.inclusive_scan(&x.rows(2..)?, &back)?;
        assert_eq!(contents(&x).await?, [31.0, 42.0, 3.0, 7.0]);

        let long = Data::<f32>::zeros(100_000)?;
        assert_fails(flow.sum(&long, &long.rows(..1)?), ErrorKind::InvalidInput, &["also uses"]);
        Ok(())
    });
}
