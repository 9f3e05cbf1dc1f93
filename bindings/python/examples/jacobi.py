"""Laplace's equation by Jacobi sweeps, once in each of PyTorch, CuPy and Numba.

The edge has the values of x² − y², which is then also the exact solution inside.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import cutask
import numpy as np
from _check import compare
from cutask import Data, Flow, Runtime

ROWS, COLUMNS, SWEEPS = 12, 16, 800

# Submits one sweep, given a flow, the old values and the new ones.
Sweep = Callable[[Flow, Data, Data], object]


class Skipped(Exception):
    """A library cannot run here."""


def average(old: Any, new: Any) -> None:
    new[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4


def with_torch(on_gpu: bool) -> Sweep:
    import torch

    if on_gpu and not torch.cuda.is_available():
        raise Skipped("this build cannot use the GPU")

    def sweep(flow: Flow, old: Data, new: Data) -> None:
        with flow.stream(old.read(), new.write()) as t:
            average(*t.torch())

    return sweep


def with_cupy(on_gpu: bool) -> Sweep:
    if not on_gpu:
        raise Skipped("it needs a GPU")

    def sweep(flow: Flow, old: Data, new: Data) -> None:
        with flow.stream(old.read(), new.write()) as t:
            average(*t.cupy())

    return sweep


def with_numba(on_gpu: bool) -> Sweep:
    if not on_gpu:
        raise Skipped("its CUDA kernels need a GPU")
    from numba import cuda

    # numba-cuda 0.30 cannot compile without this name, which NumPy 2.5 has dropped.
    vars(np).setdefault("row_stack", np.vstack)

    if not cuda.is_available():
        raise Skipped("it cannot use the GPU without numba-cuda")

    @cutask.numba.jit
    def relax(old: Any, new: Any) -> None:
        j, i = cuda.grid(2)
        if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
            new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]) / 4

    blocks = (COLUMNS + 7) // 8, (ROWS + 7) // 8
    return lambda flow, old, new: relax[blocks, (8, 8)](flow, old.read(), new.write())


def solve(flow: Flow, name: str, sweep: Sweep) -> None:
    y, x = np.indices((ROWS, COLUMNS)) / COLUMNS
    exact = x**2 - y**2
    start = exact.copy()
    start[1:-1, 1:-1] = 0
    old, new = Data(start), Data(start)
    for _ in range(SWEEPS):
        sweep(flow, old, new)
        old, new = new, old
    compare(f"{name} against x^2 - y^2", old.to_numpy().wait(), exact, 1e-9)


def main() -> None:
    libraries = [("PyTorch", "torch", with_torch), ("CuPy", "cupy", with_cupy), ("Numba", "numba", with_numba)]
    with Runtime() as runtime:
        for name, module, prepare in libraries:
            try:
                if importlib.util.find_spec(module) is None:
                    raise Skipped("it is not installed")
                solve(runtime.flow(), name, prepare(runtime.backend == "cuda"))
            except Skipped as why:
                print(f"skipped {name}: {why}")
        print(runtime.report())


if __name__ == "__main__":
    main()
