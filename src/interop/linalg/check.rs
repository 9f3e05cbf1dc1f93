//! Turning `potrf`'s `info`, which only the device can read, into a failure of its tile.

use std::sync::LazyLock;

use crate::{Call, Data, Module, Tile};

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::built_in(include_str!("../../ptx/check.ptx")));

crate::kernel! {
    // SAFETY: only `call` calls it, as a reporting kernel, with one `info` and a square of elements of `size`
    // bytes. It only reads the factor, which is declared as written so that it fails with the check.
    unsafe fn check_factor(report: u64, info: &[i32], factor: &mut Tile<u8>, size: usize, first_row: usize);
    cuda = MODULE.clone();
    host = |report, info, factor, _, first_row| twin(report, info, factor.shape()[0], first_row);
}

crate::kernel! {
    // SAFETY: as for `check_factor`. Readers of the factor do not wait for this one.
    unsafe fn check_beside(report: u64, info: &[i32], factor: &Tile<u8>, size: usize, first_row: usize);
    cuda = MODULE.clone();
    entry = "check_factor";
    host = |report, info, factor, _, first_row| twin(report, info, factor.shape()[0], first_row);
}

fn twin(report: u64, info: &[i32], rows: usize, first_row: usize) {
    // SAFETY: only the twins call it, and these four words are theirs alone while they run.
    let report = unsafe { &mut *(report as *mut [u64; 4]) };
    // Nothing writes the `info` of an empty tile. An earlier turn of a loop keeps its report.
    if rows > 0 && report[0] == 0 {
        *report = [info[0] as u64, first_row as u64, 0, 0];
    }
}

/// If it `guards` the factor, that fails with the check.
pub(super) fn call<'a>(info: &'a Data<i32>, factor: &'a Tile<u8>, size: usize, guards: bool) -> Call<'a> {
    let first_row = factor.view().region.extent().start.checked_div(factor.leading_dimension()).unwrap_or(0);
    let call = match guards {
        true => check_factor(0, info, factor, size, first_row),
        false => check_beside(0, info, factor, size, first_row),
    };
    call.reporting(explain)
}

fn explain([minor, first_row, ..]: [u64; 4]) -> String {
    format!(
        "the tile's leading minor of order {minor}, which ends in row {} of its array, is not positive definite; \
         check the matrix for NaNs, or add to its diagonal",
        first_row + minor - 1
    )
}
