//! Elementwise functions that are declared at run time.

use bytemuck::{bytes_of, cast_slice};
use cutask::dynamic::{Argument, Code, DType, Data, Kernel, Scalar};
use cutask::{Backend, ErrorKind, Place, Result, Runtime};

use super::{array, assert_refused, copied, elements, values};
use crate::support::*;

fn saxpy() -> Result<Kernel> {
    let code = Code::new().prelude("__device__ float times(float a, float b) { return a * b; }");
    let code = code.expression("times(a, x) + y + shift").twin(|spans| {
        // SAFETY: they are the twin's, and the inputs are copied before the output is written.
        let ([a, x, y, shift], out) =
            unsafe { ([0, 1, 2, 3].map(|at| copied::<f32>(&spans[at])), elements::<f32>(&spans[4])) };
        out.iter_mut().enumerate().for_each(|(i, out)| *out = a[0] * x[i] + y[i] + shift[0]);
        Ok(())
    });
    // SAFETY: it only computes.
    unsafe { Kernel::map("saxpy(a: f32, x: [f32], y: [f32], shift: &f32) -> f32", code) }
}

#[test]
fn a_map_runs_into_new_data_in_place_and_in_a_graph() {
    test(async |_, flow| {
        let (map, x, shift) = (saxpy()?, array(&[1f32, 2.0, 3.0]), array(&[0.5f32]));
        for flow in [flow.clone(), flow.on(Place::host())] {
            let (a, y) = (Scalar::new(DType::F32, bytes_of(&2f32))?, array(&[10f32, 20.0, 30.0]));
            let arguments =
                [Argument::Scalar(&a), Argument::Data(&x), Argument::Data(&y), Argument::Data(&shift)];
            let out = Data::unwritten(DType::F32, 3)?;
            map.apply(&flow, &arguments, &out)?;
            map.apply(&flow, &arguments, &y)?;
            assert_eq!([values::<f32>(&out).await?, values(&y).await?], [[12.5, 24.5, 36.5]; 2]);

            let graph = flow.record(|flow| map.apply(flow, &arguments, &y)).await?;
            a.set_in(&graph, bytes_of(&-1f32))?;
            flow.replay(&graph)?;
            assert_eq!(values::<f32>(&y).await?, [12.0, 23.0, 34.0]);
        }
        Ok(())
    });
}

#[test]
fn a_map_is_given_its_index_its_coordinates_and_arrays_of_values() {
    test(async |_, flow| {
        let code =
            Code::new().expression("first + i * 100 + at[0] * steps[0] + at[1] * steps[2]").twin(|spans| {
                let [index, first, shape, steps, out] = spans else { panic!("{spans:?}") };
                assert!(index.is_empty());
                // SAFETY: they are the twin's.
                let (first, shape, steps, out) = unsafe {
                    (copied::<u16>(first), copied::<u64>(shape), copied::<u8>(steps), elements::<u64>(out))
                };
                for (out, i) in out.iter_mut().zip(0..) {
                    let (row, column) = (i / shape[1], i % shape[1]);
                    *out = u64::from(first[0])
                        + i * 100
                        + row * u64::from(steps[0])
                        + column * u64::from(steps[2]);
                }
                Ok(())
            });
        let signature =
            "locate(#[index] i: usize, first: u16, #[index] at: [usize; 2], steps: [u8; 3]) -> u64";
        // SAFETY: it only computes.
        let map = unsafe { Kernel::map(signature, code) }?;
        let arguments = [Argument::Value(cast_slice(&[1000u16])), Argument::Value(&[10, 0, 1])];
        for flow in [flow.clone(), flow.on(Place::host())] {
            let out = Data::unwritten(DType::U64, [2, 3])?;
            map.apply(&flow, &arguments, &out)?;
            assert_eq!(values::<u64>(&out).await?, [1000, 1101, 1202, 1310, 1411, 1512]);
            assert_refused(map.apply(&flow, &arguments, &out.reshape(6)?), &["`at`"]);
        }
        Ok(())
    });
}

#[test]
fn a_map_reads_and_makes_booleans() {
    test(async |_, flow| {
        let code = Code::new().expression("x != flip").twin(|spans| {
            let [x, flip, out] = [0, 1, 2].map(|at| spans[at].address() as *mut u8);
            // SAFETY: `x` is as long as the output, and `flip` is one byte.
            (0..spans[2].len()).for_each(|i| unsafe { *out.add(i) = *x.add(i) ^ *flip });
            Ok(())
        });
        // SAFETY: it only computes.
        let map = unsafe { Kernel::map("differ(x: [bool], flip: bool) -> bool", code) }?;
        let x = Data::from_bytes(DType::Bool, 3, &[0, 1, 0])?;
        map.apply(&flow, &[Argument::Data(&x), Argument::Value(&[1])], &x)?;
        assert_eq!(x.read().await?.bytes().unwrap(), [1, 0, 1]);
        Ok(())
    });
}

#[test]
fn a_map_refuses_wrong_types_and_lengths() {
    test(async |_, flow| {
        let (map, a) = (saxpy()?, Argument::Value(&[0; 4]));
        let [one, two, out] = [1, 2, 2].map(|len| Data::zeros(DType::F32, len).unwrap());
        let (words, [one, two]) = (array(&[0u32; 2]).named("words"), [&one, &two].map(Argument::Data));
        assert_refused(map.apply(&flow, &[a, two, two, one], &words), &["`saxpy`", "`out`", "`words`"]);
        assert_refused(map.apply(&flow, &[a, two, Argument::Data(&words), one], &out), &["`y`", "`words`"]);
        assert_refused(map.apply(&flow, &[a, one, two, one], &out), &["`x`"]);
        assert_refused(map.apply(&flow, &[a, two, two, two], &out), &["`shift`"]);
        assert_refused(map.apply(&flow, &[a, two, two], &out), &["takes 4 arguments"]);
        assert_refused(map.call(&[a, two, two, one]), &["is a map"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_map_compiles_for_every_type() {
    test_with(Runtime::builder().backend(Backend::Host).check_cuda(true), async |runtime, _| {
        let types = "bool u8 u16 u32 u64 usize i8 i16 i32 i64 isize f16 bf16 f32 f64 Complex<f32> Complex<f64> LoopStatus";
        let each = types
            .split(' ')
            .enumerate()
            .map(|(at, it)| format!("a{at}: {it}, b{at}: [{it}], c{at}: &{it}, d{at}: [{it}; 2]"));
        let signature = format!("all({}) -> u8", Vec::from_iter(each).join(", "));
        for (expression, compiles) in [("b1 + d1[1]", true), ("absent", false)] {
            let code = Code::new().prelude("struct LoopStatus { u64 iterations, capped; };");
            // SAFETY: it is never applied.
            let map = unsafe { Kernel::map(&signature, code.expression(expression).twin(|_| Ok(()))) }?;
            match map.prepare(&runtime).await {
                outcome if compiles => outcome?,
                outcome => drop(assert_fails(outcome, ErrorKind::Compile, &["absent"])),
            }
        }
        Ok(())
    });
}
