"""Element types and layouts, as NumPy has them."""

import operator
import reprlib
from typing import Any

import numpy as np
import numpy.typing as npt

from ._errors import invalid

Array = npt.NDArray[Any]

# By the core's names. NumPy has no bfloat16, and a record of its bits refuses arithmetic where an integer would not.
_TYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype("bool"),
    **{f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}") for sign in "ui" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "Complex<f32>": np.dtype("complex64"),
    "Complex<f64>": np.dtype("complex128"),
    "bf16": np.dtype([("bits", "u2")]),
    "LoopStatus": np.dtype((np.record, np.dtype([("iterations", "u8"), ("capped", "?")], align=True))),
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
BF16 = _TYPES["bf16"]


def type_name(dtype: Any) -> str:
    """The core's name for anything that NumPy takes as a type, in either byte order."""
    if isinstance(dtype, str) and dtype in ("bf16", "bfloat16"):
        return "bf16"
    try:
        known = np.dtype(dtype)
        return _NAMES.get(known) or ("bf16" if known.name == "bfloat16" else _NAMES[known.newbyteorder("=")])
    except (TypeError, ValueError, KeyError, SyntaxError):
        raise invalid(
            f'{reprlib.repr(dtype)} is not an element type; use one of NumPy\'s numbers, such as "float32", or "bf16"'
        ) from None


def public_type(name: str) -> np.dtype[Any] | str:
    return name if name == "bf16" else _TYPES[name]


def from_bf16(array: Array) -> Array:
    return np.asarray(array["bits"].astype(np.uint32) << 16).view(np.float32)


def to_bf16(array: Any) -> Array:
    """Rounds to the nearest, and ties to even."""
    floats = np.asarray(array, np.float32)
    bits = floats.view(np.uint32).astype(np.uint64)
    rounded = np.where(np.isnan(floats), bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return rounded.astype(np.uint16).view(BF16)


def dense(source: Any, dtype: Any) -> tuple[str, tuple[int, ...], Array]:
    """The type, the shape and the native, contiguous bytes of anything that NumPy makes an array of."""
    name = None if dtype is None else type_name(dtype)
    try:
        # With the type, NumPy refuses a Python integer that does not fit it.
        array = np.asarray(source, None if name in (None, "bf16") or hasattr(source, "dtype") else _TYPES[name or ""])
        if name is not None and array.dtype == BF16 and name != "bf16":
            array = from_bf16(array)
        if name == "bf16" and array.dtype != BF16:
            array = to_bf16(array)
        if array.dtype.kind not in "biufcV" or (array.dtype.kind == "c" and name and _TYPES[name].kind != "c"):
            raise TypeError(f"its elements are of the type {array.dtype}")
        if np.ma.is_masked(source):
            raise ValueError("it has masked elements; fill them first")
        name = name or type_name(array.dtype)
        native = array if name == "bf16" else array.astype(_TYPES[name], order="C", copy=False)
        return name, array.shape, np.ascontiguousarray(native).reshape(-1).view(np.uint8)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise invalid(f"cannot make data of {reprlib.repr(source)}: {error}") from error


def full(shape: tuple[int, ...], value: Any, dtype: Any) -> Array:
    name, own, raw = dense(value, dtype)
    if own != ():
        raise invalid(f"{reprlib.repr(value)} is not one number")
    try:
        return np.broadcast_to(raw.view(_TYPES[name]).reshape(()), shape)
    except ValueError as error:
        raise invalid(f"cannot make data of the shape {shape}: {error}") from error


def over(memory: Any, name: str, shape: tuple[int, ...], strides: list[int] | None) -> Array:
    array: Array = (np.recarray if name == "LoopStatus" else np.ndarray)(shape, _TYPES[name], memory, 0, strides)
    return array


def result(copy: Array) -> Array:
    return from_bf16(copy) if copy.dtype == BF16 else copy


def number(raw: bytes, name: str) -> Any:
    return result(np.frombuffer(raw, _TYPES[name]))[0]


def interface(
    address: int, name: str, shape: tuple[int, ...], strides: list[int] | None, writable: bool, on_gpu: bool
) -> dict[str, Any]:
    """NumPy's array interface, or CUDA's."""
    return {
        "version": 3,
        "shape": shape,
        "typestr": _TYPES[name].str,
        "descr": _TYPES[name].descr,
        "strides": strides and tuple(strides),
        # PyTorch rejects the read-only flag of CUDA's.
        "data": (0 if on_gpu and 0 in shape else address, not (writable or on_gpu)),
        # With a stream, Numba would synchronise.
        **({"stream": None} if on_gpu else {}),
    }


def interface_of(source: Any) -> tuple[int, str, tuple[int, ...], bool, bool, int | None, object] | None:
    """The address, type, shape, writability, side, stream and owner of an array to adopt, or None to use DLPack."""
    if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        return None
    try:
        described = getattr(source, "__cuda_array_interface__", None)
        on_gpu = described is not None
        if described is None:
            # The view stops the array from being resized.
            source = np.asarray(source if hasattr(source, "__array_interface__") else memoryview(source)).view()
            described = source.__array_interface__
        dtype = np.dtype(described["typestr"]) if on_gpu else source.dtype
        shape, (address, read_only) = tuple(map(operator.index, described["shape"])), described["data"]
        _check_layout(dtype, shape, described.get("strides"), described.get("mask"))
        stream = described.get("stream")
        return address or 0, type_name(dtype), shape, not read_only, on_gpu, stream and operator.index(stream), source
    except (TypeError, ValueError, KeyError) as error:
        raise invalid(f"cannot adopt {reprlib.repr(source)}: {error}; copy it with `Data(array)`") from error


def _check_layout(dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None, mask: object) -> None:
    if not dtype.isnative:
        raise ValueError("its byte order is not the machine's")
    if mask is not None:
        raise ValueError("it has a mask")
    step = dtype.itemsize
    for axis, stride in zip(shape[::-1], strides[::-1], strict=True) if strides and 0 not in shape else ():
        if axis > 1 and stride != step:
            raise ValueError("it is not C-contiguous")
        step *= axis


def capsule_of(source: Any, stream: int | None) -> object:
    try:
        try:
            return source.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            # DLPack asks its consumers to try again for a producer from before versions.
            return source.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError) as error:
        raise invalid(f"cannot adopt the array: {error}") from error


def bounds(side: Any) -> tuple[Any, Any]:
    match side:
        case slice(start=start, stop=stop, step=None | 1) | range(start=start, stop=stop, step=1) | (start, stop) if (
            not isinstance(side, range) or side.step == 1
        ):
            return 0 if start is None else start, stop
    raise invalid(f"{reprlib.repr(side)} is not a range or a slice with a step of 1, or a pair of a start and a stop")


def indices(chosen: Any) -> int | Array:
    """One index, or a flat list of them."""
    try:
        array = np.asarray(chosen)
    except ValueError:
        array = np.asarray(None)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise invalid(f"{reprlib.repr(chosen)} chooses nothing; use a slice, or indices that are whole numbers from 0")
    return int(array) if array.ndim == 0 else np.ascontiguousarray(array, np.uintp).reshape(-1)
