import asyncio
import inspect
import os

import cutask
import pytest

ON_GPU = os.environ.get("CUTASK_BACKEND") != "host" and cutask.cuda_device_count() > 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("it needs a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture
def runtime():
    runtime = cutask.Runtime()
    yield runtime
    runtime.shutdown_within(20).wait()


@pytest.fixture
def flow(runtime):
    return runtime.flow()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def device(runtime):
    """PyTorch's name for the place of the runtime's tasks."""
    return "cuda" if runtime.backend == "cuda" else "cpu"
