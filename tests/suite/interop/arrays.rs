//! ndarray's arrays.

use cutask::{Data, ErrorKind};
use ndarray::{Array, Array2, Ix1, Ix2, IxDyn, s};

use crate::support::kernels::increment;
use crate::support::{assert_fails, test};

#[test]
fn arrays_of_any_layout_go_in_and_out() {
    test(async |_, flow| {
        let plain = Array::from_shape_fn((4, 5), |(row, column)| (10 * row + column) as u32);
        let sliced =
            [s![1..3, ..], s![..;-1, 1..;2], s![2..2, ..]].map(|part| plain.clone().slice_move(part));
        for array in sliced.into_iter().chain([plain.clone(), plain.clone().reversed_axes()]) {
            for data in [Data::from(array.view()), Data::from(array.clone())] {
                increment(&flow, &data)?;
                assert_eq!(data.read().await?.array::<Ix2>()?, &array + 1);
            }
        }
        let row = ndarray::arr1(&[1, 2]);
        let data = Data::<u32>::from(row.broadcast((2, 2)).unwrap());
        data.write().await?.array_mut::<IxDyn>()?[[1, 0]] = 7;
        let guard = data.read().await?;
        let owned: Array2<_> = guard.array()?.to_owned();
        assert_eq!(owned, ndarray::arr2(&[[1, 2], [7, 2]]));
        assert_fails(guard.array::<Ix1>(), ErrorKind::InvalidInput, &["[2, 2]", "1 axes"]);
        Ok(())
    });
}
