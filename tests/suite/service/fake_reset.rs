//! Somebody else resets the primary context. The fake aborts if a handle from before is used.

use cutask::{Data, ErrorKind, Runtime};

use crate::fake_gpu::{self, Fake};
use crate::support::{assert_fails, contents, stall};

#[test]
fn the_old_runtime_fails_and_a_new_one_works() {
    Fake::default().with_driver(async |runtime, flow| {
        let (small, large, held) = (Data::from([1]), Data::from(vec![2; 1 << 20]), Data::from([3]));
        let (pinned, lost) = (runtime.pinned::<u8>(1 << 20)?, Data::<u8>::unwritten(1)?);
        pinned.overwrite().await?.fill(4);
        flow.prefetch(&small)?;
        flow.prefetch(&large)?;
        flow.prefetch(&pinned)?;
        // SAFETY: it issues nothing, and nothing reads the data.
        unsafe { flow.stream_task(lost.overwrite(), |_, _| Ok(())) }?;
        flow.fence().await?;
        let (guard, (_never, _)) = (pinned.read().await?, stall(&runtime.flow(), held.write())?);
        let behind = flow.prefetch(&held)?;

        // SAFETY: that is its type.
        unsafe { fake_gpu::symbol::<extern "C" fn()>("fake_reset")() };
        let next = async { flow.prefetch(&Data::from([5]))?.await }.await;
        for result in [next, behind.await, Err(runtime.device_failure(0).await), lost.read().await.map(drop)]
        {
            assert_fails(result, ErrorKind::DeviceFault, &["reset", "new runtime"]);
        }
        assert_eq!((contents(&small).await?[0], contents(&large).await?[0], guard[0]), (1, 2, 4));

        let (fresh, x) = (Runtime::new().await?, Data::from(vec![6; 1 << 20]));
        fresh.flow().prefetch(&x)?;
        // SAFETY: it issues nothing.
        unsafe { fresh.flow().stream_task(x.write(), |_, _| Ok(())) }?;
        assert!(contents(&x).await? == vec![6; 1 << 20]);
        assert_eq!(fresh.shutdown().await?.bytes_downloaded(), 4 << 20);
        Ok(())
    });
}
