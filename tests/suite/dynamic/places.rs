//! Reshaped grids, the current place, and fences before foreign streams.

use cutask::{Backend, ErrorKind, Place, PlaceGrid, Result, Runtime};

use super::assert_refused;
use crate::support::*;

#[test]
fn a_reshaped_grid_has_the_same_places_in_the_same_order() -> Result<()> {
    let line = PlaceGrid::line((0..6).map(Place::device))?;
    let grid = line.reshape([2, 3])?;
    assert_eq!((grid.shape(), grid.places()), (&[2, 3][..], line.places()));
    let fifth = grid.positions().nth(4).unwrap();
    assert_eq!((fifth.coordinates(), fifth.place()), (&[1, 1][..], &Place::device(4)));
    assert_eq!(grid.reshape(6)?, line);
    assert_refused(line.reshape([2, 2]), &["needs 4 places"]);
    assert_refused(line.reshape(7), &["needs 7 places", "6"]);
    assert_refused(line.reshape([6, 1, 1, 1, 1]), &["1 to 4 axes"]);
    assert_refused(line.reshape([6, 0]), &["none of them empty"]);
    Ok(())
}

#[test]
fn the_current_place_is_the_last_that_this_thread_has_entered() {
    test_with(two_devices(0), async |runtime, _| {
        assert_eq!(Place::current(), Place::device(0));
        let outer = runtime.enter(&Place::device(1))?;
        let inner = runtime.enter(&Place::host())?;
        assert_fails(runtime.enter(&Place::device(9)), ErrorKind::Unavailable, &[]);
        assert_eq!(Place::current(), Place::host());
        assert_eq!(std::thread::spawn(Place::current).join().unwrap(), Place::device(0));
        drop(inner);
        assert_eq!(Place::current(), Place::device(1));
        drop(outer);
        assert_eq!(Place::current(), Place::device(0));
        Ok(())
    });
}

#[test]
fn the_cpu_has_no_stream_to_put_a_fence_before() {
    test_with(Runtime::builder().backend(Backend::Host), async |_, flow| {
        // SAFETY: the null stream is always live.
        let before = unsafe { flow.fence().before(std::ptr::null_mut()) };
        assert_fails(before.await, ErrorKind::Unsupported, &["await the fence"]);
        Ok(())
    });
}
