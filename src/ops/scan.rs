//! Prefix sums.

use std::sync::LazyLock;

use bytemuck::{Pod, cast_slice_mut};

use super::number::{Scannable, Type};
use super::operands::check_shapes;
use crate::data::{Data, Untyped};
use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::Use;
use crate::{Grid, Module};

// As a dependent launch, a large scan measures 3% slower.
static MODULE: LazyLock<Module> = LazyLock::new(|| Module::ptx(include_str!("../ptx/scan.ptx")));

// As in scan.cu.
const THREADS: usize = 256;
const TILE_BYTES: usize = 32 << 10;
const COUNTER_WORDS: usize = 16;

// SAFETY, for both: only `Flow::scan` launches them, with a block for each tile, with arrays of one length
// and of the type, and with a zeroed tree of `tree_words`.

crate::kernel! {
    unsafe fn scan(element: Type, exclusive: u32, x: &[u8], out: &out [u8], tree: &mut [u64]);
    cuda = MODULE.clone();
    host = |element, exclusive, x, out, _| {
        out.copy_from_slice(x);
        twin(element, exclusive != 0, out);
    };
}

crate::kernel! {
    unsafe fn scan_in_place(element: Type, exclusive: u32, empty: &[u8], x: &mut [u8], tree: &mut [u64]);
    cuda = MODULE.clone();
    entry = "scan";
    host = |element, exclusive, _, x, _| twin(element, exclusive != 0, x);
}

/// Prefix sums over all elements, in row-major order. `out` has the shape of `x`, and can be `x` itself.
///
/// Integers wrap around. On one backend, the same elements always give the same bits.
impl Flow {
    /// Sets each element of `out` to the sum of `x` up to and including that position.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Data, Runtime};
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let (counts, ends) = (Data::from([2u32, 0, 3]), Data::unwritten(3)?);
    /// flow.inclusive_scan(&counts, &ends)?;
    /// assert_eq!(*ends.read().await?, [2, 2, 5]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn inclusive_scan<T: Scannable>(&self, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        self.scan("inclusive_scan", false, T::__CUTASK_TYPE, x.untyped(), out.untyped())
    }

    /// Sets each element of `out` to the sum of `x` before that position, so the first is zero.
    #[track_caller]
    pub fn exclusive_scan<T: Scannable>(&self, x: &Data<T>, out: &Data<T>) -> Result<Task> {
        self.scan("exclusive_scan", true, T::__CUTASK_TYPE, x.untyped(), out.untyped())
    }

    #[track_caller]
    pub(crate) fn scan(
        &self,
        kind: &'static str,
        exclusive: bool,
        element: Type,
        x: Untyped<'_>,
        out: Untyped<'_>,
    ) -> Result<Task> {
        let (from, to, in_place) = (Data::bytes_of(x.view), Data::bytes_of(out.view), x.view.is(out.view));
        let origin = self.origin(kind, || {
            check_shapes(["x", "out"], [x.shape, out.shape])?;
            match in_place {
                true => self.check_data(&[Use::new(out.view, Mode::Write, 0)]),
                false => self
                    .check_data(&[Use::new(x.view, Mode::Read, 0), Use::new(out.view, Mode::Overwrite, 0)]),
            }
        })?;
        let tiles = to.len().div_ceil(TILE_BYTES);
        let tree = Data::unwritten(tree_words(tiles))?.named("partial sums");
        let whole = self.reserve_now(origin, 2)?.named(origin.label.name);
        if !tree.is_empty() {
            // Not `Data::zeros`, which a launch of someone else's capture would not put back.
            whole.zero_view(tree.view())?;
        }
        let (element, exclusive, grid) = (unsigned(element), u32::from(exclusive), Grid::new(tiles, THREADS));
        match in_place {
            true => whole.launch(scan_in_place(element, exclusive, &Data::zeros(0)?, &to, &tree), grid),
            false => whole.launch(scan(element, exclusive, &from, &to, &tree), grid),
        }
    }
}

/// The counter, and two words for each complete node.
fn tree_words(tiles: usize) -> usize {
    let levels = std::iter::successors(Some(tiles), |&nodes| (nodes >= 32).then_some(nodes / 32));
    if tiles > 1 { COUNTER_WORDS + 2 * levels.sum::<usize>() } else { 0 }
}

/// Signed integers add like unsigned ones.
fn unsigned(element: Type) -> Type {
    match element {
        Type::I8 => Type::U8,
        Type::I16 => Type::U16,
        Type::I32 => Type::U32,
        Type::I64 => Type::U64,
        other => other,
    }
}

fn twin(element: Type, exclusive: bool, x: &mut [u8]) {
    match element {
        Type::U8 => run(x, exclusive, u8::wrapping_add, |sum| sum),
        Type::U16 => run(x, exclusive, u16::wrapping_add, |sum| sum),
        Type::U32 => run(x, exclusive, u32::wrapping_add, |sum| sum),
        Type::F32 => run(x, exclusive, |sum: f64, x: f32| sum + f64::from(x), |sum| sum as f32),
        Type::F64 => run(x, exclusive, |sum: f64, x: f64| sum + x, |sum| sum),
        _ => run(x, exclusive, u64::wrapping_add, |sum| sum),
    }
}

fn run<T: Pod, Sum: Pod>(
    x: &mut [u8],
    exclusive: bool,
    add: impl Fn(Sum, T) -> Sum,
    narrow: impl Fn(Sum) -> T,
) {
    let mut sum = Sum::zeroed();
    for element in cast_slice_mut(x) {
        let next = add(sum, *element);
        *element = narrow(if exclusive { sum } else { next });
        sum = next;
    }
}
