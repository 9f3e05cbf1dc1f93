import ctypes

import cutask
import numpy as np
import pytest
from cutask import Data, Place, Runtime
from support import increase, increase_slowly, ints, until, values


def test_host_views_by_either_protocol(flow):
    x, y = ints(1, 2), Data(np.arange(6.0).reshape(2, 3))
    with flow.on(Place.host()).stream(x.read(), y.tile((0, 2), (1, 3)).write()) as t:
        read, tile = t.views
        assert not hasattr(read, "__cuda_array_interface__") and read.__dlpack_device__() == (1, 0)
        assert (tile.shape, tile.dtype) == ((2, 2), np.float64)
        for array in (np.asarray(read), np.from_dlpack(read)):
            assert array.tolist() == [1, 2] and not array.flags.writeable
        np.asarray(tile)[0] *= 10
        assert np.from_dlpack(tile).tolist() == [[10, 20], [4, 5]]
        for options in ({"copy": True}, {"dl_device": (2, 0)}):
            with pytest.raises(BufferError):
                read.__dlpack__(**options)
    assert values(y) == [[0, 10, 20], [3, 4, 5]]


def test_tiles_and_empty_data_reach_pytorch(flow, torch):
    x = Data(np.arange(6.0).reshape(2, 3))
    with flow.stream(x.tile((0, 2), (1, 3)).write(), Data.zeros((0, 2)).read(), Data(2.0).read()) as t:
        tile, empty, number = t.torch()
        tile *= number
        assert empty.shape == (0, 2) and tile.data_ptr() == t.views[0].address
    assert values(x) == [[0, 2, 4], [3, 8, 10]]


def test_a_view_is_not_exported_after_its_block(flow, runtime):
    kept = []
    with flow.stream(ints(1).read()) as t:
        kept.append(t)
    flow.stream_task(kept.append, ints(1).read()).wait()
    interface = "__cuda_array_interface__" if runtime.backend == "cuda" else "__array_interface__"
    for t in kept:
        for export in (t.views[0].__dlpack__, t.numpy, t.cupy, lambda t=t: getattr(t.views[0], interface)):
            with pytest.raises(BufferError, match="has ended"):
                export()


def test_escaped_arrays_keep_their_memory_and_hold_nothing_up(torch):
    size, escaped = 1 << 18, []
    with Runtime(memory_budget=8 << 20) as runtime:
        flow = runtime.flow()
        for number in range(4):
            x = Data.full(size, number, "int32")
            with flow.stream(x.read()) as t:
                escaped.append(t.torch()[0])
            with x.read() as array:
                escaped.append(array)
            escaped.append(flow.host(lambda array: array, x.read()).wait())
            increase(flow, x, 0).wait()
        # These would take the memory over, and evict the last of them.
        others = [Data.zeros(size, "int32") for _ in range(20)]
        for other in others:
            flow.fill(other, -1)
        flow.fence().wait()
        del x, t, others, other, array
    assert [int(it[-1]) for it in escaped] == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert runtime.usage().live >= 4 << 20
    escaped.clear()
    until(lambda: runtime.usage().live == 0)


def test_a_capsule_that_nobody_takes_is_freed(runtime, flow):
    with flow.stream(Data.zeros(1000).read()) as t:
        capsules = [t.views[0].__dlpack__(stream=t.stream), t.views[0].__dlpack__(stream=t.stream, max_version=(1, 1))]
    assert ['"dltensor"' in repr(capsules[0]), '"dltensor_versioned"' in repr(capsules[1])] == [True, True]
    t.task.wait()
    del t
    assert runtime.usage().live > 0
    capsules.clear()
    until(lambda: runtime.usage().live == 0)


def test_an_allocation_is_a_view_for_good(runtime, torch):
    tensor = torch.from_dlpack(runtime.allocate(Place.device(0), (2, 3), "float32").wait())
    assert tensor.fill_(2).sum().item() == 12 and runtime.usage().live > 0
    assert np.asarray(runtime.allocate(Place.host(), 5).wait()).shape == (5,)
    del tensor
    until(lambda: runtime.usage().live == 0)


@pytest.mark.gpu
def test_device_views_describe_themselves(flow):
    with flow.stream(ints(1).read()) as t:
        (view,), (version, handle) = t.views, t.stream.__cuda_stream__()
        described = view.__cuda_array_interface__
        assert (described["stream"], described["data"], described["typestr"]) == (None, (view.address, False), "<i4")
        assert version == 0 and ctypes.CDLL("libcuda.so.1").cuStreamQuery(ctypes.c_void_p(handle)) in (0, 600)
        for export in (t.numpy, lambda: np.asarray(view)):
            with pytest.raises(cutask.UnsupportedError, match="on a GPU"):
                export()


@pytest.mark.gpu
@pytest.mark.parametrize("side", [False, True])
def test_a_consumers_stream_waits_and_is_joined(flow, torch, side):
    stream = torch.cuda.Stream() if side else torch.cuda.default_stream()
    # The first round loads the kernels, which would hide a missing wait.
    for _ in range(2):
        x = ints(1)
        increase_slowly(flow, x)
        with flow.stream(x.write()) as t, torch.cuda.stream(stream):
            tensor = torch.from_dlpack(t.views[0]).mul_(10)
            torch.cuda._sleep(10**8)
            tensor.mul_(2)
        increase(flow, x)
        assert values(x) == [41]
