"""Usage: figures.py [NAME...]

Prints a line of JSON for each `python.*` figure whose name begins with a NAME. docs/performance.md defines them.
"""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import cutask
from cutask import Data, Grid, Runtime

ROUNDS = 7
SOURCE = 'extern "C" __global__ void bump(long long* x, size_t n) { if (n) *x += 1; }'
bump = cutask.kernel("bump(x: &mut [i64])", cuda=SOURCE)


@dataclass
class Side:
    """Adds a number to a counter on the device, one step at a time, and returns when that is complete."""

    run: Callable[[int], Awaitable[object]]
    total: Callable[[], int]


def total(data: list[Data]) -> int:
    return sum(int(it.to_numpy().wait()[0]) for it in data)


def launch(runtime: Runtime) -> tuple[Side, Side]:
    import cupy

    flow, x, grid = runtime.flow(), Data.zeros(1, "int64"), Grid(1, 1)
    kernel, y, stream = cupy.RawKernel(SOURCE, "bump"), cupy.zeros(1, "int64"), cupy.cuda.Stream(non_blocking=True)
    arguments = y, cupy.uint64(1)

    async def ours(steps: int) -> None:
        for _ in range(steps):
            flow.launch(bump(x), grid)
        await flow.fence()

    async def baseline(steps: int) -> None:
        with stream:
            for _ in range(steps):
                kernel((1,), (1,), arguments)
        stream.synchronize()

    return Side(ours, lambda: total([x])), Side(baseline, lambda: int(y[0]))


def trips(runtime: Runtime, clients: int) -> tuple[Side, Side]:
    import cupy

    xs, grid = [Data.zeros(1, "int64") for _ in range(clients)], Grid(1, 1)
    kernel, ys = cupy.RawKernel(SOURCE, "bump"), cupy.zeros((clients, 1), "int64")
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(clients)]

    async def our_client(index: int, steps: int) -> None:
        flow, x = runtime.flow(), xs[index]
        for _ in range(steps):
            await flow.launch(bump(x), grid)

    async def their_client(index: int, steps: int) -> None:
        stream, arguments = streams[index], (ys[index], cupy.uint64(1))
        for _ in range(steps):
            kernel((1,), (1,), arguments, stream=stream)
            await asyncio.to_thread(stream.synchronize)

    def together(client: Callable[[int, int], Awaitable[None]]) -> Callable[[int], Awaitable[object]]:
        return lambda steps: asyncio.gather(*(client(index, steps // clients) for index in range(clients)))

    return Side(together(our_client), lambda: total(xs)), Side(together(their_client), lambda: int(ys.sum()))


def block(runtime: Runtime) -> tuple[Side, Side]:
    import torch

    flow, x = runtime.flow(), Data.zeros(1, "int64")
    y, main, side = torch.zeros(1, dtype=torch.int64, device="cuda"), torch.cuda.current_stream(), torch.cuda.Stream()

    async def ours(steps: int) -> None:
        for _ in range(steps):
            with flow.stream(x.write()) as t:
                t.torch()[0].add_(1)
        await flow.fence()

    async def baseline(steps: int) -> None:
        done = torch.cuda.Event()
        for _ in range(steps):
            side.wait_stream(main)
            with torch.cuda.stream(side):
                y.add_(1)
            done.record(side)
        done.synchronize()

    return Side(ours, lambda: total([x])), Side(baseline, lambda: int(y.item()))


# With the steps of a round, and the unit.
FIGURES: dict[str, tuple[Callable[[Runtime], tuple[Side, Side]], int, str]] = {
    "python.launch": (launch, 10_000, "us"),
    "python.round_trip": (lambda runtime: trips(runtime, 1), 1000, "us"),
    "python.many": (lambda runtime: trips(runtime, 100), 3000, "trips/s"),
    "python.block": (block, 2000, "us"),
}


async def measure(runtime: Runtime, name: str) -> dict[str, object]:
    prepare, steps, unit = FIGURES[name]
    if runtime.backend != "cuda":
        return {"skipped": "it needs a GPU"}
    try:
        sides = prepare(runtime)
    except ImportError as error:
        return {"skipped": str(error)}
    samples: list[list[float]] = [[], []]
    for turn in range(1 + ROUNDS):
        for side, values in zip(sides, samples, strict=True):
            start = time.perf_counter()
            await side.run(steps)
            each = (time.perf_counter() - start) / steps
            values.append(each * 1e6 if unit == "us" else 1 / each)
            if side.total() != steps * (turn + 1):
                sys.exit(f"{name} counted {side.total()}, not {steps * (turn + 1)}")
    ours, baseline = (statistics.median(values[1:]) for values in samples)
    return {"ratio": round(ours / baseline, 4), "ours": round(ours, 3), "baseline": round(baseline, 3), "unit": unit}


async def main(names: tuple[str, ...]) -> None:
    async with await Runtime.new() as runtime:
        for name in (name for name in FIGURES if name.startswith(names)):
            print(json.dumps({"name": name, **await measure(runtime, name)}, separators=(",", ":")), flush=True)
        print(runtime.report(), file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main(tuple(sys.argv[1:]) or ("",)))
