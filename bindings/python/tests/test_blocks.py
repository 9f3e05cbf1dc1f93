import asyncio
import threading

import cutask
import pytest
from cutask import DeadlockError, Place, Runtime, Token
from support import increase, increase_slowly, ints, stalled, values


@pytest.fixture(params=["guard", "block"])
def enter(request, flow):
    return flow.stream if request.param == "block" else lambda access: access


async def test_a_block_is_ordered_like_any_task(flow, torch):
    x = ints(1)
    increase_slowly(flow, x)
    with flow.stream(Token().write(), x.write()) as t:
        assert len(t.views) == 1
        t.torch()[0].mul_(10)
        increase(flow, x)
    async with flow.stream(x.write()) as second:
        second.torch()[0].mul_(2)
    await t.task
    assert values(x) == [42]


def test_a_block_on_the_host_has_numpy_arrays_and_no_stream(flow):
    x = ints(1)
    increase_slowly(flow, x)
    with flow.on(Place.host()).stream(x.write()) as t:
        assert t.stream is None and t.numba()[0] == 2
        t.numpy()[0][0] *= 3
        with pytest.raises(cutask.UnsupportedError, match="needs a GPU"):
            t.cupy()
    increase(flow, x)
    assert values(x) == [7]


async def test_a_cancelled_entry_withdraws_its_request(flow, enter):
    async def write():
        async with enter(x.write()):
            pytest.fail("it was entered")

    x = ints(1)
    with stalled(flow, x.read()):
        entering = asyncio.create_task(write())
        await asyncio.sleep(0.01)
        entering.cancel()
        with pytest.raises(asyncio.CancelledError):
            await entering
        assert (await x.to_numpy()).tolist() == [1]
    await flow.fence()


async def test_an_entry_that_is_cancelled_as_it_is_granted_holds_nothing(flow, enter):
    async def write():
        async with enter(x.write()):
            pass

    x = ints(0)
    for _ in range(50):
        async with x.write():
            entering = asyncio.create_task(write())
            await asyncio.sleep(0)
        entering.cancel()
        await asyncio.gather(entering, return_exceptions=True)
        await increase(flow, x)
    assert values(x) == [50]


def test_an_exception_passes_through_and_counts_as_seen(enter, flow):
    x, y, own = ints(1), ints(1), KeyError()
    for access in (x.write(), y.read()):
        with pytest.raises(KeyError) as caught, enter(access):
            raise own
        assert caught.value is own
    with pytest.raises(cutask.TaskError) as caught:
        values(x)
    assert caught.value.__cause__ is own and values(y) == [1]
    flow.fill(x, 3)
    assert values(x) == [3]


def test_shutdown_does_not_raise_it_again():
    with Runtime() as runtime, pytest.raises(KeyError), runtime.flow().stream(ints(1).write()):
        raise KeyError


async def test_waiting_inside_for_its_own_data_is_a_deadlock_until_it_is_left(flow, enter):
    x = ints(1)
    async with enter(x.write()):
        waitables = [increase(flow, x), x.to_numpy(), flow.fence()]
        for waitable in waitables:
            with pytest.raises(DeadlockError):
                waitable.wait()
            with pytest.raises(DeadlockError):
                await waitable
        with pytest.raises(DeadlockError), enter(x.read()):
            pass
        await increase(flow, ints(0))
    assert [await it for it in waitables] == [None, [2], None]


async def test_others_may_wait_for_what_a_coroutine_holds(flow, enter):
    async def read():
        return await x.to_numpy()

    x, seen = ints(1), []
    async with enter(x.write()):
        reader, thread = asyncio.create_task(read()), threading.Thread(target=lambda: seen.append(values(x)))
        thread.start()
        await asyncio.sleep(0.02)
        assert not reader.done() and not seen
    assert await reader == [1]
    thread.join()
    assert seen == [[1]]


async def test_one_declaration_serves_several_readers():
    async def read():
        async with access as a:
            await asyncio.sleep(0.001)
            return a[0]

    x = ints(4)
    access = x.read()
    assert await asyncio.gather(read(), read(), read()) == [4, 4, 4]
    with x.write() as a:
        assert a[0] == 4


async def test_more_blocks_than_streams_take_turns(flow):
    async def hold():
        async with flow.stream() as t:
            await asyncio.sleep(0.001)
        await t.task

    assert len(await asyncio.gather(*(hold() for _ in range(300)))) == 300


def test_a_block_runs_once_and_any_thread_ends_it(flow):
    block = flow.stream(ints(1).write())
    t = block.__enter__()
    closer = threading.Thread(target=block.__exit__, args=(None, None, None))
    closer.start()
    closer.join()
    t.task.wait()
    with pytest.raises(cutask.InvalidInputError, match="only once"):
        block.__enter__()
    with pytest.raises(cutask.InvalidInputError, match="not open"):
        block.__exit__(None, None, None)


def test_a_block_that_is_dropped_fails(flow):
    t = flow.stream().__enter__()
    with pytest.raises(cutask.TaskError, match="never closed"):
        t.task.wait()
