//! Stream tasks that stay in their closures take no stream from other work.

use std::sync::{Mutex, mpsc};

use cutask::{Data, Flow, Priority, Result, Task};
use tokio::sync::mpsc::unbounded_channel;

use crate::support::kernels::increment;
use crate::support::{contents, test};

/// Returns once a new stream task is inside its closure. It stays there until the sender is dropped.
async fn occupy(flow: &Flow) -> Result<(mpsc::Sender<()>, Task)> {
    let ((enter, mut entered), (release, released)) = (unbounded_channel(), mpsc::channel());
    let released = Mutex::new(released);
    // SAFETY: the closure issues nothing.
    let task = unsafe {
        flow.stream_task((), move |_, ()| {
            enter.send(())?;
            let _ = released.lock().unwrap().recv();
            Ok(())
        })
    }?;
    assert_eq!(entered.recv().await, Some(()));
    Ok((release, task))
}

fn other_work_goes_on(closures: &[(Priority, usize)]) {
    test(async |_, flow| {
        let mut open = Vec::new();
        for &(priority, count) in closures {
            for _ in 0..count {
                open.push(occupy(&flow.priority(priority)).await?);
            }
        }
        for priority in [Priority::High, Priority::Normal, Priority::Low] {
            // An upload, a kernel, a copy on the device and a download.
            let (flow, x, y) = (flow.priority(priority), Data::from([1, 2]), Data::unwritten(2)?);
            increment(&flow, &x)?;
            flow.copy(&x, &y)?;
            assert_eq!(contents(&y).await?, [2, 3]);
        }
        for (release, task) in open {
            release.send(()).expect("the closure has ended early");
            task.await?;
        }
        Ok(())
    });
}

#[test]
fn kernels_and_copies_pass_eight_open_closures() {
    other_work_goes_on(&[(Priority::Normal, 8)]);
}

#[test]
fn kernels_and_copies_pass_four_open_closures_of_high_priority() {
    other_work_goes_on(&[(Priority::High, 4)]);
}

#[test]
fn kernels_and_copies_pass_open_closures_of_every_priority() {
    other_work_goes_on(&[(Priority::High, 4), (Priority::Normal, 8), (Priority::Low, 4)]);
}
