//! DLPack's capsules, in version 1 and from before versions.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cutask::dynamic::DType;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::error::{Result, invalid};
use crate::memory::Elements;
use crate::process;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const PINNED: i32 = 3;
const READ_ONLY: u64 = 1;

/// With DLPack's code for each.
const TYPES: [(DType, u8); 15] = {
    use DType::*;
    [
        (I8, 0),
        (I16, 0),
        (I32, 0),
        (I64, 0),
        (U8, 1),
        (U16, 1),
        (U32, 1),
        (U64, 1),
        (F16, 2),
        (F32, 2),
        (F64, 2),
        (Bf16, 4),
        (ComplexF32, 5),
        (ComplexF64, 5),
        (Bool, 6),
    ]
};

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    /// Its kind and its ordinal.
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    offset: u64,
}

#[repr(C)]
struct Plain {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// What a capsule points to.
trait Managed: Sized + 'static {
    /// The capsule's name before and after a consumer has taken it.
    const NAMES: [&CStr; 2];
    fn new(tensor: Tensor, context: *mut c_void, flags: u64) -> Self;
    fn context(&self) -> *mut c_void;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    /// With its flags, unless its version is unknown.
    fn tensor(&self) -> Option<(&Tensor, u64)>;
}

impl Managed for Plain {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, context: *mut c_void, _: u64) -> Self {
        Self { tensor, context, deleter: Some(delete) }
    }

    fn context(&self) -> *mut c_void {
        self.context
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn tensor(&self) -> Option<(&Tensor, u64)> {
        Some((&self.tensor, 0))
    }
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, context: *mut c_void, flags: u64) -> Self {
        Self { version: [1, 0], context, deleter: Some(delete), flags, tensor }
    }

    fn context(&self) -> *mut c_void {
        self.context
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn tensor(&self) -> Option<(&Tensor, u64)> {
        (self.version[0] == 1).then_some((&self.tensor, self.flags))
    }
}

/// What an exported tensor points to. It has no Python object, as a consumer can delete it without the GIL.
struct Context {
    sizes: SmallVec<[i64; 8]>,
    _owner: Box<dyn Any + Send>,
}

unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: both are boxes from `export_as`, and a tensor is deleted once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).context().cast::<Context>()) });
}

unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with the GIL. Under its first name, nobody has taken the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast::<M>());
        }
    }
}

/// `ordinal` is that of the GPU, and `owner` keeps the memory alive.
pub fn export<'py>(
    py: Python<'py>,
    (elements, ordinal): (&Elements, Option<usize>),
    versioned: bool,
    owner: impl Any + Send,
) -> PyResult<Bound<'py, PyAny>> {
    let Elements { address, dtype, ref shape, writable, .. } = *elements;
    let code = TYPES.iter().find(|it| it.0 == dtype).map(|it| it.1);
    let code = code.ok_or_else(|| PyBufferError::new_err(format!("DLPack has no type for `{dtype}`")))?;
    let sizes = shape.iter().copied().chain(elements.strides()).map(|it| it as i64).collect();
    let context = Box::into_raw(Box::new(Context { sizes, _owner: Box::new(owner) }));
    // SAFETY: it was just made.
    let sizes = unsafe { (*context).sizes.as_ptr() };
    let tensor = Tensor {
        data: if elements.is_empty() { null_mut() } else { address as _ },
        device: device(ordinal),
        rank: shape.len() as i32,
        code,
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        shape: sizes,
        strides: sizes.wrapping_add(shape.len()),
        offset: 0,
    };
    match versioned {
        true => export_as(py, Versioned::new(tensor, context.cast(), if writable { 0 } else { READ_ONLY })),
        false => export_as(py, Plain::new(tensor, context.cast(), 0)),
    }
}

pub fn device(ordinal: Option<usize>) -> [i32; 2] {
    ordinal.map_or([CPU, 0], |ordinal| [CUDA, ordinal as i32])
}

fn export_as<M: Managed>(py: Python<'_>, managed: M) -> PyResult<Bound<'_, PyAny>> {
    let managed = Box::into_raw(Box::new(managed));
    // SAFETY: the capsule owns the tensor, and without a capsule nobody else has it.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAMES[0].as_ptr(), Some(destroy::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))
    }
}

/// Somebody else's tensor, which is deleted when this is dropped.
pub struct Imported {
    managed: usize,
    delete: unsafe fn(usize),
}

impl Drop for Imported {
    fn drop(&mut self) {
        let Self { managed, delete } = *self;
        // SAFETY: it is ours, and deleted once. A deleter may take the GIL, so it is called with that.
        process::later(move |_| unsafe { delete(managed) });
    }
}

/// Takes a capsule over. Also returns its kind of device and its ordinal.
pub fn import(capsule: &Bound<'_, PyAny>) -> Result<(Elements, [i32; 2], Imported)> {
    let imported = import_as::<Versioned>(capsule).or_else(|| import_as::<Plain>(capsule));
    imported.ok_or_else(|| invalid("its `__dlpack__` gave no unused DLPack capsule"))?
}

fn import_as<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<Result<(Elements, [i32; 2], Imported)>> {
    unsafe fn delete<M: Managed>(managed: usize) {
        // SAFETY: by DLPack's protocol, the consumer calls the deleter once.
        unsafe {
            (*(managed as *mut M)).deleter().into_iter().for_each(|deleter| deleter(managed as *mut M))
        };
    }
    // SAFETY: any object can be asked whether it is such a capsule, which then points to an `M`.
    let managed = unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), M::NAMES[0].as_ptr()) != 0).then_some(())?;
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), M::NAMES[0].as_ptr());
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr());
        managed as usize
    };
    let imported = Imported { managed, delete: delete::<M> };
    // SAFETY: it lives until `imported` is dropped.
    let tensor =
        unsafe { &*(managed as *const M) }.tensor().ok_or_else(|| invalid("its DLPack version is not 1"));
    Some(tensor.and_then(|(tensor, flags)| Ok((describe(tensor, flags)?, tensor.device, imported))))
}

fn describe(tensor: &Tensor, flags: u64) -> Result<Elements> {
    let is_it = |&&(dtype, code): &&(DType, u8)| {
        (code, 8 * dtype.size(), 1) == (tensor.code, tensor.bits.into(), tensor.lanes)
    };
    let &(dtype, _) = TYPES
        .iter()
        .find(is_it)
        .ok_or_else(|| invalid("cutask has no such element type; convert it first"))?;
    let sizes = |list: *const i64| {
        // SAFETY: a list that is not null has an entry for each axis.
        (!list.is_null())
            .then(|| (0..tensor.rank as isize).map(move |axis| unsafe { *list.offset(axis) } as usize))
    };
    let (address, shape) = (
        (tensor.data as u64).wrapping_add(tensor.offset),
        sizes(tensor.shape).into_iter().flatten().collect(),
    );
    let elements = Elements { address, dtype, shape, leading: None, writable: flags & READ_ONLY == 0 };
    let mut axes = sizes(tensor.strides).into_iter().flatten().zip(elements.strides()).zip(&elements.shape);
    if !elements.is_empty() && axes.any(|((theirs, dense), &axis)| axis > 1 && theirs != dense) {
        return Err(invalid(
            "the array is not C-contiguous; adopt a contiguous copy, or copy it with `Data(array)`",
        ));
    }
    Ok(elements)
}
