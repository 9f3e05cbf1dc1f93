//! Types as values, untyped data, and its guards.

use cutask::dynamic::{self, DType, Data, Guard, Scalar};
use cutask::partition::Partition;
use cutask::{Complex, Error, ErrorKind, LoopStatus, Place, PlaceGrid, Token, bf16, f16};

use super::{array, assert_refused, bump, copied, elements, values};
use crate::support::*;

#[test]
fn each_type_has_the_name_size_and_alignment_of_rusts() {
    macro_rules! check {
        ($($type:ty),*) => {$(
            let dtype = DType::of::<$type>().unwrap();
            assert_eq!((dtype.size(), dtype.align()), (size_of::<$type>(), align_of::<$type>()));
            assert_eq!(dtype.to_string(), stringify!($type));
            assert_eq!(stringify!($type).parse::<DType>().unwrap(), dtype);
        )*};
    }
    check!(bool, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64);
    check!(Complex<f32>, Complex<f64>, LoopStatus);
    assert_eq!(["usize", "isize"].map(|name| name.parse::<DType>().unwrap()), [DType::U64, DType::I64]);
    assert_eq!([DType::of::<[u32; 1]>(), DType::of::<u128>()], [None; 2]);
    assert_refused("float".parse::<DType>(), &["`float`", "f32"]);
}

#[test]
fn data_starts_as_it_was_made() {
    test(async |runtime, flow| {
        let made = [
            (Data::zeros(DType::U32, [2, 1])?, [1, 1]),
            (Data::pinned(&runtime, DType::U32, [2, 1])?, [1, 1]),
            (array(&[3u32, 4]).reshape([2, 1])?, [4, 5]),
        ];
        for (x, wanted) in made {
            assert_eq!((x.dtype(), x.shape(), x.len(), x.is_empty()), (DType::U32, &[2, 1][..], 2, false));
            bump(&flow, &x)?;
            assert_eq!(values::<u32>(&x).await?, wanted);
        }
        assert_fails(Data::unwritten(DType::F32, 1)?.read().await, ErrorKind::NoContents, &[]);
        let empty = Data::from_bytes(DType::ComplexF64, [3, 0], &[])?;
        assert_eq!((empty.is_empty(), empty.read().await?.bytes()), (true, Some(&[][..])));

        // The bytes need not be aligned, and the elements are.
        let bytes: [u8; 33] = std::array::from_fn(|at| at as u8);
        let guard = Data::from_bytes(DType::ComplexF64, 2, &bytes[1..])?.read().await?;
        assert_eq!((guard.bytes(), guard.span().unwrap().address() % 8), (Some(&bytes[1..]), 0));
        Ok(())
    });
}

#[test]
fn bad_shapes_and_parts_are_refused() {
    let x = array(&[0u16; 6]);
    assert_refused(Data::from_bytes(DType::U16, 2, &[0; 3]), &["4 bytes", "3 were given"]);
    assert_refused(Data::zeros(DType::F64, usize::MAX / 4), &[]);
    assert_refused(Data::unwritten(DType::U8, [usize::MAX, 2]), &[]);
    assert_refused(x.reshape([2, 2]), &[]);
    assert_refused(x.rows(2..7), &[]);
    assert_refused(x.tile(.., ..), &[]);
    assert_refused(x.reshape([2, 3]).unwrap().tile(.., 1..).unwrap().tile(.., ..3), &[]);
}

#[test]
fn typed_and_untyped_handles_share_one_array() {
    test(async |_, flow| {
        let typed = cutask::Data::from([1u32, 2, 3, 4]).reshape([2, 2])?;
        let x = Data::of(&typed).unwrap().named("x");
        assert_eq!((x.shape(), x.name().as_deref()), (&[2, 2][..], Some("x")));
        bump(&flow, &x.rows(1..)?)?;
        assert_eq!(contents(&typed).await?, [1, 2, 4, 5]);
        assert!(x.typed::<i32>().is_none() && x.tile(.., ..)?.typed::<f32>().is_none());
        assert_eq!(x.tile(.., 1..)?.typed::<u32>().unwrap().shape(), [2, 1]);
        assert!(Data::of(&cutask::Data::from([[1u8; 3]])).is_none());

        assert!(!x.is_frozen());
        typed.freeze();
        assert!(x.is_frozen());
        assert_refused(x.write().await, &["`x`", "frozen"]);
        Ok(())
    });
}

#[test]
fn a_host_task_takes_a_list_of_data_tiles_and_tokens() {
    test(async |_, flow| {
        let (x, y) = (array(&[10u8, 20]), array(&[0u32, 1, 2, 3, 4, 5]).reshape([2, 3])?);
        bump(&flow, &y)?;
        let accesses = vec![x.read(), Token::new().write().into(), y.tile(.., 1..)?.write()];
        let task = flow.host_blocking(accesses, |guards: Vec<Guard>| {
            let [x, token, tile] = &guards[..] else { panic!("{guards:?}") };
            assert_eq!((x.bytes(), token.bytes(), tile.bytes()), (Some(&[10, 20][..]), None, None));
            assert!(token.span().is_none() && !x.span().unwrap().is_writable());
            let span = tile.span().unwrap();
            assert_eq!((span.shape(), span.leading_dimension(), span.len()), (&[2, 2][..], Some(3), 5));
            // SAFETY: these are the first and the last element of the tile.
            unsafe {
                *(span.address() as *mut u32) += 100;
                *(span.address() as *mut u32).add(4) += 200;
            }
        })?;
        bump(&flow, &y)?;
        task.await?;
        assert_eq!(values::<u32>(&y).await?, [2, 103, 4, 5, 6, 207]);
        Ok(())
    });
}

#[test]
fn a_guard_holds_conflicting_tasks_up() {
    test(async |_, flow| {
        let x = array(&[1u32]);
        let guard = x.write().await?;
        let mut task = bump(&flow, &x)?;
        assert!(is_pending(&mut task).await);
        // SAFETY: the guard is held.
        unsafe { elements::<u32>(guard.span().unwrap())[0] = 10 };
        drop(guard);
        let readers = [x.read().await?, x.read().await?];
        // SAFETY: the guards are held.
        assert_eq!(readers.each_ref().map(|it| unsafe { copied::<u32>(it.span().unwrap()) }), [[11]; 2]);
        Ok(())
    });
}

#[test]
fn a_guard_that_is_failed_fails_only_what_it_writes() {
    test(async |runtime, flow| {
        let x = array(&[1u32, 2]);
        x.read().await?.fail(Error::other("harmless"));
        x.rows(1..)?.write().await?.fail(Error::of_kind(ErrorKind::Timeout, "half done"));
        assert_eq!(values::<u32>(&x.rows(..1)?).await?, [1]);
        assert_fails(x.read().await, ErrorKind::Timeout, &["half done", file!()]);
        assert_fails(bump(&flow, &x.rows(1..)?)?.await, ErrorKind::Timeout, &["half done"]);
        dynamic::fill(&flow, &x.rows(1..)?, &9u32.to_ne_bytes())?;
        assert_eq!(values::<u32>(&x).await?, [1, 9]);

        x.write().await?.fail(Error::other("the caller has seen this"));
        runtime.shutdown().await.map(drop)
    });
}

#[test]
fn a_panic_fails_what_the_threads_guards_write() {
    /// Writes during unwinding.
    struct Cleanup(Data);
    impl Drop for Cleanup {
        fn drop(&mut self) {
            let guard = futures::executor::block_on(self.0.write().into_future()).unwrap();
            // SAFETY: the guard is held.
            unsafe { elements::<u32>(guard.span().unwrap())[0] = 2 };
        }
    }
    test(async |_, _| {
        let [read, written, tiled, cleaned] = [(); 4].map(|()| array(&[1u32]));
        let tile = tiled.reshape([1, 1])?.tile(.., ..)?;
        let held =
            (read.read().await?, written.write().await?, tile.write().await?, Cleanup(cleaned.clone()));
        let thread = std::thread::spawn(move || {
            let _held = held;
            panic!("oops");
        });
        assert!(thread.join().is_err());
        for data in [written, tiled] {
            assert_fails(data.read().await, ErrorKind::Task, &["panicked", file!()]);
        }
        assert_eq!([values::<u32>(&read).await?, values(&cleaned).await?], [[1], [2]]);
        Ok(())
    });
}

#[test]
fn it_is_prefetched_kept_resident_and_used_in_the_hosts_memory() {
    test(async |runtime, flow| {
        let (x, y, uploaded) = (array(&[1u32; 4]), array(&[1u32; 8]), || runtime.report().bytes_uploaded());
        x.prefetch(&flow)?.await?;
        assert_eq!(uploaded(), 16);
        let _resident = y.keep_resident(&flow).await?;
        assert_eq!(uploaded(), 48);

        let (pinned, live) =
            (Data::pinned(&runtime, DType::U32, 2)?, runtime.usage(&Place::default())?.live());
        bump(&flow, &pinned.at(&Place::host()))?.await?;
        assert_eq!(
            (values::<u32>(&pinned).await?, runtime.usage(&Place::default())?.live()),
            (vec![1, 1], live)
        );
        Ok(())
    });
}

#[test]
fn composite_data_lies_where_it_was_predicted() {
    test(async |runtime, flow| {
        let (grid, shape) = (PlaceGrid::line([Place::device(0), Place::host()])?, [2, 1 << 19]);
        let predicted = Data::evaluate(&runtime, DType::U32, &shape, &grid, &Partition::blocked())?;
        let x = Data::composite(&runtime, DType::U32, shape, &grid, &Partition::blocked()).await?;
        assert!(predicted.block_owners().eq([0, 1]) && x.placement().unwrap().block_owners().eq([0, 1]));
        let seam = x.reshape(x.len())?.rows(shape[1] - 1..shape[1] + 1)?;
        bump(&flow, &seam)?;
        assert_eq!(values::<u32>(&seam).await?, [1, 1]);
        assert!(array(&[0u8]).placement().is_none());
        Ok(())
    });
}

#[test]
fn a_scalar_has_one_type() {
    let wide = Complex::new(1.0f64, -2.0);
    let scalar = Scalar::new(DType::ComplexF64, bytemuck::bytes_of(&wide)).unwrap();
    assert_eq!((scalar.dtype(), scalar.get()), (DType::ComplexF64, bytemuck::bytes_of(&wide)));
    assert_eq!(scalar.typed::<Complex<f64>>().unwrap().get(), wide);
    assert!(scalar.typed::<u128>().is_none() && scalar.typed::<usize>().is_none());
    let offset = Scalar::new(DType::U64, &7u64.to_ne_bytes()).unwrap();
    assert_eq!((offset.typed::<usize>().unwrap().get(), offset.typed::<u64>().unwrap().get()), (7, 7));
    for len in [0, 3, 17] {
        assert_refused(Scalar::new(DType::F32, &vec![0; len]), &["4 of one `f32`"]);
    }
}

#[test]
fn a_graph_binds_untyped_data_of_the_same_type() {
    test(async |_, flow| {
        let (x, other) = (array(&[1u32]), array(&[10u32]).named("other"));
        let graph = flow.record(|flow| bump(flow, &x)).await?;
        assert_refused(graph.bind(&x, &array(&[1f32])), &["f32"]);
        assert_refused(other.bound_in(&graph), &["other", "no recorded task"]);
        graph.bind(&x, &other)?;
        flow.replay(&graph)?;
        assert_eq!([values::<u32>(&x).await?, values(&x.bound_in(&graph)?).await?], [[1], [11]]);
        Ok(())
    });
}
