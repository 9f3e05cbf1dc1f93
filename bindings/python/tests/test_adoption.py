import array
import weakref

import cutask
import numpy as np
import pytest
from cutask import InvalidInputError, Runtime
from support import add, increase, increase_slowly, ints, until, values


def test_an_array_is_borrowed_and_written_back(runtime, flow):
    own = np.arange(4, dtype=np.int32)
    x = runtime.adopt(own)
    with x.read() as view:
        assert np.shares_memory(view, own)
    increase_slowly(flow, x.rows(2, 4))
    assert x.rows(0, 1).give_back().wait() is own and own.tolist() == [0, 1, 3, 4]
    with pytest.raises(cutask.NoContentsError):
        values(x)
    flow.fill(x, 9)
    assert values(x) == [9] * 4 and x.give_back().wait().tolist() == [0, 1, 3, 4]


def test_shutdown_and_the_last_handle_write_back():
    kept, dropped, recorded = (np.zeros(2, np.int32) for _ in range(3))
    with Runtime() as runtime:
        flow, x = runtime.flow(), runtime.adopt(kept)
        graph = flow.record(lambda flow: increase(flow, runtime.adopt(recorded))).wait()
        increase(flow, runtime.adopt(dropped))
        until(lambda: dropped.all())
        increase_slowly(flow, x)
        flow.replay(graph)
    assert kept.tolist() == recorded.tolist() == [1, 1]
    assert x.give_back().wait() is kept


def test_the_array_lives_as_long_as_it_is_used_and_no_longer(runtime, flow):
    own = np.ones(1 << 20, np.int32)
    x, alive = runtime.adopt(own), weakref.ref(own)
    del own
    increase(flow, x)
    with x.read() as escaped:
        pass
    x.give_back().wait()
    del x
    runtime.trim().wait()
    assert alive() is not None and escaped[-1] == 2
    del escaped
    until(lambda: alive() is None)


def test_a_read_only_array_is_frozen(runtime, flow):
    own = np.frombuffer(np.int32([1, 2]).tobytes(), np.int32)
    x, y = runtime.adopt(own), ints(0, 0)
    with pytest.raises(InvalidInputError, match="frozen"):
        increase(flow, x)
    flow.copy(x, y)
    assert x.give_back().wait() is own and values(y) == [1, 2]


def test_buffers_and_empty_arrays(runtime, flow):
    own = array.array("i", [5])
    x = runtime.adopt(own)
    increase(flow, x)
    assert x.give_back().wait().tolist() == [6]
    assert runtime.adopt(np.zeros((0, 3))).give_back().wait().shape == (0, 3)


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (np.zeros((2, 3)).T, "C-contiguous"),
        (np.zeros(4)[::2], "C-contiguous"),
        (np.zeros(4)[::-1], "C-contiguous"),
        (np.zeros(2, ">f4"), "byte order"),
        (np.frombuffer(bytearray(17), "f8", offset=1), "aligned"),
        (np.zeros(2, "U1"), "element type"),
        ([1.0], "Data"),
    ],
)
def test_other_layouts_are_refused(runtime, own, words):
    with pytest.raises(InvalidInputError, match=words):
        runtime.adopt(own)


def test_only_adopted_data_is_given_back():
    with pytest.raises(InvalidInputError, match="not adopted"):
        ints(1).give_back()


def test_a_tensor_is_ordered_behind_its_own_stream(runtime, flow, torch, device):
    own = torch.zeros(2, dtype=torch.int32, device=device)
    runtime.prepare(add).wait()
    if device == "cuda":
        torch.cuda._sleep(10**8)
    own.fill_(4)
    x = runtime.adopt(own)
    increase(flow, x)
    with x.write() as view:
        view[0] *= 2
    assert x.give_back().wait() is own and own.tolist() == [10, 5]
    for bad in (torch.zeros(2, 3, device=device).T, torch.zeros(1, device=device, requires_grad=True)):
        with pytest.raises(InvalidInputError, match="C-contiguous|gradient"):
            runtime.adopt(bad)


@pytest.mark.gpu
def test_device_arrays_by_either_protocol(runtime, flow):
    cupy = pytest.importorskip("cupy")

    class Described:
        def __init__(self, **changes):
            self.array = cupy.arange(3, dtype="int32")
            self.__cuda_array_interface__ = {**self.array.__cuda_array_interface__, **changes}

    plain, described = cupy.arange(3, dtype="int32"), Described()
    for own in (plain, described):
        x = runtime.adopt(own)
        increase(flow, x)
        assert x.give_back().wait() is own
    assert plain.tolist() == described.array.tolist() == [1, 2, 3]
    with pytest.raises(InvalidInputError, match="not in the ordinary memory"):
        runtime.adopt(Described(data=(1 << 20, False)))
    with Runtime(backend="host") as cpu, pytest.raises(cutask.UnsupportedError, match="on the CPU"):
        cpu.adopt(plain)
