//! Memory with an owner of its own.

use std::sync::Arc;

use cutask::{Allocation, Data, ErrorKind, Grid, Place, Result, Runtime};

use crate::support::kernels::{fill, increment};
use crate::support::{assert_fails, contents, is_pending, stall, test, test_with, two_devices, until};

struct Owner(Allocation, Arc<()>);

async fn adopted(runtime: &Runtime, witness: &Arc<()>) -> Result<(Data<u32>, u64)> {
    let owner = Owner(runtime.allocate(&Place::default(), 16).await?, Arc::clone(witness));
    let address = owner.0.address();
    // SAFETY: the allocation has room for four elements, and nothing else uses it.
    Ok((unsafe { runtime.adopt_raw(0, address, [2, 2], owner, None) }?, address))
}

#[test]
fn it_is_used_in_place_and_given_back_with_the_latest_contents() {
    test_with(two_devices(0), async |runtime, flow| {
        let (x, address) = adopted(&runtime, &Arc::default()).await?;
        flow.launch(fill(5, &x), Grid::over(4))?.await?;
        assert_eq!(runtime.usage(&Place::default())?.live(), 256);
        increment(&flow.on(Place::device(1)), &x)?;
        x.rows(1..)?.write().await?[0] = 9;

        assert_fails(x.give_back::<String>().await, ErrorKind::InvalidInput, &["String"]);
        let (release, _) = stall(&flow, x.read())?;
        let mut back = Box::pin(x.give_back::<Owner>());
        assert!(is_pending(&mut back).await);
        drop(release);
        drop(back);
        let owner = x.give_back::<Owner>().await?;
        assert_eq!((owner.0.address(), Arc::strong_count(&owner.1)), (address, 1));
        assert_fails(x.read().await, ErrorKind::NoContents, &[]);
        assert_fails(x.give_back::<Owner>().await, ErrorKind::InvalidInput, &["given back already"]);

        flow.launch(fill(1, &x), Grid::over(4))?.await?;
        // SAFETY: as at first.
        let again = unsafe { runtime.adopt_raw::<u32, _>(0, address, 4, owner, None) }?;
        assert_eq!(contents(&again).await?, [6, 6, 9, 6]);
        Ok(())
    });
}

#[test]
fn the_owner_outlives_the_last_task() {
    test(async |runtime, flow| {
        let (witness, gate) = (Arc::new(()), cutask::Token::new());
        let (x, _) = adopted(&runtime, &witness).await?;
        let (release, _) = stall(&flow, gate.write())?;
        let task = flow.launch(fill(1, &x).with(gate.read()), Grid::over(4))?;
        drop(x);
        assert_eq!(Arc::strong_count(&witness), 2);
        drop(release);
        task.await?;
        until(|| Arc::strong_count(&witness) == 1).await;
        Ok(())
    });
}

#[test]
fn a_refusal_returns_the_owner_and_a_failed_give_back_keeps_the_data() {
    test(async |runtime, flow| {
        for (device, address, part) in [(0, 2, "aligned"), (64, 256, "no device 64")] {
            // SAFETY: it is refused before the memory is touched.
            let refused =
                unsafe { runtime.adopt_raw::<u32, _>(device, address, 1, "owner", None) }.unwrap_err();
            assert!(refused.error().to_string().contains(part), "{refused}");
            assert_eq!(refused.into_inner(), "owner");
        }
        let (x, _) = adopted(&runtime, &Arc::default()).await?;
        flow.launch(fill(3, &x), Grid::over(4))?;
        let resident = flow.keep_resident(&x).await?;
        assert_fails(x.give_back::<Owner>().await, ErrorKind::InvalidInput, &["resident"]);
        assert_eq!(contents(&x).await?, [3; 4]);
        drop(resident);
        x.give_back::<Owner>().await.map(drop)
    });
}

#[test]
fn empty_memory_comes_back_and_an_absent_device_is_never_fallen_back_from() {
    crate::support::test_with(Runtime::builder().fallback(true), async |runtime, flow| {
        runtime.prepare(fill::kernel()).await?;
        // SAFETY: there are no elements.
        let adopt = |device| unsafe { runtime.adopt_raw::<u32, _>(device, 0, 0, "owner", None) };
        assert_eq!(adopt(99).unwrap_err().error().kind(), ErrorKind::Unavailable);
        let x = adopt(0)?;
        flow.launch(fill(1, &x), Grid::over(1))?.await?;
        assert_eq!(x.give_back::<&str>().await?, "owner");
        Ok(())
    });
}
