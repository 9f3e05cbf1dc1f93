"""PyTorch on a task's stream.

It calls what `torch.cuda.stream` and `torch.cuda.graph` are made of. The first takes as long as the rest of a block,
and the second begins a capture of its own.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ._libraries import CAPTURE

from_capsule = torch._C._from_dlpack

# PyTorch frees the pools that are done with when its cache is emptied, which synchronises the device.
_POOLS_PER_SWEEP = 16
_released = itertools.count(1)


@functools.cache
def _stream(handle: int, ordinal: int) -> tuple[int, int, int]:
    stream = torch.cuda.ExternalStream(handle, ordinal)
    return stream.stream_id, stream.device_index, stream.device_type


def enter(handle: int, ordinal: int, capturing: bool) -> Callable[[], object]:
    ours = _stream(handle, ordinal)
    device, theirs = torch._C._cuda_getDevice(), torch._C._cuda_getCurrentStream(ordinal)
    # This makes its device the current one too.
    torch._C._cuda_setStream(*ours)
    pool = _Pool(ordinal) if capturing else None

    def undo() -> object:
        if pool is not None:
            torch._C._cuda_endAllocateToPool(ordinal, pool.id)
        torch._C._cuda_setStream(*theirs)
        if device != ordinal:
            torch.cuda.set_device(device)
        return pool

    return undo


class _Pool:
    """The memory of one capture, which its replays write for as long as the graph keeps this.

    It takes what is allocated on the current stream by any thread, where `torch.cuda.use_mem_pool` would miss
    autograd's.
    """

    def __init__(self, ordinal: int) -> None:
        self.id = torch.cuda.graph_pool_handle()
        torch._C._cuda_beginAllocateCurrentStreamToPool(ordinal, self.id)
        weakref.finalize(self, _release, ordinal, self.id).atexit = False


def _release(ordinal: int, pool: Any) -> None:
    torch._C._cuda_releasePool(ordinal, pool)
    if next(_released) % _POOLS_PER_SWEEP == 0:
        with CAPTURE:
            torch.cuda.empty_cache()
