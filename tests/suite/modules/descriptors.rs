//! Arguments that hold the address of their data.

use std::sync::Arc;

use cutask::cudarc::driver::{CudaContext, sys};
use cutask::{BoxError, Data, ErrorKind, Grid};

use super::{compile, on_gpu};
use crate::support::gate::Gate;
use crate::support::*;

const SOURCE: &str = include_str!("descriptors.cu");
const COLUMNS: usize = 64;

cutask::kernel! {
    // SAFETY: it checks the length, and the texture clamps.
    unsafe fn between(image: &Descriptor<u64>, out: &out [f32]);
    cuda = SOURCE;
    host = |_, _| unreachable!();
}

cutask::kernel! {
    // SAFETY: the map bounds what it stores.
    unsafe fn store_box(map: &mut Descriptor<[u64; 16]>);
    cuda = SOURCE;
    host = |_| unreachable!();
}

cutask::kernel! {
    // SAFETY: its descriptor is the address of a `u32`.
    unsafe fn double(address: &mut Descriptor<u64>);
    cuda = "__global__ void double_it(size_t address) { *(unsigned*)address *= 2; }";
    entry = "double_it";
    // SAFETY: as above.
    host = |address| unsafe { *(address as *mut u32) *= 2 };
}

#[test]
#[ignore = "needs NVRTC"]
fn the_sources_compile() {
    compile(&[between::kernel(), store_box::kernel()]);
}

#[test]
fn a_descriptor_orders_by_its_data_and_outlives_gated_launches() {
    alone(async |runtime, flow| {
        let (x, owner, one) = (Data::from([1u32, 5]), Arc::new(()), Grid::over(1));
        let held = Arc::clone(&owner);
        // SAFETY: the value is the data's address.
        let descriptor = unsafe { flow.make_descriptor(&x, |address| Ok((address, held))) }.await?;
        flow.launch(double(&descriptor), one)?;
        x.write().await?[0] += 1;
        let graph = flow.record(|flow| flow.launch(double(&descriptor), one)).await?;
        flow.replay(&graph)?;

        let gate = Gate::new(&runtime).await?;
        gate.hold(&flow, &x).await?;
        flow.launch(double(&descriptor), one)?;
        drop((descriptor, graph));
        assert_eq!(Arc::strong_count(&owner), 2);
        gate.open();
        // The gate adds one.
        assert_eq!(contents(&x).await?[0], 14);
        until(|| Arc::strong_count(&owner) == 1).await;

        // SAFETY: neither makes a value.
        let (part, failed) = unsafe {
            let fail = |_| Err::<(u64, ()), _>("no room".into());
            (flow.make_descriptor(&x.rows(..1)?, fail).await, flow.make_descriptor(&x, fail).await)
        };
        assert_fails(part, ErrorKind::InvalidInput, &["whole array"]);
        assert!(failed.unwrap_err().to_string().contains("no room"));
        Ok(())
    });
}

struct Texture(sys::CUtexObject, Arc<CudaContext>);

impl Drop for Texture {
    fn drop(&mut self) {
        self.1.bind_to_thread().unwrap();
        // SAFETY: its last launch has ended.
        unsafe { sys::cuTexObjectDestroy(self.0) }.result().unwrap();
    }
}

/// An image of two rows, with linear filtering.
fn texture(address: u64, context: Arc<CudaContext>) -> Result<(u64, Texture), BoxError> {
    // SAFETY: zero is a valid value of both, and the descriptions outlive the call.
    unsafe {
        let (mut resource, mut sampling) =
            (std::mem::zeroed::<Resource>(), std::mem::zeroed::<sys::CUDA_TEXTURE_DESC>());
        (resource.kind, resource.address, resource.channels) =
            (sys::CUresourcetype::CU_RESOURCE_TYPE_PITCH2D as u32, address, 1);
        (resource.format, resource.size) =
            (sys::CUarray_format::CU_AD_FORMAT_FLOAT as u32, [COLUMNS, 2, 4 * COLUMNS]);
        sampling.filterMode = sys::CUfilter_mode::CU_TR_FILTER_MODE_LINEAR;
        sampling.addressMode = [sys::CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP; 3];
        let mut object = 0;
        sys::cuTexObjectCreate(&mut object, (&raw const resource).cast(), &sampling, std::ptr::null())
            .result()?;
        Ok((object, Texture(object, context)))
    }
}

/// `CUDA_RESOURCE_DESC`, for pitched memory.
#[repr(C)]
struct Resource {
    kind: u32,
    address: u64,
    format: u32,
    channels: u32,
    size: [usize; 3],
    rest: [u32; 24],
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_texture_sees_what_is_written_to_its_data() {
    on_gpu(async |_, flow| {
        let (image, out, context) =
            (Data::<f32>::zeros([2, COLUMNS])?, Data::unwritten(2)?, CudaContext::new(0).unwrap());
        // SAFETY: the texture covers the image.
        let descriptor = unsafe { flow.make_descriptor(&image, |address| texture(address, context)) }.await?;
        image.write().await?[COLUMNS..][..3].copy_from_slice(&[2.0, 4.0, 10.0]);
        flow.launch(between(&descriptor, &out), Grid::new(1, 2))?;
        flow.fill(&image, 0.0)?;
        assert_eq!(contents(&out).await?, [3.0, 7.0]);
        Ok(())
    });
}

/// For boxes of 4 × 2 in three rows.
fn tensor_map(address: u64) -> Result<([u64; 16], ()), BoxError> {
    #[repr(align(128))]
    struct Aligned([u64; 16]);
    let mut map = Aligned([0; 16]);
    // SAFETY: each array has an entry for each axis that it describes.
    let encoded = unsafe {
        sys::cuTensorMapEncodeTiled(
            map.0.as_mut_ptr().cast(),
            sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            2,
            address as *mut _,
            [COLUMNS as u64, 3].as_ptr(),
            [4 * COLUMNS as u64].as_ptr(),
            [4, 2].as_ptr(),
            [1, 1].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    Ok(encoded.result().map(|()| (map.0, ()))?)
}

#[test]
#[ignore = "needs a GPU of compute capability 9.0"]
fn gpu_what_goes_through_a_tensor_map_is_in_its_data() {
    on_gpu(async |_, flow| {
        let matrix = Data::<f32>::zeros([3, COLUMNS])?;
        // SAFETY: the map covers the matrix.
        let map = unsafe { flow.make_descriptor(&matrix, tensor_map) }.await?;
        flow.fill(&matrix, 1.0)?;
        flow.launch(store_box(&map), Grid::new(1, 1))?;
        let mut expected = vec![1.0; 3 * COLUMNS];
        (0..8).for_each(|at| expected[(1 + at / 4) * COLUMNS + 4 + at % 4] = 100.0 + at as f32);
        assert_eq!(contents(&matrix).await?, expected);
        Ok(())
    });
}
