//! Python's numbers, shapes and names, as the core takes them.

use std::ffi::c_void;
use std::ops::Range;
use std::time::Duration;

use cutask::dynamic::DType;
use cutask::{bf16, f16};
pub use cutask_bindings::options::choice;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyRange, PyTuple};
use smallvec::SmallVec;

use crate::error::{Failure, Result, invalid};
use crate::helper;

pub type Bytes = SmallVec<[u8; 16]>;

/// NumPy has no more.
const MAX_AXES: usize = 32;

/// How an error quotes an object.
pub fn show(object: &Bound<'_, PyAny>) -> String {
    let shown = helper!(object.py(), "reprlib", "repr").and_then(|repr| repr.call1((object,))?.extract());
    shown.unwrap_or_else(|_| "an object".into())
}

pub fn wrong(object: &Bound<'_, PyAny>, wanted: &str) -> Failure {
    invalid(format!("{} is not {wanted}", show(object)))
}

/// Declares an argument type whose refusal is invalid input.
macro_rules! arguments {
    ($($(#[$doc:meta])* $name:ident($inner:ty) = $convert:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name(pub $inner);

        impl<'py> FromPyObject<'_, 'py> for $name {
            type Error = PyErr;

            #[inline]
            fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                let convert: fn(&Bound<'py, PyAny>) -> Result<$inner> = $convert;
                Ok(Self(convert(&object)?))
            }
        }
    )*};
}
pub(crate) use arguments;

arguments! {
    Count(usize) = count;
    /// One size, or a sequence of them.
    Axes(SmallVec<[usize; 4]>) = axes;
    Type(DType) = dtype;
    Seconds(Duration) = |object| {
        let seconds = object.extract::<f64>().ok().filter(|it| !it.is_nan());
        let seconds = seconds.ok_or_else(|| wrong(object, "a number of seconds"))?;
        Ok(Duration::from_secs_f64(seconds.clamp(0.0, 1e9)))
    };
    /// A `slice`, a `range` or a pair. An end that is left out is `None`.
    Bounds((usize, Option<usize>)) = |object| {
        Ok(helper!(object.py(), "cutask._arrays", "bounds")?.call1((object,))?.extract::<(Count, Option<Count>)>()
            .map(|(start, end)| (start.0, end.map(|it| it.0)))?)
    };
    /// A `CUstream`.
    StreamHandle(usize) = |object| Ok(helper!(object.py(), "cutask._libraries", "stream_handle")?.call1((object,))?.extract()?);
    /// A `CUfunction` or a `CUcontext`.
    RawHandle(usize) = |object| Ok(helper!(object.py(), "cutask._libraries", "raw_handle")?.call1((object,))?.extract()?);
}

impl Bounds {
    pub fn within(&self, len: usize) -> Range<usize> {
        self.0.0..self.0.1.unwrap_or(len)
    }
}

impl StreamHandle {
    pub fn pointer(&self) -> *mut c_void {
        self.0 as *mut c_void
    }
}

#[inline]
pub fn count(object: &Bound<'_, PyAny>) -> Result<usize> {
    object.extract().map_err(|_| wrong(object, "a whole number from 0 to 2**64 - 1"))
}

fn axes(object: &Bound<'_, PyAny>) -> Result<SmallVec<[usize; 4]>> {
    let items = (!object.is_instance_of::<PyInt>()).then(|| object.try_iter().ok()).flatten();
    let Some(items) = items else { return Ok([count(object)?].into_iter().collect()) };
    let axes = items.take(MAX_AXES + 1).map(|item| count(&item?)).collect::<Result<SmallVec<_>>>()?;
    if axes.len() > MAX_AXES {
        Err(wrong(object, &format!("a shape of at most {MAX_AXES} axes")))
    } else {
        Ok(axes)
    }
}

fn dtype(object: &Bound<'_, PyAny>) -> Result<DType> {
    Ok(helper!(object.py(), "cutask._arrays", "type_name")?.call1((object,))?.extract::<&str>()?.parse()?)
}

/// What `dtype` properties give.
pub fn public_type(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    helper!(py, "cutask._arrays", "public_type")?.call1((dtype.to_string(),))
}

pub fn tuple<'py>(py: Python<'py>, numbers: &[usize]) -> Result<Bound<'py, PyTuple>> {
    Ok(PyTuple::new(py, numbers)?)
}

pub fn range(py: Python<'_>, range: Range<usize>) -> Result<Bound<'_, PyAny>> {
    Ok(py.get_type::<PyRange>().call1((range.start, range.end))?)
}

/// The bytes of one number. A float is never taken for an integer, and an integer has to fit.
pub fn value(object: &Bound<'_, PyAny>, dtype: DType) -> Result<Bytes> {
    macro_rules! as_bytes {
        ($type:ty) => {
            object.extract::<$type>().map(|it| Bytes::from_slice(&it.to_ne_bytes()))
        };
    }
    let complex =
        || Ok::<[f64; 2], PyErr>([object.getattr("real")?.extract()?, object.getattr("imag")?.extract()?]);
    let converted = match dtype {
        DType::Bool => object.extract::<bool>().map(|it| Bytes::from_slice(&[it.into()])),
        DType::U8 => as_bytes!(u8),
        DType::U16 => as_bytes!(u16),
        DType::U32 => as_bytes!(u32),
        DType::U64 => as_bytes!(u64),
        DType::I8 => as_bytes!(i8),
        DType::I16 => as_bytes!(i16),
        DType::I32 => as_bytes!(i32),
        DType::I64 => as_bytes!(i64),
        DType::F32 => as_bytes!(f32),
        DType::F64 => as_bytes!(f64),
        DType::F16 => object.extract().map(|it| Bytes::from_slice(&f16::from_f64(it).to_ne_bytes())),
        DType::Bf16 => object.extract().map(|it| Bytes::from_slice(&bf16::from_f64(it).to_ne_bytes())),
        DType::ComplexF32 => {
            complex().map(|parts| parts.into_iter().flat_map(|it| (it as f32).to_ne_bytes()).collect())
        }
        DType::ComplexF64 => complex().map(|parts| parts.into_iter().flat_map(f64::to_ne_bytes).collect()),
        _ => return Err(invalid(format!("no number is a `{dtype}`"))),
    };
    converted.map_err(|_| wrong(object, &format!("a number that fits `{dtype}`")))
}

/// The same for `[T; len]`, from a sequence or from its bytes.
pub fn values(object: &Bound<'_, PyAny>, dtype: DType, len: usize) -> Result<Bytes> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        return Ok(Bytes::from_slice(bytes.as_bytes()));
    }
    if object.len().ok() != Some(len) {
        return Err(wrong(object, &format!("a sequence of {len} numbers")));
    }
    object.try_iter()?.take(len).try_fold(Bytes::new(), |mut all, item| {
        all.extend(value(&item?, dtype)?);
        Ok(all)
    })
}
