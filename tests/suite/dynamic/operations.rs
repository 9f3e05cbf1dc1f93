//! The built-in tasks on untyped data.

use bytemuck::{Pod, bytes_of};
use cutask::dynamic::{self, DType, Data, Reduction, Scalar};
use cutask::{Complex, Flow, Result, Select, bf16, f16};

use super::{array, assert_refused, values};
use crate::support::*;

#[test]
fn fills_and_copies_move_elements_of_every_size() {
    test(async |_, flow| {
        for dtype in [DType::Bool, DType::Bf16, DType::F32, DType::I64, DType::ComplexF64, DType::LoopStatus]
        {
            let (one, zero) = (Vec::from_iter(1..=dtype.size() as u8), vec![0; dtype.size()]);
            let (column, x, y) = (
                Data::unwritten(dtype, [2, 1])?,
                Data::zeros(dtype, [2, 3])?,
                Data::unwritten(dtype, [2, 3])?,
            );
            dynamic::fill(&flow, &column, &one)?;
            dynamic::copy_at(&flow, &column, &x, 1, 2)?;
            dynamic::copy_tile(&flow, &x.tile(..1, 2..)?, &x.tile(1.., ..1)?)?;
            flow.copy(&x, &y)?;
            let wanted = [&zero, &zero, &one, &one, &zero, &one].map(Vec::as_slice).concat();
            assert_eq!(y.read().await?.bytes().unwrap(), wanted, "{dtype}");
        }
        Ok(())
    });
}

#[test]
fn a_graph_changes_an_offset_that_is_a_scalar() {
    test(async |_, flow| {
        let (x, offset) = (Data::zeros(DType::U8, 4)?, Scalar::new(DType::U64, bytes_of(&1u64))?.named("at"));
        let (seven, typed) = (array(&[7u8]), offset.typed::<usize>().unwrap());
        let graph = flow.record(|flow| dynamic::copy_at(flow, &seven, &x, 0, &typed)).await?;
        flow.replay(&graph)?;
        assert_refused(offset.set_in(&graph, bytes_of(&4u64)), &["`at`"]);
        assert_refused(offset.set_in(&graph, &[3]), &["`at`", "8 of one `u64`"]);
        assert_refused(Scalar::new(DType::U8, &[0])?.set_in(&graph, &[1]), &["does not use an unnamed u8"]);
        offset.set_in(&graph, bytes_of(&3u64))?;
        flow.replay(&graph)?;
        assert_eq!(values::<u8>(&x).await?, [0, 7, 0, 7]);
        Ok(())
    });
}

#[test]
fn selections_are_read_and_written() {
    test(async |_, flow| {
        let x = array(&[0i16, 1, 2, 3, 4, 5]).reshape([3, 2])?;
        for list in [array(&[2u32, 0]), array(&[2i32, 0]), array(&[2u64, 0]), array(&[2i64, 0])] {
            let got = dynamic::get(&flow, &x, (list.as_indices()?, 1))?;
            assert_eq!((got.shape(), values::<i16>(&got).await?), (&[2][..], vec![5, 1]));
        }
        let column = Data::unwritten(DType::I16, 3)?;
        dynamic::get_into(&flow, &x, (Select::step(.., -1), 0), &column)?;
        dynamic::set(&flow, &x, (.., 1), &column)?;
        dynamic::set_all(&flow, &x, (1, 0), bytes_of(&-9i16))?;
        assert_eq!(values::<i16>(&x).await?, [0, 4, -9, 2, 4, 0]);
        Ok(())
    });
}

async fn reduced<T: Pod>(flow: &Flow, reduction: Reduction<'_>, x: &Data) -> Result<T> {
    let out = Data::unwritten(DType::of::<T>().unwrap(), 1)?;
    dynamic::reduce(flow, reduction, x, &out)?;
    Ok(values(&out).await?[0])
}

#[test]
fn reductions_and_scans_run_in_the_type_of_their_data() {
    test(async |_, flow| {
        macro_rules! check {
            ($($type:ty: $least:expr),*) => {$(
                let (least, four, three): ($type, $type, $type) = ($least, 4 as $type, 3 as $type);
                let x = array(&[three, least, four]);
                assert_eq!(reduced::<$type>(&flow, Reduction::Sum, &x).await?, three + least + four);
                assert_eq!(reduced::<$type>(&flow, Reduction::Dot(&x), &x).await?, 26 as $type);
                assert_eq!(reduced::<$type>(&flow, Reduction::Min, &x).await?, least);
                assert_eq!(reduced::<$type>(&flow, Reduction::Max, &x).await?, four);
                let out = Data::unwritten(x.dtype(), 3)?;
                dynamic::inclusive_scan(&flow, &x, &out)?;
                assert_eq!(values::<$type>(&out).await?, [three, three + least, three + least + four]);
                dynamic::exclusive_scan(&flow, &x, &x)?;
                assert_eq!(values::<$type>(&x).await?, [0 as $type, three, three + least]);
            )*};
        }
        check!(u8: 1, u16: 1, u32: 1, u64: 1, i8: -1, i16: -1, i32: -1, i64: -1, f32: -1.0, f64: -1.0);
        Ok(())
    });
}

#[test]
fn halves_and_complex_numbers_have_the_results_of_the_typed_methods() {
    test(async |_, flow| {
        let (halves, brains) =
            (array(&[3.0, -4.0].map(f16::from_f32)), array(&[3.0, -4.0].map(bf16::from_f32)));
        for x in [&halves, &brains, &array(&[3f32, -4.0])] {
            assert_eq!(reduced::<f32>(&flow, Reduction::Sum, x).await?, -1.0);
            assert_eq!(reduced::<f32>(&flow, Reduction::Norm, x).await?, 5.0);
        }
        assert_eq!(reduced::<f16>(&flow, Reduction::Min, &halves).await?.to_f32(), -4.0);
        assert_eq!(reduced::<bf16>(&flow, Reduction::Max, &brains).await?.to_f32(), 3.0);
        let (single, double) = (Complex::new(3f32, -4.0), Complex::new(3f64, -4.0));
        assert_eq!(reduced::<Complex<f32>>(&flow, Reduction::Sum, &array(&[single; 2])).await?, single * 2.0);
        assert_eq!(reduced::<f32>(&flow, Reduction::Norm, &array(&[single])).await?, 5.0);
        assert_eq!(reduced::<f64>(&flow, Reduction::Norm, &array(&[double])).await?, 5.0);
        Ok(())
    });
}

#[test]
fn a_wrong_type_is_refused_and_changes_nothing() {
    test(async |runtime, flow| {
        let (x, floats) = (array(&[1u32]).named("x"), array(&[1f32]).named("floats"));
        let (flags, complex) = (Data::zeros(DType::Bool, 1)?, Data::zeros(DType::ComplexF32, 1)?);
        let (halves, tile) = (Data::zeros(DType::F16, 1)?, |it: &Data| it.reshape([1, 1])?.tile(.., ..));
        let refusals: [(_, &[_]); _] = [
            (dynamic::fill(&flow, &x, &[0; 8]), &["`fill`", "8 bytes", "`u32`"]),
            (dynamic::set_all(&flow, &x, .., &[]), &["`set_all`", "0 bytes"]),
            (dynamic::copy_at(&flow, &floats, &x, 0, 0), &["`copy_at`", "`x`", "`f32`"]),
            (dynamic::copy_tile(&flow, &tile(&floats)?, &tile(&x)?), &["`copy_tile`", "`x`", "`f32`"]),
            (dynamic::get_into(&flow, &floats, .., &x), &["`get_into`", "`x`", "`f32`"]),
            (dynamic::set(&flow, &x, .., &floats), &["`set`", "`floats`", "`u32`"]),
            (dynamic::reduce(&flow, Reduction::Sum, &floats, &x), &["`sum`", "`out`", "`f32`"]),
            (dynamic::reduce(&flow, Reduction::Dot(&floats), &array(&[1u32]), &x), &["`dot`", "`y`"]),
            (dynamic::reduce(&flow, Reduction::Norm, &x, &floats), &["`norm` does not take `u32`"]),
            (dynamic::reduce(&flow, Reduction::Min, &complex, &floats), &["does not take `Complex<f32>`"]),
            (dynamic::reduce(&flow, Reduction::Max, &flags, &x), &["does not take `bool`"]),
            (dynamic::reduce(&flow, Reduction::Sum, &floats, &array(&[0f32; 2])), &["`sum`"]),
            (dynamic::inclusive_scan(&flow, &halves, &halves), &["does not take `f16`"]),
            (dynamic::exclusive_scan(&flow, &floats, &x), &["`exclusive_scan`", "`out`"]),
            (flow.copy(&floats, &x), &["`copy`", "f32"]),
        ];
        for (result, parts) in refusals {
            assert_eq!(assert_refused(result, parts).file_and_line().unwrap().0, file!(), "{parts:?}");
        }
        assert_refused(floats.as_indices(), &["`floats`", "no list of indices"]);
        assert_eq!((values::<u32>(&x).await?, values::<f32>(&floats).await?), (vec![1], vec![1.0]));
        runtime.shutdown().await.map(drop)
    });
}
