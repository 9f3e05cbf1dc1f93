"""PyTorch, CuPy and Numba inside tasks, eagerly and in recordings."""

import gc

import cutask
import numpy as np
import pytest
from cutask import Condition, Data, Place, Runtime
from support import add, increase, increase_slowly, ints, output_of, until, values

RANDOM = np.random.default_rng(1)


def test_a_recorded_model_with_its_backward_pass(flow, torch, device):
    weights = RANDOM.normal(size=(32, 32))
    parameter = torch.tensor(weights, device=device, requires_grad=True)
    x, gradient, collecting = Data.zeros((8, 32)), Data.unwritten((32, 32)), []
    parameter.sum().item()

    def step(t):
        collecting.append(gc.isenabled())
        a, out = t.torch()
        out.copy_(torch.autograd.grad(torch.tanh(a @ parameter).sum(), parameter)[0])

    graph = flow.record(lambda flow: flow.stream_task(step, x.read(), gradient.overwrite())).wait()
    # If the capture's temporaries had been freed, replays would write into these.
    if device == "cuda":
        torch.cuda.empty_cache()
    others = [torch.full((8, 32), 7.0, dtype=torch.float64, device=device) for _ in range(100)]
    for rebind in (False, False, True, True):
        batch = RANDOM.normal(size=(8, 32)) / 10
        graph.bind(x, Data(batch)) if rebind else flow.copy(Data(batch), x)
        flow.replay(graph)
        np.testing.assert_allclose(
            gradient.to_numpy().wait(), batch.T @ (1 - np.tanh(batch @ weights) ** 2), atol=1e-12
        )
    assert all((it == 7).all() for it in others)
    # A GPU captures it again only when its data lies elsewhere.
    assert gc.isenabled() and collecting in ([[False] * 2, [False] * 3] if device == "cuda" else [[True] * 4])


def test_pytorch_in_a_device_loop(runtime, flow, torch):
    x, size = Data([3.0, 4.0]), Data([5.0])

    def halve(flow):
        flow.stream_task(lambda t: t.torch()[0].copy_(t.torch()[0] / 2), x.write())
        flow.norm(x, size)

    status = flow.repeat_while(Condition.above(size, 1), 100, halve)
    assert status.to_numpy().wait()[0].iterations == 3 and values(x) == [0.375, 0.5]
    assert runtime.report().host_driven_controls == (runtime.backend == "host")


@pytest.mark.gpu
def test_the_current_stream_is_the_blocks_until_it_ends(flow, torch):
    cupy = pytest.importorskip("cupy")

    def current():
        return torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr

    before = current()
    with pytest.raises(KeyError), flow.stream() as outer:
        outer.torch(), outer.cupy(), outer.torch()
        with flow.stream() as inner:
            inner.cupy(), inner.torch()
            assert current() == (inner.stream.handle,) * 2
        assert current() == (outer.stream.handle,) * 2
        raise KeyError
    assert current() == before


@pytest.mark.gpu
def test_the_memory_of_dropped_captures_comes_back(flow, torch):
    x, before = Data.zeros(1 << 21), torch.cuda.memory_reserved()
    for _ in range(64):
        graph = flow.record(lambda flow: flow.stream_task(lambda t: t.torch()[0].add_(t.torch()[0] * 0 + 1), x.write()))
        flow.replay(graph.wait()).wait()
    assert values(x.rows(0, 1)) == [64]
    until(lambda: torch.cuda.memory_reserved() - before < 24 * (40 << 20))


@pytest.mark.gpu
def test_a_read_on_the_host_cannot_be_recorded(flow, torch):
    x = ints(1)
    with pytest.raises(cutask.Error, match="cannot be recorded"):
        flow.record(lambda flow: flow.stream_task(lambda t: t.torch()[0].item(), x.read())).wait()
    with flow.stream(x.write()) as t:
        t.torch()[0].add_(1)
    assert gc.isenabled() and values(x) == [2]


@pytest.mark.gpu
def test_streams_outlive_their_runtime():
    pytest.importorskip("torch")
    assert output_of("""
        import gc, torch
        tensors, handles = [], set()
        for _ in range(4):
            with Runtime() as runtime:
                for place in (Place.device(0), runtime.split(0, 1, 8).wait().groups[0]):
                    with runtime.flow().on(place).stream(ints(1).read()) as t:
                        tensors.append(t.torch()[0] + 1)
                        handles.add(t.stream.handle)
            del runtime, t
            time.sleep(0.2)
        for handle in handles:
            tensors[0].record_stream(torch.cuda.ExternalStream(handle))
            torch.cuda.ExternalStream(handle).synchronize()
        print(sum(tensors).item())
        del tensors
        torch.cuda.empty_cache()
    """) == ["16"]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "numba"])
def test_cupy_and_numba_eagerly_and_recorded(flow, library):
    pytest.importorskip("cupy" if library == "cupy" else "numba.cuda")
    if library == "cupy":

        def triple(t):
            (a,) = t.cupy()
            a[:] = a * 2 + a

        def submit(flow):
            flow.stream_task(triple, x.write())
    else:
        from numba import cuda

        # numba-cuda 0.30 cannot compile without this name, which NumPy 2.5 has dropped.
        vars(np).setdefault("row_stack", np.vstack)

        @cutask.numba.jit
        def scale(factor, a):
            if cuda.grid(1) < a.size:
                a[cuda.grid(1)] *= factor

        def submit(flow):
            scale[1, 32](flow, 3, x.write())

    x = ints(0, 1)
    for _ in range(2):
        increase_slowly(flow, x)
        submit(flow)
    graph = flow.record(lambda flow: (increase(flow, x), flow.repeat(2, submit))).wait()
    flow.replay(graph)
    flow.replay(graph)
    assert values(x) == [((12 + 1) * 9 + 1) * 9, ((21 + 1) * 9 + 1) * 9]
    with flow.stream(x.read()) as t:
        assert getattr(t, library)()[0].__cuda_array_interface__["data"][0] == t.views[0].address


def test_a_numba_kernel_on_the_cpu_needs_a_twin(flow):
    def unused(factor, a):
        raise AssertionError

    x, flow = ints(2), flow.on(Place.host())
    cutask.numba.jit(host=lambda factor, a: np.multiply(a, factor, out=a))(unused)[1, 1](flow, 3, x.write())
    assert values(x) == [6]
    with pytest.raises(cutask.UnsupportedError, match="twin"):
        cutask.numba.jit(unused)[1, 1](flow, 3, x.write()).wait()
    with pytest.raises(cutask.InvalidInputError, match="declare each array"):
        cutask.numba.jit(unused)[1, 1](flow, 3, x)


@pytest.mark.gpu
def test_foreign_streams_before_and_behind_tasks(runtime, flow, torch):
    stream = torch.cuda.Stream()
    for _ in range(2):
        own = torch.ones(1, dtype=torch.int32, device="cuda")
        x = runtime.adopt(own)
        increase_slowly(flow, x)
        flow.fence().before(stream).wait()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**7)
            own.mul_(10)
            ours = flow.on_stream(stream)
            increase_slowly(ours, x)
            ours.join().wait()
            assert own.item() == 21


@pytest.mark.gpu
def test_tasks_enter_pytorchs_own_capture(runtime, flow, torch):
    x, graph = ints(1), torch.cuda.CUDAGraph()
    runtime.prepare(add).wait()
    flow.prefetch(x).wait()
    with torch.cuda.graph(graph):
        assert runtime.is_capturing(torch.cuda.current_stream())
        ours = flow.on_stream(torch.cuda.current_stream())
        increase(ours, x, 5)
        joined = ours.join().wait()
    graph.replay()
    graph.replay()
    joined.launched(torch.cuda.current_stream())
    assert values(x) == [11]


def test_the_cpu_has_no_streams():
    with Runtime(backend="host") as runtime:
        assert runtime.stream(Place.device(0)) is None
        with pytest.raises(cutask.UnsupportedError):
            runtime.fence().before(0).wait()
        with pytest.raises(cutask.UnsupportedError):
            runtime.flow().on_stream(0)
        for handle in (17, -1, "stream", None):
            with pytest.raises(cutask.InvalidInputError, match="not a handle"):
                runtime.is_capturing(handle)
