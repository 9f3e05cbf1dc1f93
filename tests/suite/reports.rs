//! Choosing a backend, and telling where work ran.

use cutask::{Backend, Data, ErrorKind, Runtime};

use crate::support::kernels::increment;
use crate::support::*;

#[test]
fn the_report_counts_work_where_it_ran() {
    test(async |runtime, flow| {
        let x = Data::from([0u32; 10]);
        for _ in 0..3 {
            increment(&flow, &x)?;
        }
        flow.host_blocking(x.read(), drop)?;
        let report = runtime.shutdown().await?;
        let on_gpu = runtime.backend() == Backend::Cuda;
        assert_eq!((report.gpu_tasks(), report.cpu_tasks()), if on_gpu { (3, 0) } else { (0, 3) });
        assert_eq!((report.host_tasks(), report.failed_tasks()), (1, 0));
        assert_eq!((report.bytes_uploaded(), report.bytes_downloaded()), (40, 40));
        assert!(report.first_gpu_error().is_none());
        assert_eq!(report.backend(), runtime.backend());
        assert!(report.to_string().contains(runtime.devices()[0].name()), "{report}");
        Ok(())
    });
}

#[test]
fn the_cpu_stands_in_for_hidden_devices_and_says_why() {
    with_env(&[("CUTASK_BACKEND", ""), ("CUDA_VISIBLE_DEVICES", "")], || {
        let report = block_on(Runtime::new()).report();
        assert_eq!(report.backend(), Backend::Host);
        assert!(report.to_string().contains(&report.unavailable().unwrap().to_string()), "{report}");
    });
}

#[test]
fn a_forced_cpu_is_no_fallback() {
    with_env(&[("CUTASK_BACKEND", "host")], || {
        let report = block_on(Runtime::new()).report();
        assert_eq!(report.backend(), Backend::Host);
        assert!(report.unavailable().is_none());
    });
}

#[test]
fn forcing_cuda_needs_a_device_and_the_builder_wins() {
    with_env(&[("CUTASK_BACKEND", "cuda"), ("CUDA_VISIBLE_DEVICES", "")], || {
        assert_fails(futures::executor::block_on(Runtime::new()), ErrorKind::Unavailable, &[]);
        assert_eq!(block_on(Runtime::builder().backend(Backend::Host).build()).backend(), Backend::Host);
    });
}

#[test]
fn an_unknown_backend_is_an_error() {
    with_env(&[("CUTASK_BACKEND", "metal")], || {
        let built = futures::executor::block_on(Runtime::new());
        assert_fails(built, ErrorKind::InvalidInput, &["CUTASK_BACKEND", "metal"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_the_default_and_describes_itself() {
    with_env(&[("CUTASK_BACKEND", "")], || {
        let runtime = block_on(Runtime::new());
        assert_eq!((runtime.backend(), runtime.devices().len()), (Backend::Cuda, cutask::device_count()));
        assert!(runtime.report().unavailable().is_none());
        for device in runtime.devices() {
            assert!(!device.name().is_empty() && device.memory() > 1 << 28, "{device:?}");
            assert!(device.compute_capability() >= Some((5, 0)) && device.processors() > 0, "{device:?}");
        }
    });
}
