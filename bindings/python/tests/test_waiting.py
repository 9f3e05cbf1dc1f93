import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cutask
import pytest
from cutask import Data, Runtime, Token
from support import increase, ints, stalled, until, values


async def test_a_waitable_gives_its_result_again_and_again(flow):
    result = object()
    task = flow.host(lambda: result)
    assert [await task, await task, task.wait(), task.wait(0)] == [result] * 4
    assert task.done()


async def test_a_timeout_or_a_cancelled_await_stops_nothing(flow):
    x = ints(0)
    with stalled(flow, x.write()):
        task = increase(flow, x)
        with pytest.raises(TimeoutError) as caught:
            task.wait(0.01)
        assert isinstance(caught.value, cutask.TimeoutError)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0.01)
        assert not task.done()
    await task
    assert values(x) == [1]


def test_threads_and_loops_share_one_waitable(flow):
    async def three():
        return await asyncio.gather(*(asyncio.wait_for(task, 30) for _ in range(3)))

    with ThreadPoolExecutor(4) as threads, stalled(flow) as task:
        waits = [threads.submit(it) for it in [task.wait, task.wait] + [lambda: all(asyncio.run(three()))] * 2]
        time.sleep(0.05)
        assert not any(it.done() for it in waits)
    assert [it.result() for it in waits] == [True] * 4


def test_a_blocking_wait_lets_go_of_the_gil(flow):
    # The task needs the GIL to run at all.
    assert flow.host(lambda: sum(range(10**5))).wait() == 4999950000


async def test_an_await_leaves_the_loop_running(flow):
    release = threading.Event()
    task = flow.host(lambda: release.wait(30))
    asyncio.get_running_loop().call_later(0.01, release.set)
    assert await task is True


async def test_many_coroutines_each_get_their_own_result(runtime):
    async def request(number):
        flow, x = runtime.flow(), ints(number)
        for _ in range(5):
            await increase(flow, x)
        return (await x.to_numpy())[0]

    assert await asyncio.gather(*map(request, range(300))) == list(range(5, 305))


def test_loops_that_have_ended_leave_no_descriptor(flow):
    async def wait():
        await flow.host(lambda: time.sleep(0.001))

    def count():
        return len(os.listdir("/dev/fd"))

    asyncio.run(wait())
    before = count()
    for _ in range(30):
        asyncio.run(wait())
    until(lambda: count() <= before)


def test_a_copy_is_of_its_call_and_holds_nothing_up(flow):
    for size in (1, 1 << 20):
        x = Data.zeros(size, "int32")
        with stalled(flow, x.write()):
            first = x.to_numpy()
            increase(flow, x)
            second = x.to_numpy()
            increase(flow, x)
        assert [it.wait()[-1] for it in (x.to_numpy(), second, first)] == [2, 1, 0]


def test_fences_order_flows(runtime):
    first, second, order = runtime.flow(), runtime.flow(), []
    with stalled(first):
        first.host(lambda: order.append(1))
        second.wait_for(first.fence())
        last = second.host(lambda: order.append(2))
        until(lambda: order)
        assert not last.done()
    runtime.fence().wait()
    assert order == [1, 2]


def test_cancelling_and_deadlines(runtime):
    x, y, flow = ints(0), ints(0), runtime.flow()
    with stalled(runtime.flow(), x.read(), y.read()):
        late = increase(runtime.flow().deadline(time.monotonic() + 0.05), y)
        with pytest.raises(cutask.TimeoutError):
            late.wait()
        with flow.cancel_on_drop() as own:
            task = increase(own, x)
        assert flow.is_cancelled
        with pytest.raises(cutask.CancelledError) as caught:
            task.wait()
    assert not isinstance(caught.value, asyncio.CancelledError)
    with pytest.raises(cutask.CancelledError):
        x.to_numpy().wait()


def test_reserved_room_is_never_refused():
    with Runtime(max_held=3) as runtime:
        flow, token = runtime.flow(), Token()
        permit = flow.reserve(2).wait()
        with stalled(flow, token.write()):
            with pytest.raises(cutask.OverloadedError):
                flow.host(int, token.write())
            tasks = [permit.host(int, token.write()) for _ in range(2)]
        assert [it.wait() for it in tasks] == [0, 0]


async def test_leaving_the_runtime_waits_and_raises_what_nobody_has_seen():
    with pytest.raises(cutask.TaskError, match="ZeroDivisionError"):
        async with await Runtime.new() as runtime:
            runtime.flow().host(lambda: 1 / 0)
    with pytest.raises(cutask.ShutdownError):
        runtime.flow().host(int)
    with pytest.raises(KeyError), Runtime() as runtime:
        runtime.flow().host(lambda: 1 / 0)
        raise KeyError
