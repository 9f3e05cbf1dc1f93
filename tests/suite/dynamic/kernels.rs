//! Kernels that are declared at run time.

use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice};
use cutask::dynamic::{Argument, Code, DType, Data, Kernel, Scalar, Span};
use cutask::{Backend, BoxError, Error, ErrorKind, Flow, Grid, Place, Result, Runtime, Task};

use super::{array, assert_refused, copied, elements, owners_dropped, values};
use crate::support::kernels::MODULE;
use crate::support::*;

/// `x += amount`, with a twin that owns `state`.
fn add(state: &Arc<()>) -> Result<Kernel> {
    let state = Arc::clone(state);
    let code = Code::new().module(MODULE.clone()).entry("add").twin(move |spans| {
        let _ = &state;
        // SAFETY: they are the twin's.
        let (amount, x) = unsafe { (copied::<u32>(&spans[0])[0], elements::<u32>(&spans[1])) };
        x.iter_mut().for_each(|x| *x += amount);
        Ok(())
    });
    // SAFETY: every index is checked against its length.
    unsafe { Kernel::new("plus(amount: u32, x: &mut [u32])", code) }
}

#[track_caller]
fn launch(flow: &Flow, kernel: &Kernel, amount: Argument<'_>, x: &Data) -> Result<Task> {
    let call = kernel.call(&[amount, Argument::Data(x)])?;
    // SAFETY: it takes no raw pointer.
    unsafe { flow.launch_unchecked(call, Grid::over(x.len())) }
}

const THREE: Argument<'_> = Argument::Value(&3u32.to_ne_bytes());

#[test]
fn a_kernel_lasts_as_long_as_its_tasks_and_is_then_freed() {
    test(async |runtime, flow| {
        let (state, x) = (Arc::new(()), array(&[1u32, 2]));
        let (release, _) = stall(&flow, x.write())?;
        for place in [Place::device(0), Place::host(), Place::device(0)] {
            launch(&flow.on(place), &add(&state)?, THREE, &x)?;
        }
        assert_eq!(Arc::strong_count(&state), 4);
        drop(release);
        assert_eq!(values::<u32>(&x).await?, [10, 11]);
        while Arc::strong_count(&state) > 1 {
            runtime.trim().await;
        }
        Ok(())
    });
}

#[test]
fn a_graph_keeps_its_kernel_and_changes_its_scalar() {
    test(async |runtime, flow| {
        let (state, x, amount) = (Arc::new(()), array(&[0u32]), Scalar::new(DType::U32, bytes_of(&1u32))?);
        let kernel = add(&state)?;
        kernel.prepare(&runtime).await?;
        let graph = flow.record(|flow| launch(flow, &kernel, Argument::Scalar(&amount), &x)).await?;
        drop(kernel);
        runtime.trim().await;
        owners_dropped(&runtime).await?;
        assert_eq!(Arc::strong_count(&state), 2);

        flow.replay(&graph)?;
        amount.set_in(&graph, bytes_of(&20u32))?;
        flow.replay(&graph)?;
        assert_eq!(values::<u32>(&x).await?, [21]);
        drop(graph);
        while Arc::strong_count(&state) > 1 {
            runtime.trim().await;
        }
        Ok(())
    });
}

#[test]
fn every_form_of_parameter_reaches_the_code_and_the_twin() {
    fn twin(spans: &[Span]) -> Result<(), BoxError> {
        let [scale, from, weights, bias, offset, to, count] = spans else { panic!("{spans:?}") };
        let [from_leading, leading] = [from, to].map(|it| it.leading_dimension().unwrap());
        let &[rows, columns] = to.shape() else { panic!("{to:?}") };
        assert!(to.is_writable() && !from.is_writable());
        // SAFETY: the spans are the twin's, and it stays within the rows of the tiles.
        unsafe {
            let (scale, weights) = (u32::from(copied::<u8>(scale)[0]), copied::<u16>(weights));
            let added = copied::<u32>(bias)[0] + copied::<u32>(offset)[0];
            for (row, column) in (0..rows * columns).map(|i| (i / columns, i % columns)) {
                let value = *(from.address() as *const u32).add(row * from_leading + column);
                *(to.address() as *mut u32).add(row * leading + column) =
                    value * scale + u32::from(weights[column % 3]) + added;
                elements::<u32>(count)[0] += 1;
            }
        }
        Ok(())
    }
    test(async |_, flow| {
        let signature = "everything(scale: u8, from: &Tile<u32>, weights: [u16; 3], #[symbol] bias: &[u32],
            offset: *const u32, to: &out Tile<u32>, count: &acc [u32])";
        // SAFETY: it is launched only below, with tiles of one shape and one element for the rest.
        let kernel =
            unsafe { Kernel::new(signature, Code::new().module(include_str!("kernels.cu")).twin(twin)) }?;
        let from = array(&[0u32, 1, 2, 3, 4, 5, 6, 7]).reshape([2, 4])?.tile(.., 1..)?;
        let (bias, offset, count) = (array(&[1000u32]), array(&[10_000u32]), array(&[0u32]));
        for place in [Place::device(0), Place::host()] {
            let all = Data::zeros(DType::U32, [2, 5])?;
            let to = all.tile(.., 1..4)?;
            let call = kernel.call(&[
                Argument::Value(&[2]),
                Argument::Tile(&from),
                Argument::Value(cast_slice(&[100u16, 200, 300])),
                Argument::Data(&bias),
                Argument::Data(&offset),
                Argument::Tile(&to),
                Argument::Data(&count),
            ])?;
            // SAFETY: `offset` has the one element that is read.
            unsafe { flow.on(place).launch_unchecked(call, Grid::over(6)) }?;
            assert_eq!(
                values::<u32>(&all).await?,
                [0, 11_102, 11_204, 11_306, 0, 0, 11_110, 11_212, 11_314, 0]
            );
        }
        assert_eq!(values::<u32>(&count).await?, [12]);
        Ok(())
    });
}

#[test]
fn arguments_are_checked_against_the_signature() {
    test(async |_, flow| {
        let (kernel, x, floats) = (add(&Arc::default())?, array(&[1u32]), array(&[1f32]).named("floats"));
        let (data, scalar) = (Argument::Data(&x), Scalar::new(DType::I32, &[0; 4])?);
        let [tile, float_tile] = [&x, &floats].map(|it| it.reshape([1, 1]).unwrap().tile(.., ..).unwrap());
        let wrong: [(&[_], &[_]); _] = [
            (&[THREE], &["takes 2 arguments", "given 1"]),
            (&[THREE, data, data], &["takes 2 arguments", "given 3"]),
            (&[data, data], &["`amount`", "given data"]),
            (&[Argument::Value(&[0; 8]), data], &["`amount`", "8 bytes", "in 4 bytes"]),
            (&[Argument::Scalar(&scalar), data], &["`amount`", "`i32`", "`u32`"]),
            (&[THREE, Argument::Data(&floats)], &["`x`", "`floats`", "`f32`"]),
            (&[THREE, Argument::Tile(&tile)], &["`x`", "given a tile"]),
            (&[THREE, THREE], &["`x`", "pass data of `u32`"]),
        ];
        for (arguments, parts) in wrong {
            assert_eq!(assert_refused(kernel.check(arguments), parts).task(), Some("plus"));
            assert_eq!(assert_refused(kernel.call(arguments), parts).file_and_line().unwrap().0, file!());
        }
        assert_refused(kernel.apply(&flow, &[THREE, data], &x), &["is a kernel"]);
        x.freeze();
        assert_refused(launch(&flow, &kernel, THREE, &x), &["frozen"]);

        // SAFETY: it is never launched.
        let other = unsafe { Kernel::new("other(pair: [i32; 2], tile: &Tile<u32>)", Code::new()) }?;
        let pair = Argument::Value(&[0; 8]);
        other.check(&[pair, Argument::Tile(&tile)])?;
        assert_refused(
            other.check(&[Argument::Scalar(&scalar), Argument::Tile(&tile)]),
            &["`pair`", "8 bytes"],
        );
        assert_refused(other.check(&[pair, Argument::Tile(&float_tile)]), &["`tile`", "`floats`"]);
        assert_refused(other.check(&[pair, data]), &["pass a tile of `u32`"]);
        Ok(())
    });
}

#[test]
fn a_kernel_with_no_code_for_its_place_is_unsupported() {
    test(async |_, flow| {
        let x = array(&[1u32]);
        for (code, place) in
            [(Code::new(), Place::device(0)), (Code::new().module(MODULE.clone()), Place::host())]
        {
            // SAFETY: every index is checked against its length.
            let kernel = unsafe { Kernel::new("add(amount: u32, x: &mut [u32])", code) }?;
            let outcome = async { launch(&flow.on(place), &kernel, THREE, &x)?.await };
            assert_fails(outcome.await, ErrorKind::Unsupported, &["`add`"]);
        }
        Ok(())
    });
}

#[test]
fn a_twin_that_fails_or_panics_fails_its_device() {
    for panics in [false, true] {
        test_with(Runtime::builder().backend(Backend::Host).check_cuda(false), async |runtime, flow| {
            let code = Code::new()
                .twin(move |_| if panics { panic!("oops") } else { Err(Error::other("oops").into()) });
            // SAFETY: it touches nothing.
            let kernel = unsafe { Kernel::new("broken(amount: u32, x: &mut [u32])", code) }?;
            let task = launch(&flow, &kernel, THREE, &array(&[1u32]))?;
            assert_fails(task.await, ErrorKind::DeviceFault, &["oops"]);
            assert_eq!(runtime.device_failure(0).await.kind(), ErrorKind::DeviceFault);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_signature_is_checked_against_its_source() {
    test_with(Runtime::builder().check_cuda(true), async |runtime, _| {
        let code = Code::new().module(MODULE.clone()).twin(|_| Ok(()));
        // SAFETY: it is never launched.
        let kernel = unsafe { Kernel::new("add(amount: f32, x: &mut [u32])", code) }?;
        assert_fails(kernel.prepare(&runtime).await, ErrorKind::Signature, &["amount"]);
        Ok(())
    });
}
