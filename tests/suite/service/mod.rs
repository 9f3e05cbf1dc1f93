//! What a service that runs for months relies on.

mod cancel;
mod chains;
#[cfg(target_os = "linux")]
mod fake_reset;
mod fallback;
mod faults;
mod gated_pacing;
mod gpu_planted;
mod hostile;
mod slow;
mod tenants;
mod terms;

use cutask::{Data, Flow, Grid, Result, Task};

cutask::kernel! {
    // SAFETY: its one bad access is to an address that no memory has, which fails the device.
    unsafe fn crash(how: u32, x: &mut [u32]);
    cuda = r#"
        __global__ void crash(unsigned how, unsigned* x, size_t n) {
            if (how == 0) __trap();
            if (how == 1) *(volatile unsigned*)8 = 1;
            assert(how != 2);
        }"#;
    host = |_, _| panic!("a trap");
}

/// Fails the flow's device by a trap, an illegal address or an assert.
fn fail_device(flow: &Flow, how: u32, x: &Data<u32>) -> Result<Task> {
    flow.launch(crash(how, x), Grid::over(1))
}
