//! The built-in tasks, on data whose types are checked at submission.

use std::cmp::Ordering;

use super::data::wrong_type;
use super::{DType, Data, Tile};
use crate::code::scalar::Argument;
use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::graph::{Condition, Number};
use crate::ops::{self, Select, Selection, Type};

/// What [`reduce`] finds. Each is the [`Flow`] method of its name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Reduction<'a> {
    /// The sum.
    Sum,
    /// The dot product with this data.
    Dot(&'a Data),
    /// The Euclidean norm.
    Norm,
    /// The least element.
    Min,
    /// The greatest element.
    Max,
}

/// What [`reduce_along`] finds. Each is the [`Flow`] method of its name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum AxisReduction {
    /// The sums.
    Sum,
    /// The least elements.
    Min,
    /// The greatest elements.
    Max,
    /// The positions of the least elements.
    Argmin,
    /// The positions of the greatest elements.
    Argmax,
}

/// As [`Flow::fill`].
#[track_caller]
pub fn fill(flow: &Flow, data: &Data, value: &[u8]) -> Result<Task> {
    flow.origin("fill", || data.dtype().check_value(value))?;
    flow.fill_view(&data.view, value)
}

/// As [`Flow::copy_at`].
#[track_caller]
pub fn copy_at(
    flow: &Flow,
    from: &Data,
    to: &Data,
    axis: usize,
    offset: impl Argument<usize>,
) -> Result<Task> {
    flow.origin("copy_at", || to.expect(from.dtype(), "the target"))?;
    flow.copy_into(from.untyped(), to.untyped(), axis, offset)
}

/// As [`Flow::copy_tile`].
#[track_caller]
pub fn copy_tile(flow: &Flow, from: &Tile, to: &Tile) -> Result<Task> {
    flow.origin("copy_tile", || match from.dtype == to.dtype {
        true => Ok(()),
        false => Err(wrong_type(&to.rectangle.view, to.dtype, from.dtype, &"the target")),
    })?;
    flow.copy_rectangle(from.rectangle.clone(), to.rectangle.clone())
}

/// As [`Flow::get`].
#[track_caller]
pub fn get(flow: &Flow, from: &Data, selection: impl Selection) -> Result<Data> {
    let (view, shape, _) = flow.get_any(from.untyped(), selection)?;
    Data::with(from.dtype(), shape, |_| Ok(view))
}

/// As [`Flow::get_into`].
#[track_caller]
pub fn get_into(flow: &Flow, from: &Data, selection: impl Selection, to: &Data) -> Result<Task> {
    flow.origin("get_into", || to.expect(from.dtype(), "the target"))?;
    flow.get_into_any(from.untyped(), selection, to.untyped())
}

/// As [`Flow::set`].
#[track_caller]
pub fn set(flow: &Flow, to: &Data, selection: impl Selection, values: &Data) -> Result<Task> {
    flow.origin("set", || values.expect(to.dtype(), "`values`"))?;
    flow.set_any(to.untyped(), selection, values.untyped())
}

/// As [`Flow::set_all`].
#[track_caller]
pub fn set_all(flow: &Flow, to: &Data, selection: impl Selection, value: &[u8]) -> Result<Task> {
    flow.origin("set_all", || to.dtype().check_value(value))?;
    flow.set_all_any(to.untyped(), selection, value)
}

/// Overwrites the one element of `out`, which has the type that the typed method gives it.
#[track_caller]
pub fn reduce(flow: &Flow, reduction: Reduction<'_>, x: &Data, out: &Data) -> Result<Task> {
    use DType::{ComplexF32, ComplexF64, F32, F64};
    let (dtype, sum, ordered) = (x.dtype(), sum_of(x.dtype()), ordered(x.dtype()));
    let norm = match sum {
        F32 | ComplexF32 => Some(F32),
        F64 | ComplexF64 => Some(F64),
        _ => None,
    };
    let (kind, op, y, result) = match reduction {
        Reduction::Sum => ("sum", ops::Reduction::Sum, x, Some(sum)),
        Reduction::Dot(y) => ("dot", ops::Reduction::Dot, y, Some(sum)),
        Reduction::Norm => ("norm", ops::Reduction::Norm, x, norm),
        Reduction::Min => ("min", ops::Reduction::Min, x, ordered),
        Reduction::Max => ("max", ops::Reduction::Max, x, ordered),
    };
    let checked =
        operands(kind, x, result, (out, "`out`")).and_then(|number| y.expect(dtype, "`y`").map(|()| number));
    flow.reduce(kind, op, accept(flow, kind, checked)?, [x.untyped(), y.untyped()], out.untyped())
}

/// Overwrites `out`, which has the type and the shape that the typed method gives it.
#[track_caller]
pub fn reduce_along(
    flow: &Flow,
    reduction: AxisReduction,
    x: &Data,
    axis: usize,
    out: &Data,
) -> Result<Task> {
    let (same, position) = (ordered(x.dtype()), ordered(x.dtype()).map(|_| out.dtype()));
    let (kind, op, result) = match reduction {
        AxisReduction::Sum => ("sum_along", ops::Reduction::Sum, Some(sum_of(x.dtype()))),
        AxisReduction::Min => ("min_along", ops::Reduction::Min, same),
        AxisReduction::Max => ("max_along", ops::Reduction::Max, same),
        AxisReduction::Argmin => ("argmin", ops::Reduction::Min, position),
        AxisReduction::Argmax => ("argmax", ops::Reduction::Max, position),
    };
    let element = accept(flow, kind, operands(kind, x, result, (out, "`out`")))?;
    let index =
        matches!(reduction, AxisReduction::Argmin | AxisReduction::Argmax).then(|| positions("out", out));
    flow.reduce_along(
        kind,
        op,
        (x.untyped(), element),
        axis,
        (out.untyped(), accept(flow, kind, index.transpose())?),
    )
}

/// As [`Flow::top_k`].
#[track_caller]
pub fn top_k(flow: &Flow, x: &Data, k: usize, values: &Data, indices: &Data) -> Result<Task> {
    let element = accept(flow, "top_k", operands("top_k", x, ordered(x.dtype()), (values, "`values`")))?;
    let index = accept(flow, "top_k", positions("indices", indices))?;
    flow.top_k_of(x.untyped(), k, [values.untyped(), indices.untyped()], [element, index])
}

fn sum_of(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::Bf16) { DType::F32 } else { dtype }
}

fn ordered(dtype: DType) -> Option<DType> {
    Some(dtype).filter(|it| !matches!(it, DType::ComplexF32 | DType::ComplexF64))
}

fn positions(role: &str, data: &Data) -> Result<Type> {
    data.dtype().number().filter(|it| matches!(it, Type::U32 | Type::I32 | Type::U64 | Type::I64)).ok_or_else(
        || {
            Error::invalid(format!(
                "`{role}` has `{}`, so it takes no positions; use integers of 32 or 64 bits",
                data.dtype()
            ))
        },
    )
}

/// As [`Flow::inclusive_scan`].
#[track_caller]
pub fn inclusive_scan(flow: &Flow, x: &Data, out: &Data) -> Result<Task> {
    scan(flow, "inclusive_scan", false, x, out)
}

/// As [`Flow::exclusive_scan`].
#[track_caller]
pub fn exclusive_scan(flow: &Flow, x: &Data, out: &Data) -> Result<Task> {
    scan(flow, "exclusive_scan", true, x, out)
}

#[track_caller]
fn scan(flow: &Flow, kind: &'static str, exclusive: bool, x: &Data, out: &Data) -> Result<Task> {
    let result = Some(x.dtype())
        .filter(|it| !matches!(it, DType::F16 | DType::Bf16 | DType::ComplexF32 | DType::ComplexF64));
    flow.scan(
        kind,
        exclusive,
        accept(flow, kind, operands(kind, x, result, (out, "`out`")))?,
        x.untyped(),
        out.untyped(),
    )
}

/// The type of `x`, if the operation has a `result` for that, and `out` is of it.
fn operands(kind: &str, x: &Data, result: Option<DType>, (out, name): (&Data, &str)) -> Result<Type> {
    let (number, result) = x.dtype().number().zip(result).ok_or_else(|| {
        Error::invalid(format!(
            "`{kind}` does not take `{}`, as {} has; convert it first",
            x.dtype(),
            x.view.describe()
        ))
    })?;
    out.expect(result, name).map(|()| number)
}

#[track_caller]
fn accept<T>(flow: &Flow, kind: &'static str, checked: Result<T>) -> Result<T> {
    let label = flow.label(kind);
    checked.map_err(|error| error.in_task(label, "was refused"))
}

/// A [`Condition`] that holds while the one element of `value` is below, equal to or above `bound`. Negating them gives the
/// other comparisons.
pub fn condition(value: &Data, order: Ordering, bound: &[u8]) -> Result<Condition> {
    fn of<T: Number>(value: &Data, order: Ordering, bound: &[u8]) -> Option<Condition> {
        Some(Condition::ordered(&value.typed::<T>()?, order, bytemuck::pod_read_unaligned(bound)))
    }
    value.dtype().check_value(bound)?;
    let types = [
        of::<u8>, of::<u16>, of::<u32>, of::<u64>, of::<i8>, of::<i16>, of::<i32>, of::<i64>, of::<f32>,
        of::<f64>,
    ];
    types.into_iter().find_map(|of| of(value, order, bound)).ok_or_else(|| {
        let (name, dtype) = (value.view.describe(), value.dtype());
        Error::invalid(format!(
            "a condition cannot test {name}, of `{dtype}`; use an integer, an `f32` or an `f64`"
        ))
    })
}

impl Data {
    /// Chooses its elements as indices. They are `u32`, `i32`, `u64` or `i64`.
    pub fn as_indices(&self) -> Result<Select> {
        fn of<T: crate::Element>(list: &Data) -> Option<Select>
        where
            for<'a> Select: From<&'a crate::Data<T>>,
        {
            list.typed::<T>().map(|list| Select::from(&list))
        }
        [of::<u32>, of::<i32>, of::<u64>, of::<i64>].into_iter().find_map(|of| of(self)).ok_or_else(|| {
            let (name, dtype) = (self.view.describe(), self.dtype());
            Error::invalid(format!(
                "{name} has `{dtype}`, so it is no list of indices; use integers of 32 or 64 bits"
            ))
        })
    }
}
