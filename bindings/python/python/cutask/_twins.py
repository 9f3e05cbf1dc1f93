"""Calls of twins, from the arrays that the core has for their parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import BF16, Array, from_bf16, result, to_bf16

# How a parameter is passed, and whether its type is an array.
Kind = tuple[str, bool]


def adapt(twin: Callable[..., Any], kinds: list[Kind], is_map: bool) -> Callable[..., Any]:
    def kernel(*arrays: Array) -> Any:
        return twin(*(_value(it, kind) if kind[0] == "Value" else it for it, kind in zip(arrays, kinds, strict=True)))

    def elementwise(*arrays: Array) -> None:
        *inputs, out = arrays
        if out.size:
            # A GPU overflows and divides by zero in silence.
            with np.errstate(all="ignore"):
                values = twin(*(_input(it, kind, out.size) for it, kind in zip(inputs, kinds, strict=True)))
                out[...] = _convert(values, out.dtype)

    return elementwise if is_map else kernel


def _value(array: Array, kind: Kind) -> Any:
    return result(array) if kind[1] else result(array)[0]


def _input(array: Array, kind: Kind, size: int) -> Any:
    if kind[0] == "Index":
        flat = np.arange(size, dtype=np.uint64)
        return np.array(np.unravel_index(flat.astype(np.intp), array.tolist()), np.uint64) if kind[1] else flat
    # In the expression, halves are floats.
    array = from_bf16(array) if array.dtype == BF16 else array.astype(np.float32) if array.dtype == "f2" else array
    return array if kind[0] == "Data" else _value(array, kind)


def _convert(values: Any, dtype: np.dtype[Any]) -> Array:
    """As the expression's value is converted: a float saturates at the ends of an integer type, and NaN gives 0."""
    array = np.asarray(values)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"a map's twin has to return numbers, not {values!r}")
    if dtype == BF16:
        return to_bf16(array)
    if array.dtype.kind != "f" or dtype.kind not in "iu":
        return array.astype(dtype, copy=False)
    ends, wide = np.iinfo(dtype), array.astype(np.float64)
    inside = np.where((wide > ends.min) & (wide < float(ends.max)), wide, 0).astype(dtype)
    return np.where(
        wide <= ends.min, dtype.type(ends.min), np.where(wide >= float(ends.max), dtype.type(ends.max), inside)
    )
