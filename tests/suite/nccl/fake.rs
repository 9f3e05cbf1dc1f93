//! Running a test in a process that has a fake NCCL, and usually a fake driver too.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use cutask::{Data, Flow, Result, Runtime};

use crate::fake_gpu::{Fake, HEADER, symbol};
use crate::support::until;

const NCCL: Fake = Fake { source: include_str!("fake_nccl.c"), defines: &[], names: &["libnccl.so.2"] };

/// Runs `body` on the two GPUs of a fake driver.
pub fn faked(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    NCCL.with_driver(body);
}

/// `defines` configure the fake NCCL.
pub fn faked_with(defines: &[&str], body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    Fake { defines, ..NCCL }.with_driver(body);
}

/// Runs `body` on a real GPU, opened twice, with a fake NCCL that cannot move data.
pub fn half_faked(body: impl AsyncFnOnce(Runtime, Flow) -> Result<()>) {
    let source = &[HEADER, include_str!("real_streams.c"), NCCL.source].concat();
    Fake { source, ..NCCL }.run(std::any::type_name_of_val(&body), async || {
        let runtime = Runtime::builder().gpus([0, 0]).build().await?;
        body(runtime.clone(), runtime.flow()).await
    });
}

fn variable(name: &str) -> &'static AtomicI32 {
    // SAFETY: every variable of the fakes is an `_Atomic int`.
    unsafe { AtomicI32::from_ptr(symbol(&format!("fake_{name}"))) }
}

pub fn get(name: &str) -> i32 {
    variable(name).load(SeqCst)
}

pub fn set(name: &str, value: i32) {
    variable(name).store(value, SeqCst);
}

/// Waits until a variable has this value.
pub async fn reaches(name: &str, value: i32) {
    until(|| get(name) == value).await;
}

/// A task that writes `x`, and stays on its stream until `open` is set.
pub fn hold(flow: &Flow, x: &Data<i32>) -> Result<cutask::Task> {
    // SAFETY: that is the function's type, and its work touches no data.
    unsafe {
        let hold = symbol::<unsafe extern "C" fn(*mut c_void)>("fake_hold");
        flow.stream_task(x.write(), move |context, _| {
            hold(context.cu_stream().unwrap());
            Ok(())
        })
    }
}
