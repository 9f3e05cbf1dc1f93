import asyncio
import threading

import cutask
import numpy as np
import pytest
from cutask import Batcher, Data, InvalidInputError, linalg
from support import increase, increase_slowly, ints, stalled, until, values

RANDOM = np.random.default_rng(5)


class Gated:
    """Holds each batch until the test lets it go."""

    def __init__(self):
        self.begun = asyncio.Queue()

    async def __call__(self, flow, items):
        gate = asyncio.get_running_loop().create_future()
        self.begun.put_nowait((items, gate))
        return await gate

    async def next(self, items):
        found, gate = await self.begun.get()
        assert found == items
        return gate


async def test_each_caller_gets_its_own_result_from_a_batch_on_the_device(flow):
    sizes = []

    async def run(flow, items):
        sizes.append(len(items))
        x = ints(*items)
        increase(flow, x)
        return await x.to_numpy()

    batcher = Batcher(flow, run, 16, max_queue=32, max_wait=60)
    assert await asyncio.gather(*(batcher.call(it) for it in range(160))) == list(range(1, 161))
    assert sizes == [16] * 10


def test_a_plain_function_serves_threads(flow):
    batcher, results = Batcher(flow, lambda flow, items: [it * 2 for it in items], 4), {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: batcher.submit("a" * n).wait()})) for n in range(9)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: "a" * 2 * n for n in range(9)}
    batcher.close().wait()
    with pytest.raises(cutask.ShutdownError):
        batcher.submit("")


async def test_a_cancelled_caller_is_left_out_and_a_failure_stays_in_its_batch(flow):
    gated = Gated()
    batcher = Batcher(flow, gated, 8, max_in_flight=1, max_queue=3)
    first = batcher.submit("first")
    gate = await gated.next(["first"])
    staying, leaving = (asyncio.ensure_future(batcher.submit(it)) for it in ("staying", "leaving"))
    dropped = batcher.submit("dropped")
    with pytest.raises(cutask.OverloadedError):
        batcher.submit("one more")
    await asyncio.sleep(0.01)
    leaving.cancel()
    await asyncio.wait([leaving])
    del dropped
    assert batcher.waiting == 1
    gate.set_exception(KeyError("broken"))
    with pytest.raises(cutask.TaskError, match="a batch of 1 failed") as caught:
        await first
    assert isinstance(caught.value.__cause__, KeyError)
    (await gated.next(["staying"])).set_result([7])
    assert await staying == 7


async def test_buckets_and_sizes(flow):
    gated = Gated()
    batcher = Batcher(flow, gated, 4, max_in_flight=1, bucket_by=lambda it: (it[0], np.int64(1)), size_by=len)
    replies = [batcher.submit("z")]
    gate = await gated.next(["z"])
    replies += [batcher.submit(it) for it in ("a1", "b", "a2", "a3", "bcd")]
    gate.set_result([0])
    for batch in (["a1", "a2"], ["b", "bcd"], ["a3"]):
        (await gated.next(batch)).set_result(batch)
    assert await asyncio.gather(*replies) == [0, "a1", "b", "a2", "a3", "bcd"]
    with pytest.raises(InvalidInputError, match="size 5"):
        batcher.submit("large")


def test_a_batchers_mistakes_are_named(flow):
    with pytest.raises(InvalidInputError, match="`max_batch` of 0"):
        Batcher(flow, print, 0)
    with pytest.raises(InvalidInputError, match="a function"):
        Batcher(flow, print, 1, bucket_by=3)
    with pytest.raises(InvalidInputError, match="a tuple of those"):
        Batcher(flow, print, 1, bucket_by=float).submit(1)
    with pytest.raises(InvalidInputError, match="a result for each item"):
        Batcher(flow, lambda flow, items: None, 1).submit(1).wait()
    with pytest.raises(InvalidInputError, match="returned 2 results"):
        Batcher(flow, lambda flow, items: items * 2, 1).submit(1).wait()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bf16", "int16"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reductions_along_an_axis_equal_numpys(flow, dtype, axis):
    table = RANDOM.integers(-90, 90, (5, 70, 300))
    x = Data(table, dtype)
    total = "int16" if dtype == "int16" else "float32"
    cases = [
        ("sum_along", total),
        ("min_along", dtype),
        ("max_along", dtype),
        ("argmin", "uint32"),
        ("argmax", "int64"),
    ]
    for name, result in cases:
        expected = getattr(table, name.removesuffix("_along"))(axis)
        out = Data.unwritten(expected.shape, result)
        flow.replay(flow.record(lambda flow, name=name, out=out: getattr(flow, name)(x, axis, out)).wait())
        np.testing.assert_array_equal(out.to_numpy().wait(), expected)


def test_top_k_is_the_start_of_a_stable_sort(flow):
    table = RANDOM.normal(size=(2, 3, 5000)).astype("float16")
    table[table == 0] = 1
    best, where = Data.unwritten((2, 3, 40), "float16"), Data.unwritten((2, 3, 40), "int64")
    flow.top_k(Data(table), 40, best, where)
    order = np.argsort(-table, kind="stable")[..., :40]
    assert values(where) == order.tolist() and values(best) == np.take_along_axis(table, order, -1).tolist()


def test_wrong_types_and_axes_are_refused(flow):
    x, floats, whole = Data.zeros((2, 2), "float32"), Data.zeros(2, "float32"), ints(0, 0)
    for call, why in [
        (lambda: flow.argmax(x, 0, floats), "takes no positions"),
        (lambda: flow.sum_along(x, 0, whole), "`out` needs elements of `f32`"),
        (lambda: flow.max_along(x, 2, floats), "no axis 2"),
        (lambda: flow.max_along(x, -3, floats), "-3"),
        (lambda: flow.argmin(Data.zeros((2, 2), "complex64"), 0, whole), "does not take"),
        (lambda: flow.top_k(floats, 2, whole, whole), "`values` needs"),
        (lambda: linalg.gemm_batched(flow, 1, x, Data.zeros((2, 2), "float16"), 0, x.like()), "all bf16"),
        (lambda: linalg.potrf(flow, "lower", Data.zeros((2, 2), "float16")), "all float64"),
    ]:
        with pytest.raises(InvalidInputError, match=why):
            call()


@pytest.mark.parametrize("dtype", ["float16", "bf16", "float32"])
def test_half_and_batched_products_equal_numpys(flow, dtype):
    a, b = RANDOM.integers(-2, 3, (4, 5, 16)), RANDOM.integers(-2, 3, (3, 16))
    c, one = Data.unwritten((4, 5, 3), dtype), Data.unwritten((5, 3), dtype)
    linalg.gemm_batched(flow, 0.5, Data(a, dtype), linalg.transposed(Data(b, dtype)), 0, c)
    linalg.gemm(flow, 2, Data(a[0], dtype), Data(b.T, dtype), 0, one)
    assert values(c) == (a @ b.T / 2).tolist() and values(one) == (2 * a[0] @ b.T).tolist()


def test_a_timed_handle_knows_its_times(runtime, flow):
    x, timed = ints(0), runtime.flow().timed()
    with stalled(flow, x.write()):
        increase_slowly(timed, x)
        until(lambda: runtime.counters().held == 2)
    times = timed.times().wait()
    assert times.on_device > 0.02 and times.held > 0
    with pytest.raises(InvalidInputError, match="not timed"):
        flow.times().wait()
