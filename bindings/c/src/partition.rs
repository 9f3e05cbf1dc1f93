//! Who owns which element of an array on a grid.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::LazyLock;

use cutask::Result;
use cutask::partition::{IndexMap, Leaf, Partition, Rule};

use crate::arguments::MAX_AXES;
use crate::callback::{User, cutask_drop_fn, required};
use crate::status::{c_string, cutask_status, outcome};

/// Gives each element of an array an owner, which is a position in a grid.
pub struct cutask_partition {
    pub partition: Partition,
    /// Those of a structured one, to lend.
    leaves: Vec<cutask_leaf>,
}

/// The grid axis of what is not divided.
pub const CUTASK_NO_AXIS: c_int = -1;

/// How a structured partition divides one axis.
#[repr(C)]
pub struct cutask_rule {
    /// With `CUTASK_NO_AXIS` the axis stays whole.
    pub grid_axis: c_int,
    /// So many coordinates are dealt out at a time, so 1 is cyclic. With 0 each position gets one block.
    pub block: usize,
}

/// One digit of a structured partition's indices.
#[repr(C)]
pub struct cutask_leaf {
    pub extent: usize,
    pub stride: usize,
    /// With `CUTASK_NO_AXIS` it counts within a position.
    pub grid_axis: c_int,
}

/// The elements of one position, for a kernel that declares `[usize; 20]` and takes a `cutask::IndexMap`.
#[repr(C)]
pub struct cutask_index_map {
    pub words: [usize; 20],
}

/// Writes the `grid_rank` coordinates of an element's owner, and gives the same answer each time.
pub type cutask_mapper_fn = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        rank: usize,
        coordinates: *const usize,
        shape: *const usize,
        grid_rank: usize,
        grid: *const usize,
        owner: *mut usize,
    ) -> c_int,
>;

impl From<Partition> for cutask_partition {
    fn from(partition: Partition) -> Self {
        let leaf = |it: &Leaf, grid_axis| cutask_leaf { extent: it.extent(), stride: it.stride(), grid_axis };
        let leaves = partition.structure().into_iter().flat_map(|it| {
            let placed = it.place_leaves().iter().map(|(it, axis)| leaf(it, *axis as c_int));
            placed.chain(it.local_leaves().iter().map(|it| leaf(it, CUTASK_NO_AXIS)))
        });
        Self { leaves: leaves.collect(), partition }
    }
}

fn axis_of(grid_axis: c_int) -> Result<Option<usize>> {
    let refused = |_| name!(grid_axis).refuse(format!("is {grid_axis}; pass an axis or CUTASK_NO_AXIS"));
    (grid_axis != CUTASK_NO_AXIS).then(|| grid_axis.try_into().map_err(refused)).transpose()
}

/// Splits the first axis that is longer than 1 over the last grid axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_blocked(partition: *mut *mut cutask_partition) -> cutask_status {
    out!(partition).make(|| Ok(Partition::blocked().into()))
}

/// The same, but it splits `axis` if that is a later one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_blocked_on(
    axis: usize,
    partition: *mut *mut cutask_partition,
) -> cutask_status {
    out!(partition).make(|| Ok(Partition::blocked_on(axis).into()))
}

/// Deals coordinates out in turn, with the axes of the shape and the grid paired from the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_cyclic(partition: *mut *mut cutask_partition) -> cutask_status {
    out!(partition).make(|| Ok(Partition::cyclic().into()))
}

/// Deals the last axis out, `tile` coordinates at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_tiled(
    tile: usize,
    partition: *mut *mut cutask_partition,
) -> cutask_status {
    out!(partition).make(|| Ok(Partition::tiled(tile).into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_custom(
    mapper: cutask_mapper_fn,
    user: *mut c_void,
    drop: cutask_drop_fn,
    partition: *mut *mut cutask_partition,
) -> cutask_status {
    let user = User::new(user, drop);
    out!(partition).make(|| {
        let mapper = required(mapper, name!(mapper))?;
        let ask = move |at: &[usize], shape: &[usize], grid: &[usize]| {
            let mut owner = smallvec::SmallVec::<[usize; 4]>::from_elem(0, grid.len());
            // SAFETY: it came with this pointer, and each list is as long as its rank.
            outcome(|| unsafe {
                mapper(
                    user.pointer(),
                    at.len(),
                    at.as_ptr(),
                    shape.as_ptr(),
                    grid.len(),
                    grid.as_ptr(),
                    owner.as_mut_ptr(),
                )
            })?;
            Ok(owner)
        };
        Ok(Partition::custom(ask).into())
    })
}

/// Divides each axis of `shape` by its one of `rules`. Each grid axis that is longer than 1 is named by one rule, or is
/// among the `replicated_count` `replicated` ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_structured(
    rank: usize,
    shape: *const usize,
    grid_rank: usize,
    grid: *const usize,
    rules: *const cutask_rule,
    replicated_count: usize,
    replicated: *const usize,
    partition: *mut *mut cutask_partition,
) -> cutask_status {
    out!(partition).make(|| {
        let rule = |it: &cutask_rule| {
            Ok(match (axis_of(it.grid_axis)?, it.block) {
                (None, _) => Rule::Whole,
                (Some(grid_axis), 0) => Rule::Blocked { grid_axis },
                (Some(grid_axis), 1) => Rule::Cyclic { grid_axis },
                (Some(grid_axis), block) => Rule::BlockCyclic { grid_axis, block },
            })
        };
        let rules = axes!(rules, rank).iter().map(rule).collect::<Result<Vec<_>>>()?;
        Partition::structured(
            axes!(shape, rank),
            axes!(grid, grid_rank),
            &rules,
            axes!(replicated, replicated_count),
        )
        .map(Into::into)
    })
}

/// A structured partition from leaves that count through `padded_shape` like the digits of a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_from_leaves(
    rank: usize,
    shape: *const usize,
    padded_shape: *const usize,
    grid_rank: usize,
    grid: *const usize,
    count: usize,
    leaves: *const cutask_leaf,
    replicated_count: usize,
    replicated: *const usize,
    partition: *mut *mut cutask_partition,
) -> cutask_status {
    out!(partition).make(|| {
        let (mut placed, mut local) = (Vec::new(), Vec::new());
        for it in list!(leaves, count, MAX_AXES) {
            match (axis_of(it.grid_axis)?, Leaf::new(it.extent, it.stride)) {
                (Some(axis), leaf) => placed.push((leaf, axis)),
                (None, leaf) => local.push(leaf),
            }
        }
        let (shape, padded, grid) = (axes!(shape, rank), axes!(padded_shape, rank), axes!(grid, grid_rank));
        Partition::from_leaves(shape, padded, grid, &placed, &local, axes!(replicated, replicated_count))
            .map(Into::into)
    })
}

/// Lends the padded shape and the leaves of a structured partition, which last as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_leaves(
    partition: *const cutask_partition,
    padded_shape: *mut *const usize,
    count: *mut usize,
    leaves: *mut *const cutask_leaf,
) -> cutask_status {
    let (padded_shape, count) = (out!(padded_shape), out!(count));
    out!(leaves).answer(|| {
        let own = handle!(partition);
        let structure =
            own.partition.structure().ok_or_else(|| name!(partition).refuse("is not structured"))?;
        padded_shape.put(|| structure.padded_shape().as_ptr());
        count.put(|| own.leaves.len());
        Ok(own.leaves.as_ptr())
    })
}

/// The same partition, with so many elements of each block asked where the vote is sampled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_probes(
    partition: *const cutask_partition,
    probes: usize,
    result: *mut *mut cutask_partition,
) -> cutask_status {
    out!(result).make(|| Ok(handle!(partition).partition.clone().probes(probes).into()))
}

/// The position that owns the element at `coordinates`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_owner(
    partition: *const cutask_partition,
    rank: usize,
    shape: *const usize,
    grid_rank: usize,
    grid: *const usize,
    coordinates: *const usize,
    position: *mut usize,
) -> cutask_status {
    out!(position).answer(|| {
        handle!(partition).partition.owner(
            axes!(shape, rank),
            axes!(grid, grid_rank),
            axes!(coordinates, rank),
        )
    })
}

/// The elements of one position. `len`, unless it is null, gets their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_partition_part(
    partition: *const cutask_partition,
    rank: usize,
    shape: *const usize,
    grid_rank: usize,
    grid: *const usize,
    position: usize,
    len: *mut usize,
    map: *mut cutask_index_map,
) -> cutask_status {
    let len = out!(len);
    out!(map).answer(|| {
        let own = handle!(partition)
            .partition
            .part(axes!(shape, rank), axes!(grid, grid_rank), position)?
            .index_map()?;
        len.put(|| own.len());
        Ok(cutask_index_map { words: cutask::bytemuck::cast(own) })
    })
}

/// The row-major index in the whole array of a part's element `local`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_index_map_global(
    map: *const cutask_index_map,
    local: usize,
    index: *mut usize,
) -> cutask_status {
    out!(index).answer(|| {
        let own: IndexMap = cutask::bytemuck::cast(list!(map, 1, 1)[0].words);
        own.global(local).ok_or_else(|| {
            name!(local).refuse(format!("is {local}, but the part has {} elements", own.len()))
        })
    })
}

/// The CUDA C++ declaration of `cutask::IndexMap`, for `cutask_module_header`. It lasts for good.
#[unsafe(no_mangle)]
pub extern "C" fn cutask_index_map_header() -> *const c_char {
    static HEADER: LazyLock<CString> = LazyLock::new(|| c_string(IndexMap::HEADER.into()));
    HEADER.as_ptr()
}
