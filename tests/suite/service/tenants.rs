//! What recycled memory shows.

use cutask::{Data, Grid, Place, Runtime};

use crate::support::{contents, test, test_with, until};

cutask::kernel! {
    // SAFETY: it touches no memory.
    unsafe fn leave_alone(x: &out [u8]);
    cuda = "__global__ void leave_alone(unsigned char*, size_t) {}";
    host = |_| {};
}

#[test]
fn device_memory_is_zeroed_between_uses_only_on_request() {
    for (zeroes, seen) in [(true, 0), (false, 7)] {
        for len in [1000, 3 << 20] {
            test_with(Runtime::builder().zero_memory(zeroes), async |runtime, flow| {
                flow.fill(&Data::unwritten(len)?, 7u8)?.await?;
                until(|| runtime.usage(&Place::default()).unwrap().cached() >= len).await;
                let next = Data::unwritten(len)?;
                flow.launch(leave_alone(&next), Grid::over(1))?;
                assert!(contents(&next).await?.iter().all(|&byte| byte == seen));
                Ok(())
            });
        }
    }
}

#[test]
fn recycled_host_memory_is_blank() {
    test(async |runtime, _| {
        for len in [1000, 3 << 20].repeat(3) {
            let (data, parts) = (runtime.pinned::<u8>(len)?, runtime.pinned::<u8>(len)?);
            for mut guard in [data.overwrite().await?, parts.rows(1..)?.overwrite().await?] {
                assert!(guard.iter().all(|&byte| byte == 0));
                guard.fill(7);
            }
        }
        Ok(())
    });
}
