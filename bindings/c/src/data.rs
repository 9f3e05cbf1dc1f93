//! Arrays, tiles and tokens, and their uses.

use std::ffi::{c_char, c_int, c_void};

use cutask::dynamic::{Access, DType, Data, Tile};
use cutask::{Error, ErrorKind, Result, Token};
use cutask_bindings::copies;

use crate::arguments::{MAX_ITEMS, Name};
use crate::downloads::Download;
use crate::place::cutask_place;
use crate::status::{call, cutask_status};
use crate::task::cutask_task;

/// The type of an element.
pub type cutask_dtype = c_int;

pub const CUTASK_BOOL: cutask_dtype = 1;
pub const CUTASK_U8: cutask_dtype = 2;
pub const CUTASK_U16: cutask_dtype = 3;
pub const CUTASK_U32: cutask_dtype = 4;
pub const CUTASK_U64: cutask_dtype = 5;
pub const CUTASK_I8: cutask_dtype = 6;
pub const CUTASK_I16: cutask_dtype = 7;
pub const CUTASK_I32: cutask_dtype = 8;
pub const CUTASK_I64: cutask_dtype = 9;
pub const CUTASK_F16: cutask_dtype = 10;
pub const CUTASK_BF16: cutask_dtype = 11;
pub const CUTASK_F32: cutask_dtype = 12;
pub const CUTASK_F64: cutask_dtype = 13;
pub const CUTASK_COMPLEX_F32: cutask_dtype = 14;
pub const CUTASK_COMPLEX_F64: cutask_dtype = 15;
pub const CUTASK_LOOP_STATUS: cutask_dtype = 16;

const TYPES: [(cutask_dtype, DType); 16] = [
    (CUTASK_BOOL, DType::Bool),
    (CUTASK_U8, DType::U8),
    (CUTASK_U16, DType::U16),
    (CUTASK_U32, DType::U32),
    (CUTASK_U64, DType::U64),
    (CUTASK_I8, DType::I8),
    (CUTASK_I16, DType::I16),
    (CUTASK_I32, DType::I32),
    (CUTASK_I64, DType::I64),
    (CUTASK_F16, DType::F16),
    (CUTASK_BF16, DType::Bf16),
    (CUTASK_F32, DType::F32),
    (CUTASK_F64, DType::F64),
    (CUTASK_COMPLEX_F32, DType::ComplexF32),
    (CUTASK_COMPLEX_F64, DType::ComplexF64),
    (CUTASK_LOOP_STATUS, DType::LoopStatus),
];

/// What a task does with some data.
pub type cutask_mode = c_int;

pub const CUTASK_READ: cutask_mode = 1;
/// It reads and writes.
pub const CUTASK_WRITE: cutask_mode = 2;
/// It writes every element and reads none.
pub const CUTASK_OVERWRITE: cutask_mode = 3;
/// It adds to the elements with atomic operations, beside other such tasks.
pub const CUTASK_ACCUMULATE: cutask_mode = 4;

/// A shaped, row-major array that is copied to wherever a task needs it, or a tile of one, or a token.
pub enum cutask_data {
    Array(Data),
    Tile(Tile),
    Token(Token),
}

/// Orders tasks as an array does, but has no contents.
pub type cutask_token = cutask_data;

/// One use of some data.
#[repr(C)]
pub struct cutask_access {
    pub data: *const cutask_data,
    pub mode: cutask_mode,
}

/// The array that a handle stands for.
macro_rules! array {
    ($pointer:expr) => {
        handle!($pointer).array(name!($pointer))?
    };
}
pub(crate) use array;

pub fn dtype_of(dtype: cutask_dtype) -> Result<DType> {
    TYPES
        .iter()
        .find(|it| it.0 == dtype)
        .map(|it| it.1)
        .ok_or_else(|| name!(dtype).unknown(dtype, "CUTASK_F32"))
}

/// # Safety
/// They are the parameters of an exported function.
pub unsafe fn accesses(count: usize, access: *const cutask_access) -> Result<Vec<Access>> {
    let one = |access: &cutask_access| handle!(access.data).access(access.mode);
    list!(access, count, MAX_ITEMS).iter().map(one).collect()
}

impl From<Data> for cutask_data {
    fn from(data: Data) -> Self {
        Self::Array(data)
    }
}

impl cutask_data {
    #[inline]
    pub fn array(&self, name: Name) -> Result<&Data> {
        match self {
            Self::Array(data) => Ok(data),
            Self::Tile(_) => Err(name.refuse("is a tile; pass an array, or some of its rows")),
            Self::Token(_) => Err(name.refuse("is a token, which has no contents; pass an array")),
        }
    }

    /// An array with two axes counts as a tile.
    pub fn tile(&self, name: Name) -> Result<Tile> {
        if let Self::Tile(tile) = self { Ok(tile.clone()) } else { self.array(name)?.tile(.., ..) }
    }

    fn layout(&self, name: Name) -> Result<(DType, Vec<usize>)> {
        match self {
            Self::Tile(tile) => Ok((tile.dtype(), tile.shape().into())),
            _ => self.array(name).map(|data| (data.dtype(), data.shape().into())),
        }
    }

    fn access(&self, mode: cutask_mode) -> Result<Access> {
        Ok(match (mode, self) {
            (CUTASK_READ, Self::Array(it)) => it.read(),
            (CUTASK_READ, Self::Tile(it)) => it.read(),
            (CUTASK_READ, Self::Token(it)) => it.read().into(),
            (CUTASK_WRITE, Self::Array(it)) => it.write(),
            (CUTASK_WRITE, Self::Tile(it)) => it.write(),
            (CUTASK_WRITE, Self::Token(it)) => it.write().into(),
            (CUTASK_OVERWRITE, Self::Array(it)) => it.overwrite(),
            (CUTASK_OVERWRITE, Self::Tile(it)) => it.overwrite(),
            (CUTASK_OVERWRITE, Self::Token(it)) => it.overwrite().into(),
            (CUTASK_ACCUMULATE, Self::Array(it)) => it.accumulate(),
            (CUTASK_ACCUMULATE, Self::Tile(it)) => it.accumulate(),
            (CUTASK_ACCUMULATE, Self::Token(_)) => {
                return Err(name!(mode).refuse("cannot accumulate into a token; write it"));
            }
            _ => return Err(name!(mode).unknown(mode, "CUTASK_READ")),
        })
    }
}

/// An array with a copy of `contents`. If that is null it is unwritten, and must be overwritten before it is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_new(
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    contents: *const c_void,
    data: *mut *mut cutask_data,
) -> cutask_status {
    out!(data).make(|| {
        let (dtype, shape) = (dtype_of(dtype)?, axes!(shape, rank));
        let unwritten = Data::unwritten(dtype, shape)?;
        match contents.is_null() {
            true => Ok(unwritten.into()),
            false => Data::from_bytes(dtype, shape, bytes!(contents, unwritten.len() * dtype.size()))
                .map(Into::into),
        }
    })
}

/// All zeros. No memory is taken until a task needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_zeros(
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    data: *mut *mut cutask_data,
) -> cutask_status {
    out!(data).make(|| Data::zeros(dtype_of(dtype)?, axes!(shape, rank)).map(Into::into))
}

/// One value throughout, made on the host. `cutask_flow_fill` does that on a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_full(
    dtype: cutask_dtype,
    rank: usize,
    shape: *const usize,
    value: *const c_void,
    size: usize,
    data: *mut *mut cutask_data,
) -> cutask_status {
    out!(data).make(|| {
        let (dtype, shape) = (dtype_of(dtype)?, axes!(shape, rank));
        let (len, value) = (Data::unwritten(dtype, shape)?.len(), bytes!(value, size));
        cutask::dynamic::Scalar::new(dtype, value)?;
        let mut contents = Vec::new();
        contents
            .try_reserve_exact(len * size)
            .map_err(|error| Error::of_kind(ErrorKind::OutOfMemory, error))?;
        contents.extend(value.iter().cycle().take(len * size));
        Data::from_bytes(dtype, shape, &contents).map(Into::into)
    })
}

/// An unwritten array of the same type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_like(
    data: *const cutask_data,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| {
        let (dtype, shape) = handle!(data).layout(name!(data))?;
        Data::unwritten(dtype, &shape[..]).map(Into::into)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_token_new(token: *mut *mut cutask_token) -> cutask_status {
    out!(token).make(|| Ok(cutask_data::Token(Token::new())))
}

/// Gives an array or a token a name, which errors use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_named(data: *const cutask_data, name: *const c_char) -> cutask_status {
    call(|| {
        match handle!(data) {
            cutask_data::Token(token) => drop(token.clone().named(text!(name))),
            other => drop(other.array(name!(data))?.clone().named(text!(name))),
        }
        Ok(())
    })
}

/// Makes the whole array read-only for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_freeze(data: *const cutask_data) -> cutask_status {
    call(|| handle!(data).array(name!(data)).map(Data::freeze))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_dtype(
    data: *const cutask_data,
    dtype: *mut cutask_dtype,
) -> cutask_status {
    out!(dtype).answer(|| {
        let (own, _) = handle!(data).layout(name!(data))?;
        Ok(TYPES.iter().find(|it| it.1 == own).map_or(0, |it| it.0))
    })
}

/// The number of axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_rank(data: *const cutask_data, rank: *mut usize) -> cutask_status {
    out!(rank).answer(|| Ok(handle!(data).layout(name!(data))?.1.len()))
}

/// The size of one axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_shape(
    data: *const cutask_data,
    axis: usize,
    size: *mut usize,
) -> cutask_status {
    out!(size).answer(|| {
        let (_, shape) = handle!(data).layout(name!(data))?;
        shape
            .get(axis)
            .copied()
            .ok_or_else(|| name!(axis).refuse(format!("is {axis}, but the shape is {shape:?}")))
    })
}

/// Another handle, with a shape of as many elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_reshape(
    data: *const cutask_data,
    rank: usize,
    shape: *const usize,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| array!(data).reshape(axes!(shape, rank)).map(Into::into))
}

/// A block of the first axis, from `start` to before `end`. Tasks on parts that do not overlap run side by side.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_rows(
    data: *const cutask_data,
    start: usize,
    end: usize,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| array!(data).rows(start..end).map(Into::into))
}

/// A rectangle of a tile, or of an array with two axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_tile(
    data: *const cutask_data,
    row_start: usize,
    row_end: usize,
    column_start: usize,
    column_end: usize,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| {
        handle!(data)
            .tile(name!(data))?
            .tile(row_start..row_end, column_start..column_end)
            .map(cutask_data::Tile)
    })
}

/// Another handle, which tasks use in the memory of `place`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_at(
    data: *const cutask_data,
    place: *const cutask_place,
    result: *mut *mut cutask_data,
) -> cutask_status {
    out!(result).make(|| Ok(array!(data).at(&handle!(place).0).into()))
}

/// Copies the contents, as of this call's place in the order, into `buffer`. That has exactly their `size` in bytes, and
/// must outlive the task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_download(
    data: *const cutask_data,
    buffer: *mut c_void,
    size: usize,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).drive(|| {
        let (dtype, shape) = handle!(data).layout(name!(data))?;
        let needed = shape.iter().fold(dtype.size(), |bytes, &axis| bytes.saturating_mul(axis));
        if size != needed {
            return Err(name!(size).refuse(format!("is {size}, but the data has {needed} bytes")));
        } else if buffer.is_null() && size > 0 {
            return Err(name!(buffer).refuse("is null; pass room for the contents"));
        }
        let (address, access) = (buffer.expose_provenance(), handle!(data).access(CUTASK_READ)?);
        let download = Download::begin(&access);
        Ok(copies::read(access, move |span| {
            let _download = download;
            // SAFETY: `read` gives the span of a guard that it holds, and the buffer is as long and still alive.
            unsafe { copies::copy_out(span, address as _) };
            Ok(())
        }))
    })
}

/// Writes adopted memory back behind its tasks, and lets go of it. The data then has no contents, unless it is frozen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cutask_data_give_back(
    data: *const cutask_data,
    task: *mut *mut cutask_task,
) -> cutask_status {
    out!(task).submit(|| array!(data).give_back())
}
