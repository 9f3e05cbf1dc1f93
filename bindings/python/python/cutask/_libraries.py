"""Other libraries' handles, and CuPy and Numba on a task's stream.

Each `enter` function returns what undoes it. That returns whatever a capture has to keep alive.
"""

import contextlib
import gc
import operator
import reprlib
import threading
from collections.abc import Callable
from typing import Any

from ._cutask import Stream, View
from ._errors import invalid, unsupported

# No process maps the first page, so a smaller number is no address. Streams have 0, 1 and 2 for the default ones.
_FIRST_ADDRESS = 4096

# Held during a capture, which freeing or synchronising on any thread can break.
CAPTURE = threading.RLock()
# Numba sets itself up at its first use, and fails if two threads do that at once.
NUMBA_SETUP = threading.Lock()


def raw_handle(handle: Any, small: range = range(0)) -> int:
    """A driver's handle: an integer, or an object of `cuda.bindings`."""
    is_object = type(handle).__module__.startswith("cuda.") and hasattr(handle, "__int__")
    with contextlib.suppress(TypeError):
        number = int(handle) if is_object else operator.index(handle)
        if number in small or _FIRST_ADDRESS <= number < 1 << 63:
            return number
    raise invalid(f"{reprlib.repr(handle)} is not a handle of the CUDA driver")


def stream_handle(stream: Any) -> int:
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        stream = protocol()[1]
    # Versions of PyTorch and CuPy from before that protocol.
    return raw_handle(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)), range(3))


def enter_capture() -> Callable[[], None]:
    CAPTURE.acquire()
    collects = gc.isenabled()
    gc.disable()

    def undo() -> None:
        if collects:
            gc.enable()
        CAPTURE.release()

    return undo


def enter_cupy(handle: int, ordinal: int, capturing: bool) -> Callable[[], object]:
    import cupy

    with contextlib.ExitStack() as stack:
        stack.enter_context(cupy.cuda.Device(ordinal))
        stack.enter_context(_cupy_stream(cupy, handle, ordinal))
        # Replays write to what the capture allocated, so the graph keeps a pool of its own.
        pool = cupy.cuda.MemoryPool() if capturing else None
        if pool is not None:
            stack.enter_context(cupy.cuda.using_allocator(pool.malloc))
        leave = stack.pop_all()

    def undo() -> object:
        leave.close()
        return pool

    return undo


class _Handle:
    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _cupy_stream(cupy: Any, handle: int, ordinal: int) -> Any:
    # CuPy 14 deprecates the second for the first.
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(_Handle(handle))
    return cupy.cuda.ExternalStream(handle, ordinal)


def cupy_arrays(views: tuple[View, ...], stream: Stream | None) -> tuple[Any, ...]:
    if stream is None:
        raise unsupported("CuPy needs a GPU, and this task runs on the CPU; use `t.numpy()` where `t.stream` is None")
    import cupy

    return tuple(cupy.from_dlpack(view) for view in views)


def enter_numba(_handle: int, ordinal: int, capturing: bool) -> Callable[[], None]:
    from numba import cuda

    with NUMBA_SETUP, contextlib.ExitStack() as stack:
        stack.enter_context(cuda.gpus[ordinal])
        if capturing:
            stack.enter_context(cuda.defer_cleanup())
        return stack.pop_all().close


def numba_arrays(views: tuple[View, ...], stream: Stream) -> tuple[Any, ...]:
    from numba import cuda

    def array(view: View) -> Any:
        described = {**view.__cuda_array_interface__, "stream": stream.handle}
        return cuda.from_cuda_array_interface(described, owner=view, sync=False)

    return tuple(map(array, views))
