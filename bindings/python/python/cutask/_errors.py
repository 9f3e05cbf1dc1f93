"""An exception for each of the core's kinds of error."""

import builtins
import os
import sys
from types import CodeType, FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """A refusal or a failure. A task that fails because its input failed has the class of the first cause."""

    task: str | None = None
    """The name of the task that was refused or failed."""
    call_site: str | None = None
    """Where that task was submitted, or else the call was made, as in "file.py:12"."""
    driver_code: int | None = None
    """The `CUresult` behind it, if the driver reported it."""


class InvalidInputError(Error, ValueError):
    """The call breaks a rule: an aliased write, a bad grid, data of the wrong type."""


class NoContentsError(Error):
    """Data was read before anything wrote it."""


class UnavailableError(Error):
    """The GPU, device or library that was asked for is not there."""


class UnsupportedError(Error):
    """The place or the recording cannot take this task."""


class CompileError(Error):
    """CUDA source did not compile, or an image did not load."""


class SignatureError(Error):
    """A kernel's signature disagrees with its CUDA code."""


class OutOfMemoryError(Error, MemoryError):
    """Device, pinned or ordinary memory ran out."""


class OverloadedError(Error):
    """Too many tasks are waiting on the host."""


class DriverError(Error):
    """A driver call failed. The device is still usable."""


class DeviceFaultError(Error):
    """The device has failed and stays failed."""


class TaskError(Error):
    """A task's function, block or guard raised an exception, which is the `__cause__`."""


class CancelledError(Error):
    """The task's flow was cancelled. This is not asyncio's `CancelledError`."""


class DeadlockError(Error):
    """A block, guard or task waited for something that waits for it."""


class NotReadyError(Error):
    """A task would have to wait, and cannot, because its stream is being captured."""


class ShutdownError(Error):
    """The runtime has been shut down, or Python is exiting."""


class TimeoutError(Error, builtins.TimeoutError):
    """A deadline has passed, or a wait has run out of time."""


_CLASSES = {kind.__name__.removesuffix("Error"): kind for kind in Error.__subclasses__()}
for _kind in (Error, *_CLASSES.values()):
    _kind.__module__ = "cutask"


def users_file(code: CodeType) -> str | None:
    """The name of the code's file, unless it is one of the package's."""
    name = code.co_filename
    return None if name.startswith(_PACKAGE) else name.encode(errors="backslashreplace").decode()


def _users_line() -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame and not users_file(frame.f_code):
        frame = frame.f_back
    return frame and f"{users_file(frame.f_code)}:{frame.f_lineno}"


def from_core(
    kind: str,
    message: str,
    task: str | None = None,
    site: str | None = None,
    driver_code: int | None = None,
    cause: BaseException | None = None,
) -> Error:
    if site is None and (site := _users_line()) and site not in message:
        message = f"{message} (at {site})"
    error = _CLASSES.get(kind, Error)(message)
    error.task, error.call_site, error.driver_code, error.__cause__ = task, site, driver_code, cause
    return error


def invalid(message: str) -> Error:
    return from_core("InvalidInput", message)


def unsupported(message: str) -> Error:
    return from_core("Unsupported", message)


def describe(exception: BaseException) -> tuple[str, str]:
    """The kind of error that an exception fails its task as, and its text."""
    kind = next((name for name, ours in _CLASSES.items() if isinstance(exception, ours)), "Task")
    text = ": ".join(filter(None, [type(exception).__name__, str(exception)]))
    return kind, text.encode(errors="backslashreplace").decode()


def drop_tracebacks(exception: BaseException) -> None:
    """Lets go of the frames of an exception and of all that led to it."""
    seen: set[int] = set()
    left: list[BaseException | None] = [exception]
    while left:
        if (current := left.pop()) is not None and id(current) not in seen:
            seen.add(id(current))
            current.__traceback__ = None
            left += [current.__cause__, current.__context__]
