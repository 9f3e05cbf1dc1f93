//! Element types, shapes, contents and copies.

use cutask::{Complex, Data, Element, ErrorKind, Grid, Place, Token, bf16, bytemuck, f16};

use crate::support::kernels::{add, fill, increment, sum};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    charge: i16,
    flags: [u8; 2],
}

const SHIFT: &str = "
    #include <stdint.h>
    struct Particle { float position[3]; short charge; unsigned char flags[2]; };
    template <class T> __global__ void shift(T first, const T* x, size_t nx, T* y, size_t ny) {
        size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
        if (i < ny && i <= nx) y[i] = i ? x[i - 1] : first;
    }";

/// Each test passes its type as a scalar, as an input and as an output.
macro_rules! element_tests {
    ($($name:ident: $rust:ty, $header:literal $cuda:literal, $make:expr;)*) => {$(
        #[test]
        fn $name() {
            cutask::kernel! {
                // SAFETY: every index is checked against its length.
                unsafe fn shift(first: $rust, x: &[$rust], y: &out [$rust]);
                cuda = format!("{}\n{SHIFT}", $header);
                entry = concat!("shift<", $cuda, ">");
                host = |first, x, y| {
                    y.iter_mut().zip([first].iter().chain(x)).for_each(|(y, x)| *y = *x);
                };
            }
            test(async |_, flow| {
                let values: Vec<$rust> = (1..=101u8).map($make).collect();
                let (x, y) = (Data::from(&values[1..]), Data::unwritten(101)?);
                flow.launch(shift(values[0], &x, &y), Grid::over(101))?;
                assert_eq!(contents(&y).await?, values);
                Ok(())
            });
        }
    )*};
}

element_tests! {
    elements_u8: u8, "" "uint8_t", |i| u8::MAX - i;
    elements_i8: i8, "" "int8_t", |i| i8::MIN + i as i8;
    elements_u16: u16, "" "uint16_t", |i| u16::MAX - u16::from(i);
    elements_i16: i16, "" "int16_t", |i| i16::MIN + i16::from(i);
    elements_u32: u32, "" "uint32_t", |i| u32::MAX - u32::from(i);
    elements_i32: i32, "" "int32_t", |i| i32::MIN + i32::from(i);
    elements_u64: u64, "" "uint64_t", |i| u64::MAX - u64::from(i);
    elements_i64: i64, "" "int64_t", |i| i64::MIN + i64::from(i);
    elements_u128: u128, "" "unsigned __int128", |i| u128::MAX / u128::from(i);
    elements_usize: usize, "" "size_t", |i| usize::MAX - usize::from(i);
    elements_f32: f32, "" "float", |i| f32::from(i).sqrt();
    elements_f64: f64, "" "double", |i| f64::from(i).sqrt();
    elements_f16: f16, "#include <cuda_fp16.h>" "__half", |i| f16::from_f32(f32::from(i).sqrt());
    elements_bf16: bf16, "#include <cuda_bf16.h>" "__nv_bfloat16", |i| bf16::from_f32(f32::from(i).sqrt());
    elements_complex32: Complex<f32>, "" "float2", |i| Complex::new(i.into(), -f32::from(i));
    elements_complex64: Complex<f64>, "" "double2", |i| Complex::new(i.into(), -f64::from(i));
    elements_struct: Particle, "" "Particle",
        |i| Particle { position: [i.into(), 0.5, -1.0], charge: -i16::from(i), flags: [i, !i] };
}

#[test]
fn data_is_usable_without_a_runtime() {
    async fn assert_holds<T: Element + PartialEq + std::fmt::Debug>(data: Data<T>, wanted: &[T]) {
        assert_eq!(data.shape(), [wanted.len()]);
        assert_eq!(contents(&data).await.unwrap(), wanted);
    }
    futures::executor::block_on(async {
        assert_holds(Data::from(vec![1, 2]), &[1, 2]).await;
        assert_holds(Data::from(&[3u8, 4][..]), &[3, 4]).await;
        assert_holds(Data::from([0.5, 1.5]), &[0.5, 1.5]).await;
        assert_holds((0..3).collect(), &[0, 1, 2]).await;
        assert_holds(Data::zeros(3).unwrap(), &[0u64; 3]).await;
    });
}

#[test]
fn shapes_are_kept_and_sizes_have_64_bits() {
    let cube = Data::<f32>::zeros([2, 3, 4]).unwrap().named("cube");
    assert_eq!((cube.shape(), cube.len(), cube.is_empty()), (&[2, 3, 4][..], 24, false));
    assert_eq!(cube.name().as_deref(), Some("cube"));
    assert_eq!(Data::<u8>::unwritten(vec![1 << 20, 1 << 20]).unwrap().len(), 1 << 40);
    assert!(Data::<u8>::zeros([7, 0]).unwrap().is_empty());
}

#[test]
fn a_reshaped_handle_is_the_same_data() {
    test(async |_, flow| {
        let flat: Data<u32> = (0..6).collect();
        let matrix = flat.clone().reshape([2, 3])?;
        increment(&flow, &matrix)?;
        let (as_flat, as_matrix) = (flat.read().await?, matrix.read().await?);
        assert_eq!(*as_flat, [1, 2, 3, 4, 5, 6]);
        assert_eq!((as_flat.shape(), as_matrix.shape()), (&[6][..], &[2, 3][..]));
        assert_eq!(as_flat.as_ptr(), as_matrix.as_ptr());
        assert_fails(flat.reshape([4, 2]), ErrorKind::InvalidInput, &[]);
        Ok(())
    });
}

#[test]
fn zeros_are_zero_in_reused_memory() {
    test(async |_, flow| {
        for len in [5, 100_000].repeat(4) {
            let (on_device, on_host) = (Data::<u32>::zeros(len)?, Data::<u32>::zeros(len)?);
            increment(&flow, &on_device)?;
            assert!(on_device.read().await?.iter().all(|&x| x == 1));
            assert!(flow.host_blocking(on_host.read(), |x| x.iter().all(|&x| x == 0))?.await?);
        }
        Ok(())
    });
}

#[test]
fn data_has_no_contents_until_it_is_overwritten() {
    test(async |_, flow| {
        let x = Data::<u32>::unwritten(3)?.named("fresh");
        assert_fails(x.read().await, ErrorKind::NoContents, &["fresh"]);
        assert_fails(x.write().await, ErrorKind::NoContents, &["fresh"]);
        flow.launch(fill(7, &x), Grid::over(3))?;
        assert_eq!(contents(&x).await?, [7; 3]);
        Ok(())
    });
}

#[test]
fn an_abandoned_overwrite_leaves_no_contents() {
    test(async |_, flow| {
        let x = Data::from([1u32, 2]);
        increment(&flow, &x)?;
        let guard = x.overwrite().await?;
        let behind = increment(&flow, &x)?;
        guard.abandon();
        assert_fails(behind.await, ErrorKind::NoContents, &[]);
        assert_fails(x.read().await, ErrorKind::NoContents, &[]);
        x.overwrite().await?.copy_from_slice(&[8, 9]);
        assert_eq!(contents(&x).await?, [8, 9]);
        Ok(())
    });
}

#[test]
fn empty_data_and_empty_grids_do_nothing_and_keep_order() {
    test(async |_, flow| {
        let (empty, x) = (Data::<u32>::unwritten([3, 0])?, Data::from([1u32]));
        let (release, _) = stall(&flow, (empty.write(), x.read()))?;
        let mut on_empty = increment(&flow, &empty)?;
        let mut no_grid = flow.launch(add(5, &x), Grid::over(0))?;
        assert!(is_pending(&mut on_empty).await && is_pending(&mut no_grid).await);
        drop(release);
        on_empty.await?;
        no_grid.await?;
        assert_eq!(contents(&empty).await?, [0; 0]);
        assert_eq!(contents(&x).await?, [1]);

        let y = Data::unwritten(1)?;
        flow.launch(sum(&empty, &x, &y), Grid::over(1))?;
        assert_eq!(contents(&y).await?, [1]);
        Ok(())
    });
}

#[test]
fn a_token_orders_writers_and_lets_readers_share() {
    test(async |_, flow| {
        let (token, x, y) = (Token::new(), Data::from([0u32]), Data::from([0u32]));
        let (release, _) = stall(&flow, token.read())?;
        flow.launch(add(1, &x).with(token.read()), Grid::over(1))?.await?;
        let mut writer = flow.launch(add(1, &y).with(token.write()), Grid::over(1))?;
        assert!(is_pending(&mut writer).await);
        drop(release);
        writer.await?;
        assert_eq!(contents(&y).await?, [1]);
        Ok(())
    });
}

#[test]
fn guards_are_granted_in_order_and_a_dropped_request_is_withdrawn() {
    test(async |_, flow| {
        let x = Data::from([1u32]);
        let mut first = x.write().await?;
        assert!(is_pending(x.overwrite()).await);
        let mut kernel = increment(&flow, &x)?;
        assert!(is_pending(&mut kernel).await);
        first[0] = 10;
        drop(first);
        assert_eq!(contents(&x).await?, [11]);
        Ok(())
    });
}

#[test]
fn large_copies_of_odd_sizes_arrive_whole() {
    test_with(two_devices(1), async |_, flow| {
        for len in [65_535, 65_536, 65_537, 1_000_003, 4_194_305] {
            let pattern = |i: u32| i.wrapping_mul(0x9e37_79b9);
            let x: Data<u32> = (0..len).map(pattern).collect();
            increment(&flow, &x)?;
            increment(&flow.on(Place::device(1)), &x)?;
            let wrong = x.read().await?.iter().zip(0..).position(|(&x, i)| x != pattern(i).wrapping_add(2));
            assert_eq!(wrong, None, "of {len} elements");
        }
        Ok(())
    });
}

#[test]
fn pinned_data_starts_as_zeros_and_makes_round_trips() {
    test(async |runtime, flow| {
        for len in [9, 300_001].repeat(2) {
            let x = runtime.pinned::<u32>(len)?;
            let mut guard = x.write().await?;
            assert!(guard.iter().all(|&x| x == 0));
            guard.iter_mut().zip(0..).for_each(|(x, i)| *x = i);
            drop(guard);
            increment(&flow, &x)?;
            assert!(x.read().await?.iter().copied().eq(1..=len as u32));
        }
        Ok(())
    });
}

#[test]
fn a_prefetch_makes_the_copy_that_a_kernel_needs() {
    test(async |runtime, flow| {
        let x = Data::from(vec![1u32; 1000]);
        flow.prefetch(&x)?.await?;
        assert_eq!(runtime.report().bytes_uploaded(), 4000);
        increment(&flow, &x)?;
        assert_eq!(contents(&x).await?, [2; 1000]);
        assert_eq!(runtime.report().bytes_uploaded(), 4000);
        Ok(())
    });
}
