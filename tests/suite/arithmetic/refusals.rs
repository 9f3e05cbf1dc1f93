//! Bad input, and failures that travel through an operation.

use cutask::ErrorKind::{InvalidInput, NoContents, Overloaded};
use cutask::{Data, ErrorKind, Runtime};

use super::map::{divide, locate, saxpy};
use crate::support::*;

/// Long enough for an operation of several launches.
const LEN: usize = 40_000;

#[test]
fn shapes_are_checked() {
    test(async |runtime, flow| {
        let (wide, tall) = (Data::<f32>::zeros([2, 3])?, Data::zeros([3, 2])?);
        let (out, empty) = (Data::from([5.0]), Data::zeros(0)?);
        assert_fails(flow.sum(&wide, &tall), InvalidInput, &["`sum`", "`out` has 6 elements", file!()]);
        assert_fails(flow.dot(&wide, &tall, &out), InvalidInput, &["`dot`", "[2, 3]", "[3, 2]"]);
        assert_fails(flow.min(&empty, &out), InvalidInput, &["empty data has no min"]);
        assert_fails(flow.max(&empty, &out), InvalidInput, &["empty data has no max"]);
        assert_fails(flow.inclusive_scan(&wide, &tall), InvalidInput, &["[2, 3]", "[3, 2]", file!()]);
        let refused = flow.map(saxpy(1.0, &wide, &tall), &wide);
        assert_fails(refused, InvalidInput, &["`saxpy`", "`y` has the shape [3, 2]", file!()]);
        let pair = Data::from([1.0, 2.0]);
        assert_fails(flow.map(divide(&pair, &pair), &pair), InvalidInput, &["`by` has 2 elements"]);
        let flat = Data::unwritten([2, 3])?;
        assert_fails(flow.map(locate(0), &flat), InvalidInput, &["`at` has 3 coordinates", "[2, 3]"]);
        assert_fails(flow.sum(&out, &out), InvalidInput, &["also uses it"]);
        assert_eq!(contents(&out).await?, [5.0]);
        let report = runtime.shutdown().await?;
        assert_eq!(report.cpu_tasks() + report.gpu_tasks(), 0);
        Ok(())
    });
}

#[test]
fn a_refused_operation_launches_nothing() {
    test(async |runtime, flow| {
        let (ours, out) = (Data::<f32>::zeros(LEN)?, Data::from([5.0]));
        let blank = Data::unwritten(LEN)?.named("blank");
        assert_fails(flow.sum(&blank, &out), NoContents, &["`blank`"]);
        assert_fails(flow.exclusive_scan(&blank, &ours), NoContents, &["`blank`"]);
        assert_fails(flow.exclusive_scan(&blank, &blank), NoContents, &["`blank`"]);
        assert_fails(flow.map(saxpy(1.0, &ours, &blank), &blank), NoContents, &["`blank`"]);

        let (other, theirs) = (Runtime::new().await?.flow(), Data::zeros(LEN)?);
        other.sum(&theirs, &out)?.await?;
        assert_fails(flow.sum(&ours, &out), InvalidInput, &["another runtime"]);
        assert_fails(flow.inclusive_scan(&ours, &theirs), InvalidInput, &["another runtime"]);
        other.prefetch(&ours)?.await?;
        let report = runtime.shutdown().await?;
        assert_eq!(report.cpu_tasks() + report.gpu_tasks(), 0);
        Ok(())
    });
}

#[test]
fn an_operation_is_admitted_whole_or_not_at_all() {
    test_with(Runtime::builder().max_held(2), async |runtime, flow| {
        let (x, out) = (Data::from(vec![1u32; LEN]), Data::unwritten(1)?);
        let permit = flow.reserve(2).await?;
        assert_fails(runtime.flow().sum(&x, &out), Overloaded, &["`sum`"]);
        assert_fails(runtime.flow().inclusive_scan(&x, &x), Overloaded, &["`inclusive_scan`"]);
        permit.inclusive_scan(&x, &x)?;
        permit.max(&x, &out)?;
        assert_eq!(permit.remaining(), 0);
        assert_eq!(contents(&out).await?, [LEN as u32]);
        Ok(())
    });
}

#[test]
fn a_failure_travels_through() {
    test(async |_, flow| {
        let (x, sums, out) = (Data::<f32>::zeros(LEN)?, Data::zeros(LEN)?, Data::zeros(1)?);
        flow.try_host(x.write(), |_| async { Err::<(), _>("no such file") })?;
        flow.inclusive_scan(&x, &sums)?;
        assert_fails(flow.norm(&sums, &out)?.await, ErrorKind::Task, &["`norm`", "no such file"]);
        assert_fails(out.read().await, ErrorKind::Task, &["no such file"]);

        flow.sum(&Data::from(vec![1.0f32; LEN]), &out)?;
        assert_eq!(contents(&out).await?, [LEN as f32]);
        Ok(())
    });
}
