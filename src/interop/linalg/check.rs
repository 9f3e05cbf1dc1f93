//! Turning `potrf`'s `info`, which only the device can read, into a failure of its tile.

use crate::{Call, Data, Module, Tile};

crate::kernel! {
    // SAFETY: only `call` calls it, as a reporting kernel, with one `info` and a square of elements of `size`
    // bytes. It only reads the factor, which is declared as written so that it fails with the check.
    unsafe fn check_factor(report: u64, info: &[i32], factor: &mut Tile<u8>, size: usize, first_row: usize);
    cuda = Module::built_in(include_str!("../../ptx/check.ptx"));
    host = |report, info, factor, _, first_row| {
        // SAFETY: these four words are this kernel's alone while it runs.
        let report = unsafe { &mut *(report as *mut [u64; 4]) };
        // Nothing writes the `info` of an empty tile. An earlier turn of a loop keeps its report.
        if factor.shape()[0] > 0 && report[0] == 0 {
            *report = [info[0] as u64, first_row as u64, 0, 0];
        }
    };
}

pub(super) fn call<'a>(info: &'a Data<i32>, factor: &'a Tile<u8>, size: usize) -> Call<'a> {
    let first_row = factor.view().region.extent().start.checked_div(factor.leading_dimension()).unwrap_or(0);
    check_factor(0, info, factor, size, first_row).reporting(explain)
}

fn explain([minor, first_row, ..]: [u64; 4]) -> String {
    format!(
        "the tile's leading minor of order {minor}, which ends in row {} of its array, is not positive definite; \
         check the matrix for NaNs, or add to its diagonal",
        first_row + minor - 1
    )
}
