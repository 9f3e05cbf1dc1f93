//! Calls that are refused at submission.

use cutask::linalg::Triangle::Lower;
use cutask::linalg::{Side, gemm, potrf, syrk, transposed, trmm, trsm};
use cutask::{Data, ErrorKind, Result, Task};

use crate::support::*;

#[test]
fn bad_shapes_and_overlaps_are_refused() {
    test(async |_, flow| {
        let data = Data::from(vec![1.0; 64]).reshape([8, 8])?;
        let (wide, square, other) = (data.tile(..2, ..3)?, data.tile(2..4, ..2)?, data.tile(4..6, ..3)?);
        let refused = |result: Result<Task>, words: &[&str]| {
            let error = assert_fails(result, ErrorKind::InvalidInput, words);
            assert_eq!(error.call_site().unwrap().file(), file!());
        };
        refused(gemm(&flow, 1.0, &wide, &wide, 0.0, &square), &["`gemm`", "2 × 3 by 2 × 3"]);
        refused(gemm(&flow, 1.0, &wide, transposed(&wide), 0.0, &other), &["shape 2 × 2, not 2 × 3"]);
        refused(syrk(&flow, 1.0, transposed(&wide), 0.0, Lower, &square), &["`syrk`", "shape 3 × 3"]);
        refused(trsm(&flow, Side::Right, 1.0, Lower.of(&square), &wide), &["`trsm`", "2 × 3 by 2 × 2"]);
        refused(trmm(&flow, Side::Left, 1.0, Lower.of(&wide), &other), &["`trmm`", "square"]);
        refused(potrf(&flow.named("mine"), Lower, &wide), &["`mine`", "square"]);
        refused(gemm(&flow, 1.0, &square, &wide, 1.0, &data.tile(1..3, 2..5)?), &["also uses it"]);

        let huge = Data::<f32>::unwritten([1, 1 << 31])?;
        refused(potrf(&flow, Lower, &huge.tile(.., ..1)?), &["2147483648", "fewer than"]);
        let empty = Data::<f64>::unwritten([2, 2])?.tile(.., ..)?;
        assert_fails(potrf(&flow, Lower, &empty), ErrorKind::NoContents, &["`potrf`"]);

        flow.fence().await?;
        assert_eq!(contents(&data).await?, [1.0; 64]);
        Ok(())
    });
}
