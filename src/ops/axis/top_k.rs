//! The greatest elements of each row.

use std::sync::LazyLock;

use bytemuck::NoUninit;

use super::check_index;
use super::partial::{Keys, Partial, load, store};
use crate::data::{Data, Untyped};
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::ops::number::{AxisIndex, Ordered, Type};
use crate::ops::reduce::Op;
use crate::order::Mode;
use crate::schedule::Use;
use crate::{Grid, Module};

static MODULE: LazyLock<Module> = LazyLock::new(|| Module::built_in(include_str!("../../ptx/top_k.ptx")));

// As in top_k.cu and partial.h.
const MOST_THREADS: usize = 512;
const ENTRY_BYTES: usize = 12;
const SINGLES: usize = 8;

/// One pass over a row finds so many winners. That makes the time quadratic, hence the limit.
const ROUND: usize = 1024;
const MOST: usize = 1 << 16;
/// Rows are cut into segments until there are about so many blocks, as long as each has this many elements.
const BLOCKS: usize = 256;
const SEGMENT: usize = 1 << 14;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Plan {
    len: usize,
    k: u32,
    segments: u32,
    capacity: u32,
    index_bytes: u32,
    element: Type,
    padding: u32,
}

// SAFETY, for all three: only `Flow::top_k_of` launches them, with the plan of their input and its grid. Each segment has
// at least `k` elements, and the outputs have room for that many.

crate::kernel! {
    unsafe fn top_k(plan: Plan, x: &[u8], values: &out [u8], indices: &out [u8]);
    cuda = MODULE.clone();
    host = |plan, x, values, indices| plan.write(plan.of_elements(x), values, indices);
}

crate::kernel! {
    unsafe fn top_k_of_segments(plan: Plan, x: &[u8], winners: &out [Partial]);
    cuda = MODULE.clone();
    host = |plan, x, winners| winners.iter_mut().zip(plan.of_elements(x)).for_each(|(to, winner)| *to = winner);
}

crate::kernel! {
    unsafe fn finish_top_k(plan: Plan, x: &[Partial], values: &out [u8], indices: &out [u8]);
    cuda = MODULE.clone();
    host = |plan, x, values, indices| plan.write(plan.select(x.len(), |at, _| x[at]), values, indices);
}

impl Flow {
    /// Overwrites `values` with the `k` greatest elements along the last axis of `x`, the greatest first, and `indices` with
    /// their positions there. Both have the shape of `x`, with `k` as its last size. `k` is at most 65,536.
    ///
    /// The order is that of [`max`](Self::max), so NaN comes first. Equal elements keep their order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Data, Runtime};
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let (values, indices) = (Data::unwritten(3)?, Data::<u32>::unwritten(3)?);
    /// flow.top_k(&Data::from([4, 9, 1, 4]), 3, &values, &indices)?;
    /// assert_eq!(*values.read().await?, [9, 4, 4]);
    /// assert_eq!(*indices.read().await?, [1, 0, 3]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn top_k<T: Ordered, I: AxisIndex>(
        &self,
        x: &Data<T>,
        k: usize,
        values: &Data<T>,
        indices: &Data<I>,
    ) -> Result<Task> {
        self.top_k_of(
            x.untyped(),
            k,
            [values.untyped(), indices.untyped()],
            [T::__CUTASK_TYPE, I::__CUTASK_TYPE],
        )
    }

    /// The types are those of the two results, and `input` has the first.
    #[track_caller]
    pub(crate) fn top_k_of(
        &self,
        input: Untyped<'_>,
        k: usize,
        results: [Untyped<'_>; 2],
        [element, index]: [Type; 2],
    ) -> Result<Task> {
        let [x, values, indices] = [input, results[0], results[1]].map(|it| Data::bytes_of(it.view));
        let len = input.shape.last().copied().unwrap_or(0);
        let origin = self.origin("top_k", || {
            check(input.shape, k, results.map(|it| it.shape)).and_then(|()| check_index(index, len))?;
            let uses = [(&x, Mode::Read), (&values, Mode::Overwrite), (&indices, Mode::Overwrite)];
            self.check_data(&uses.map(|(it, mode)| Use::new(it.view(), mode, 0)))
        })?;
        let rows = results[0].len / k.max(1);
        let segments = (BLOCKS / rows.max(1)).min(len / SEGMENT.max(16 * k)).max(1);
        let plan = |len: usize, segments: usize| {
            let threads = (len / segments).div_ceil(SINGLES).clamp(32, MOST_THREADS).next_power_of_two();
            let capacity = 2 * k.min(ROUND).max(threads).next_power_of_two();
            let grid = Grid::new(rows * segments, threads).shared_memory(capacity * ENTRY_BYTES);
            let [k, segments, capacity, index_bytes] =
                [k, segments, capacity, index.width()].map(|it| it as u32);
            (Plan { len, k, segments, capacity, index_bytes, element, padding: 0 }, grid)
        };
        let (first, grid) = plan(len, segments);
        if segments == 1 || rows == 0 {
            return self.named(origin.label.name).launch(top_k(first, &x, &values, &indices), grid);
        }
        let winners = Data::unwritten([rows, segments, k])?.named("partial results");
        let whole = self.reserve_now(origin, 2)?.named(origin.label.name);
        whole.launch(top_k_of_segments(first, &x, &winners), grid)?;
        let (second, grid) = plan(segments * k, 1);
        whole.launch(finish_top_k(second, &winners, &values, &indices), grid)
    }
}

fn check(shape: &[usize], k: usize, results: [&[usize]; 2]) -> Result<()> {
    let Some((&len, rows)) = shape.split_last() else {
        return Err(Error::invalid("`x` has no axis; give it one with `Data::reshape`"));
    };
    let misfit = |(_, result): &(&str, &[usize])| result.split_last() != Some((&k, rows));
    let why = if k > len {
        format!("`k` is {k}, but the last axis of `x` has {len} elements; ask for at most that many")
    } else if k > MOST {
        format!("`k` is {k}, and the limit is {MOST}; for more, sort in a stream task")
    } else if len > u32::MAX as usize {
        format!("the last axis of `x` has {len} elements; split it into rows of fewer than 2³²")
    } else if let Some((name, result)) = ["values", "indices"].into_iter().zip(results).find(misfit) {
        format!(
            "`{name}` has the shape {result:?}; for {k} of {shape:?}, give it {:?}",
            [rows, &[k]].concat()
        )
    } else {
        return Ok(());
    };
    Err(Error::invalid(why))
}

/// The twins' side.
impl Plan {
    fn of_elements(self, x: &[u8]) -> impl Iterator<Item = Partial> {
        let (keys, width) = (Keys::new(Op::Max, self.element), self.element.width());
        self.select(x.len() / width, move |at, index| Partial {
            word: keys.key(load(x, at, width)),
            index: index as u64,
        })
    }

    /// The winners of each segment of `count` entries. `read` is given a position among those, and the one in the row.
    fn select(self, count: usize, read: impl Fn(usize, usize) -> Partial) -> impl Iterator<Item = Partial> {
        let (len, k, segments) = (self.len, self.k as usize, self.segments as usize);
        (0..count / len * segments).flat_map(move |block| {
            let (row, segment) = (block / segments, block % segments);
            let range = len * segment / segments..len * (segment + 1) / segments;
            let mut entries = Vec::from_iter(range.map(|index| read(row * len + index, index)));
            entries.select_nth_unstable_by_key(k - 1, Partial::rank);
            entries.truncate(k);
            entries.sort_unstable_by_key(Partial::rank);
            entries
        })
    }

    fn write(self, winners: impl Iterator<Item = Partial>, values: &mut [u8], indices: &mut [u8]) {
        let keys = Keys::new(Op::Max, self.element);
        for (at, winner) in winners.enumerate() {
            store(values, at, self.element.width(), keys.element(winner.word));
            store(indices, at, self.index_bytes as usize, winner.index);
        }
    }
}
