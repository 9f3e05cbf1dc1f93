//! What is refused at submission, with nothing changed.

use cutask::{Backend, Data, ErrorKind, Flow, Grid, Place, Result, Runtime, Token};

use crate::support::kernels::{add, fill, increment, sum};
use crate::support::*;

/// Asserts a refusal that names `task` and the line of this call.
#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, task: &str) -> String {
    let here = std::panic::Location::caller();
    let error = assert_fails(result, kind, &[task, &format!("{}:{}", here.file(), here.line())]);
    assert_eq!(error.task(), Some(task));
    assert_eq!(error.call_site().map(|site| site.line()), Some(here.line()));
    error.to_string()
}

/// Asserts that `x` still holds one 1 and is usable, and that nothing has failed.
async fn assert_unchanged(runtime: &Runtime, flow: &Flow, x: &Data<u32>) -> Result<()> {
    increment(flow, x)?;
    flow.fence().await?;
    assert_eq!(contents(x).await?, [2]);
    assert_eq!(runtime.shutdown().await?.failed_tasks(), 0);
    Ok(())
}

#[test]
fn data_that_is_written_cannot_be_used_twice() {
    test(async |runtime, flow| {
        let (x, y, one) = (Data::from([1u32]).named("twice"), Data::from([5u32]), Grid::over(1));
        let (alias, token) = (x.clone().reshape([1, 1])?, Token::new());
        let message = refused(flow.launch(sum(&y, &x, &x), one), ErrorKind::InvalidInput, "sum");
        assert!(message.contains("`twice`"), "{message}");
        refused(flow.launch(sum(&alias, &y, &x), one), ErrorKind::InvalidInput, "sum");
        let call = add(1, &x).with((token.read(), token.write()));
        refused(flow.launch(call, one), ErrorKind::InvalidInput, "add");
        let listed = flow.host_blocking(vec![x.write(), y.write(), x.write()], drop);
        assert_eq!(
            assert_fails(listed, ErrorKind::InvalidInput, &["twice"]).call_site().unwrap().file(),
            file!()
        );

        flow.launch(sum(&x, &x, &y), one)?;
        assert_eq!(contents(&y).await?, [2]);
        assert_unchanged(&runtime, &flow, &x).await
    });
}

#[test]
fn a_bad_grid_is_refused() {
    test(async |runtime, flow| {
        let (x, fresh) = (Data::from([1u32]), Data::<u32>::unwritten(1)?);
        for grid in [
            Grid::new(1, 0),
            Grid::new(1, 1025),
            Grid::new(1, [32, 32, 2]),
            Grid::new(1, [1, 1, 65]),
            Grid::new([1, 65_536], 1),
            Grid::over(usize::MAX),
            Grid::over(1).shared_memory(1 << 20),
        ] {
            refused(flow.launch(add(1, &x), grid), ErrorKind::InvalidInput, "add");
            refused(flow.launch(fill(1, &fresh), grid), ErrorKind::InvalidInput, "fill");
        }
        refused(increment(&flow, &fresh), ErrorKind::NoContents, "add");
        assert_unchanged(&runtime, &flow, &x).await
    });
}

#[test]
fn a_shape_that_overflows_is_refused() {
    assert_fails(Data::<u8>::zeros([usize::MAX, 2]), ErrorKind::InvalidInput, &[]);
    assert_fails(Data::<u64>::unwritten(usize::MAX / 4), ErrorKind::InvalidInput, &[]);
    // The product wraps round to the true length.
    assert_fails(Data::from([0u8; 2]).reshape([(1 << 63) + 1, 2]), ErrorKind::InvalidInput, &[]);
    test(async |runtime, _| {
        assert_fails(runtime.pinned::<u32>([1 << 32, 1 << 32]), ErrorKind::InvalidInput, &[]);
        Ok(())
    });
}

#[test]
fn a_kernel_needs_code_for_its_place() {
    cutask::kernel! {
        // SAFETY: it does nothing.
        unsafe fn only_cuda(x: &mut [u32]);
        cuda = "__global__ void only_cuda(unsigned*, size_t) {}";
    }
    cutask::kernel! {
        // SAFETY: it is safe Rust.
        unsafe fn only_host(x: &mut [u32]);
        host = |x| x.fill(9);
    }
    test(async |runtime, flow| {
        let (x, one) = (Data::from([1u32]), Grid::over(1));
        if runtime.backend() == Backend::Host {
            refused(flow.launch(only_cuda(&x), one), ErrorKind::Unsupported, "only_cuda");
        } else {
            refused(flow.launch(only_host(&x), one), ErrorKind::Unsupported, "only_host");
        }
        assert_unchanged(&runtime, &flow, &x).await
    });
}

#[test]
fn reading_what_nothing_wrote_is_refused() {
    test(async |runtime, flow| {
        let (x, blank) = (Data::from([1u32]), Data::<u32>::unwritten(1)?.named("blank"));
        let message =
            refused(flow.launch(sum(&blank, &blank, &x), Grid::over(1)), ErrorKind::NoContents, "sum");
        assert!(message.contains("`blank`"), "{message}");
        assert_fails(flow.prefetch(&blank), ErrorKind::NoContents, &["`blank`"]);
        assert_unchanged(&runtime, &flow, &x).await
    });
}

#[test]
fn every_device_below_the_count_launches_and_the_next_is_refused() {
    test(async |runtime, flow| {
        let (count, x, y) = (runtime.devices().len(), Data::from([1u32]), Data::from([0u32]));
        for index in 0..count {
            increment(&flow.on(Place::device(index)), &y)?;
        }
        assert_eq!(contents(&y).await?, [count as u32]);

        let (beyond, empty) = (flow.on(Place::device(count)), Data::<u32>::zeros(0)?);
        refused(increment(&beyond, &x), ErrorKind::Unavailable, "add");
        refused(increment(&beyond, &empty), ErrorKind::Unavailable, "add");
        assert_fails(runtime.device_fence(count), ErrorKind::Unavailable, &[]);
        let missing = Runtime::builder().backend(Backend::Cuda).gpus([cutask::device_count()]);
        assert_fails(missing.build().await, ErrorKind::Unavailable, &[]);
        assert_unchanged(&runtime, &flow, &x).await
    });
}

#[test]
fn data_stays_with_the_runtime_that_first_accepts_it() {
    test(async |runtime, flow| {
        let (x, y, other) = (Data::from([1u32]), Data::from([0u32]), Runtime::new().await?.flow());
        flow.prefetch(&x)?;
        refused(other.launch(sum(&x, &x, &y), Grid::over(1)), ErrorKind::InvalidInput, "sum");
        // The refusal did not bind `y`.
        increment(&flow, &y)?;
        assert_unchanged(&runtime, &flow, &x).await
    });
}

#[test]
fn nothing_is_accepted_after_shutdown() {
    test(async |runtime, flow| {
        let (x, empty) = (Data::from([1u32]), Data::<u32>::zeros(0)?);
        runtime.shutdown().await?;
        refused(increment(&flow, &x), ErrorKind::Shutdown, "add");
        refused(increment(&runtime.flow(), &empty), ErrorKind::Shutdown, "add");
        assert_fails(flow.host(x.write(), |_| async {}), ErrorKind::Shutdown, &[file!()]);
        assert_fails(flow.reserve(1).await, ErrorKind::Shutdown, &[]);
        assert_fails(runtime.prepare(add::kernel()).await, ErrorKind::Shutdown, &[]);
        assert_eq!(contents(&x).await?, [1]);
        Ok(())
    });
}
