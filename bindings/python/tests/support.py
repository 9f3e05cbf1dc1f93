import contextlib
import gc
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import cutask
import numpy as np
from cutask import Grid

ADD = """
__global__ void add(int amount, int* x, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) x[i] += amount;
}"""

add = cutask.kernel("add(amount: i32, x: &mut [i32])", cuda=ADD, host=lambda amount, x: np.add(x, amount, out=x))

# Slow enough that work which is not ordered behind it runs first.
slow_add = cutask.kernel(
    "slow_add(milliseconds: u32, x: &mut [i32])",
    cuda="""
    __global__ void slow_add(unsigned milliseconds, int* x, size_t n) {
        for (long long start = clock64(); clock64() - start < milliseconds * 1500000ll;) {}
        for (size_t i = 0; i < n; i++) x[i] += 1;
    }""",
    host=lambda milliseconds, x: (time.sleep(milliseconds / 1000), np.add(x, 1, out=x)),
)


def ints(*values):
    return cutask.Data(values, "int32")


def increase(flow, x, amount=1):
    return flow.launch(add(amount, x), Grid.over(x.size))


def increase_slowly(flow, x):
    return flow.launch(slow_add(50, x), Grid(1, 1))


def values(data):
    return data.to_numpy().wait().tolist()


def here(offset=0):
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"


@contextlib.contextmanager
def stalled(flow, *access):
    """Keeps a host task running on some data."""
    begun, release = threading.Event(), threading.Event()
    task = flow.host(lambda *_: (begun.set(), release.wait(60))[1], *access)
    try:
        assert begun.wait(60)
        yield task
    finally:
        release.set()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        gc.collect()
        time.sleep(0.005)


def script(source):
    """Starts a program that has these helpers, and its output in one pipe."""
    head = "import asyncio, os, sys, threading, time, cutask\nfrom cutask import *\nfrom support import *\n"
    command = [sys.executable, "-u", "-c", f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{head}"]
    command[-1] += textwrap.dedent(source)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def output_of(source, status=0):
    with script(source) as process:
        try:
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    assert process.returncode == status, output
    return [line for line in output.splitlines() if not line.startswith("no GPU can be used")]
