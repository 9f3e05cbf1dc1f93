//! The libraries' handles, for other calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cutask::linalg::{with_cublas, with_cusolver};
use cutask::{Data, ErrorKind, Place};

use crate::support::*;

#[test]
fn the_cpu_has_no_handles() {
    test(async |_, flow| {
        // SAFETY: the closure uses no data and no handle.
        let task =
            unsafe { flow.on(Place::host()).stream_task((), |context, ()| Ok(with_cublas(context, drop)?)) };
        assert_fails(task?.await, ErrorKind::Unsupported, &["no cuBLAS", "cu_stream"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_stream_keeps_its_handles() {
    alone(async |_, flow| {
        let (seen, x) = (Arc::new(Mutex::new(HashMap::new())), Data::<u8>::zeros(1)?);
        for _ in 0..20 {
            let seen = Arc::clone(&seen);
            // SAFETY: the closure uses no data, and keeps only the handles' addresses.
            let task = unsafe {
                flow.stream_task(x.write(), move |context, _| {
                    let handles =
                        [with_cublas(context, |it| it.addr())?, with_cusolver(context, |it| it.addr())?];
                    assert!(!handles.contains(&0));
                    let stream = context.cu_stream().unwrap().addr();
                    assert_eq!(*seen.lock().unwrap().entry(stream).or_insert(handles), handles);
                    Ok(())
                })
            };
            task?.await?;
        }
        assert!((1..20).contains(&seen.lock().unwrap().len()));
        Ok(())
    });
}
