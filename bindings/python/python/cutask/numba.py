"""Numba's CUDA kernels as tasks."""

import functools
from collections.abc import Callable
from typing import Any, overload

from ._cutask import Access, Data, Flow, StreamContext, Tile, Waitable
from ._errors import invalid, unsupported
from ._libraries import NUMBA_SETUP

__all__ = ["Kernel", "jit"]


class Kernel:
    """A kernel from `jit`. `kernel[blocks, threads](flow, *arguments)` submits it as a stream task.

    Declare each array among the arguments, as in `x.read()`. A third number is the bytes of shared memory.
    """

    def __init__(self, function: Callable[..., Any], host: Callable[..., Any] | None, options: dict[str, Any]) -> None:
        self._function, self._host, self._options = function, host, options
        self._dispatcher: Any = None
        self.__doc__ = function.__doc__

    def _compiled(self) -> Any:
        from numba import cuda

        # Of two dispatchers one would be dropped, and unload code that a graph may have.
        with NUMBA_SETUP:
            if self._dispatcher is None:
                self._dispatcher = cuda.jit(**self._options)(self._function)
        return self._dispatcher

    def __getitem__(self, grid: tuple[Any, ...]) -> Callable[..., "Waitable[None]"]:
        if not isinstance(grid, tuple) or len(grid) not in (2, 3):
            raise invalid("a kernel is launched as `kernel[blocks, threads](flow, *arguments)`")
        return functools.partial(self._submit, (*grid, 0)[:3])

    def _submit(self, grid: tuple[Any, ...], flow: Flow, /, *arguments: Any) -> "Waitable[None]":
        if not isinstance(flow, Flow) or any(isinstance(it, Data | Tile) for it in arguments):
            raise invalid("pass a flow first, and declare each array, as in `x.read()` or `x.write()`")
        declared = [it for it in arguments if isinstance(it, Access)]
        # A recording keeps this function, which must not keep the data.
        values = [Access if isinstance(it, Access) else it for it in arguments]

        def launch(t: StreamContext) -> None:
            if len(t.views) != sum(it is Access for it in values):
                raise invalid("a token cannot be a kernel's argument; use `flow.stream_task`")
            arrays = iter(t.numba())
            passed = [next(arrays) if it is Access else it for it in values]
            if t.stream is not None:
                from numba import cuda

                self._compiled()[grid[0], grid[1], cuda.external_stream(t.stream.handle), grid[2]](*passed)
            elif self._host is not None:
                self._host(*passed)
            else:
                raise unsupported("Numba's kernels need a GPU; give `jit` a twin as `host=` to run on the CPU")

        return flow.named(self._function.__name__).stream_task(launch, *declared)


@overload
def jit(function: Callable[..., Any], /) -> Kernel: ...
@overload
def jit(*, host: Callable[..., Any] | None = None, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(
    function: Callable[..., Any] | None = None, /, *, host: Callable[..., Any] | None = None, **options: Any
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Like `numba.cuda.jit`, with its options. `host` does the whole job on the CPU, with NumPy arrays."""
    if function is None:
        return lambda function: Kernel(function, host, options)
    return Kernel(function, host, options)
