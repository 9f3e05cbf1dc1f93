import asyncio
import contextvars
import threading
import weakref

import cutask
import pytest
from cutask import Data, DeadlockError, Token
from support import here, increase, ints, stalled, until, values


async def test_functions_run_on_a_worker_and_coroutines_on_their_loop(flow):
    x, y, request = ints(1, 2), ints(0, 0), contextvars.ContextVar("request")
    request.set("mine")

    def plain(a, b):
        b[:] = a
        return threading.current_thread(), request.get()

    async def coroutine(b):
        await asyncio.sleep(0)
        return asyncio.get_running_loop(), request.get(), b.tolist()

    first = flow.host(plain, x.read(), Token().write(), y.write())
    increase(flow, y)
    assert await flow.host(coroutine, y.read()) == (asyncio.get_running_loop(), "mine", [2, 3])
    assert (await first)[0] is not threading.current_thread() and (await first)[1] == "mine"


def test_a_coroutine_with_no_loop_gets_one(flow):
    assert flow.host(lambda: asyncio.sleep(0, "done")).wait() == "done"


@pytest.mark.parametrize("method", ["host", "stream_task"])
def test_an_exception_is_the_cause_for_all_that_read_after(flow, method):
    x, own = ints(1).named("x"), KeyError("lost")

    def fail(_):
        raise own

    task, line = getattr(flow.named("lookup"), method)(fail, x.write()), here()
    with pytest.raises(cutask.TaskError, match="KeyError: 'lost'") as caught:
        task.wait()
    assert (caught.value.task, caught.value.call_site, caught.value.driver_code) == ("lookup", line, None)
    for later in (task, increase(flow, x), x.to_numpy(), flow.fence()):
        with pytest.raises(cutask.TaskError) as caught:
            later.wait()
        assert caught.value.__cause__ is own
    assert flow.clear_failure().__cause__ is own
    flow.fill(x, 2)
    flow.fence().wait()
    assert values(x) == [2]


@pytest.mark.parametrize("exception", [SystemExit, KeyboardInterrupt, StopIteration, GeneratorExit])
async def test_any_exception_only_fails_its_task(flow, exception):
    def fail():
        raise exception

    with pytest.raises(cutask.TaskError) as caught:
        await flow.host(fail)
    assert isinstance(caught.value.__cause__, exception)


async def test_cancelling_a_flow_cancels_its_coroutine_which_keeps_its_data_to_the_end(runtime):
    flow, x, begun, order = runtime.flow(), ints(0), asyncio.Event(), []

    async def forever(_):
        try:
            begun.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            order.append("cleaned up")

    task = flow.host(forever, x.write())
    await begun.wait()
    flow.cancel()
    with pytest.raises(cutask.CancelledError):
        await task
    await runtime.flow().host(lambda _: order.append("next"), x.overwrite())
    assert order == ["cleaned up", "next"]


def test_a_loop_that_ends_first_cancels_its_tasks(flow):
    token = Token()

    async def submit():
        running = flow.host(lambda: asyncio.sleep(1000))
        await asyncio.sleep(0.05)
        return running, flow.host(lambda: asyncio.sleep(0), token.read())

    with stalled(flow, token.write()):
        tasks = asyncio.run(submit())
    for task in tasks:
        with pytest.raises(cutask.CancelledError):
            task.wait()


async def increased(flow, x):
    await increase(flow, x)


@pytest.mark.parametrize(
    "submit",
    [
        lambda runtime, flow, x: flow.host(lambda _: x.to_numpy().wait(), x.write()),
        lambda runtime, flow, x: flow.host(lambda _: increased(flow, x), x.read()),
        lambda runtime, flow, x: flow.host(lambda: flow.fence().wait()),
        lambda runtime, flow, x: flow.host(lambda: runtime.shutdown().wait()),
        lambda runtime, flow, x: flow.stream_task(lambda t: t.task.wait()),
        lambda runtime, flow, x: flow.stream_task(lambda t: increase(flow, x).wait(), x.read()),
    ],
)
async def test_waiting_for_held_data_is_a_deadlock(runtime, flow, submit):
    with pytest.raises(DeadlockError, match="never end"):
        await submit(runtime, flow, ints(0))


def test_bad_submissions_change_nothing(flow):
    async def coroutine(t):
        pass

    x = ints(1)
    for arguments in ((3, x.write()), (print, x), (print, x.write(), x.read()), (print, x.write)):
        for submit in (flow.host, flow.stream_task):
            with pytest.raises(cutask.InvalidInputError):
                submit(*arguments)
    assert values(x) == [1]
    with pytest.raises(cutask.InvalidInputError, match="async def"):
        flow.stream_task(coroutine).wait()


@pytest.mark.parametrize("method", ["host", "stream_task"])
def test_a_function_is_freed_after_its_task(flow, method):
    def function(*_):
        pass

    alive = weakref.ref(function)
    getattr(flow, method)(function).wait()
    del function
    until(lambda: alive() is None)


def test_failed_requests_do_not_pile_up(runtime):
    def request():
        x = Data.zeros(1)
        # The traceback has this frame, which has the data that is marked with it.
        with pytest.raises(KeyError), x.write():
            raise KeyError
        return weakref.ref(x)

    alive = [request() for _ in range(200)]
    until(lambda: sum(it() is not None for it in alive) <= 32)
