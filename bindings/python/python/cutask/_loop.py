"""Waitables and host tasks on asyncio's event loops."""

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

from . import _cutask
from ._errors import from_core, invalid

T = TypeVar("T")


class _Waiters:
    """The coroutines of one loop that are asleep. The loop owns it, as the reader of its bell."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = weakref.ref(loop)
        self.bell = _cutask.Bell()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self.wake)

    def wake(self) -> None:
        for key in self.bell.take():
            future = self.futures.pop(key, None)
            if future is not None and not future.done():
                future.set_result(None)


# By the loop's id.
_WAITERS: weakref.WeakValueDictionary[int, _Waiters] = weakref.WeakValueDictionary()


def wait_for(waitable: "_cutask.Waitable[T]") -> Generator[Any, None, T]:
    loop = asyncio.get_running_loop()
    waiters = _WAITERS.get(id(loop))
    if waiters is None or waiters.loop() is not loop:
        waiters = _WAITERS[id(loop)] = _Waiters(loop)
    listener = waitable._listen(waiters.bell)
    try:
        while not (ended := listener.poll()):
            if ended is None:
                yield
            else:
                future = waiters.futures[listener.key] = loop.create_future()
                yield from future
    except BaseException:
        waiters.futures.pop(listener.key, None)
        listener.leave()
        raise
    return listener.result()


def refuse_coroutine(result: T) -> T:
    if inspect.iscoroutine(result):
        result.close()
        raise invalid("an `async def` cannot run here; use a plain function, or `flow.host`")
    return result


class HostFunction:
    """A host task's function, with the loop and the context variables of its submitter."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.loop = asyncio._get_running_loop()
        self.context = contextvars.copy_context()

    def __call__(self, run: "_cutask.HostRun", arrays: tuple[object, ...]) -> Callable[[], None] | None:
        """Runs on a worker. If it leaves a coroutine on the loop, it returns what cancels that."""
        context = self.context.copy()
        run.enter()
        result = context.run(self.function, *arrays)
        if not inspect.iscoroutine(result):
            run.succeed(result)
        elif self.loop is None:
            context.run(asyncio.run, _report(run, result))
        else:
            return _start(self.loop, context, run, result)
        return None


async def _report(run: "_cutask.HostRun", coroutine: Awaitable[object]) -> None:
    run.enter()
    try:
        run.succeed(await coroutine)
    except asyncio.CancelledError:
        run.fail(from_core("Cancelled", "its coroutine was cancelled"))
    except Exception as exception:
        run.fail(exception)


def _start(
    loop: asyncio.AbstractEventLoop, context: contextvars.Context, run: "_cutask.HostRun", coroutine: Any
) -> Callable[[], None]:
    tasks: list[asyncio.Task[None]] = []

    def end(_task: object = None) -> None:
        # Both do nothing unless it was cancelled before its first step, or the process is going down.
        coroutine.close()
        run.fail(from_core("Cancelled", "its coroutine was cancelled, or its event loop is closed"))

    def begin() -> None:
        tasks.append(loop.create_task(_report(run, coroutine), context=context))
        tasks[0].add_done_callback(end)

    def cancel() -> None:
        if not (tasks and tasks[0].done()):
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())

    run.leave()
    try:
        loop.call_soon_threadsafe(begin)
    except RuntimeError:
        end()
    return cancel


class CancelOnDrop:
    """Gives its flow to a `with` or an `async with`, and cancels that on the way out."""

    def __init__(self, flow: "_cutask.Flow") -> None:
        self._flow, self._armed = flow, True

    def disarm(self) -> None:
        """Leaves the flow's tasks running."""
        self._armed = False

    def __enter__(self) -> "_cutask.Flow":
        return self._flow

    def __exit__(self, *exception: object) -> None:
        if self._armed:
            self._flow.cancel()

    async def __aenter__(self) -> "_cutask.Flow":
        return self._flow

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()
