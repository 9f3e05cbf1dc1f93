"""y′ = MLP(y) in PyTorch, integrated in device loops by RK4 and by Dormand-Prince with adaptive steps.

A GPU captures each stream task once, and replays its kernels. So the tasks read no tensor on the host, and decide
with `torch.where` instead of `if`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from _check import compare, iterations
from cutask import Condition, Data, Flow, Runtime, StreamContext
from scipy.integrate import solve_ivp

WIDTH, HIDDEN, END = 4, 32, 2.0
RK4_STEPS, TOLERANCE = 100, 1e-9

# Each row weighs the slopes so far. The last row gives the result.
RK4: list[list[float]] = [[1 / 2], [0, 1 / 2], [0, 0, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]]
DORMAND_PRINCE = [
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]


def mlp(weights: Sequence[torch.Tensor], y: torch.Tensor) -> torch.Tensor:
    first, bias, second = weights
    # Unlike `@`, this needs no cuBLAS handle, which PyTorch would make for the worker in the middle of a capture.
    return (second * torch.tanh((first * y).sum(1) + bias)).sum(1)


def weigh(row: Sequence[float], slopes: Sequence[torch.Tensor]) -> torch.Tensor:
    return sum(weight * slope for weight, slope in zip(row, slopes, strict=True) if weight)


def runge_kutta(
    table: Sequence[Sequence[float]], f: Callable[[torch.Tensor], torch.Tensor], y: torch.Tensor, h: Any
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The state one step later, and the slopes on the way."""
    point, slopes = y, []
    for row in table:
        slopes.append(f(point))
        point = y + h * weigh(row, slopes)
    return point, slopes


def fixed_step(t: StreamContext) -> None:
    y, *weights = t.torch()
    y.copy_(runge_kutta(RK4, partial(mlp, weights), y, END / RK4_STEPS)[0])


def adaptive_step(t: StreamContext) -> None:
    y, left, h, *weights = t.torch()
    step = torch.minimum(h, left)
    trial, slopes = runge_kutta(DORMAND_PRINCE, partial(mlp, weights), y, step)
    error = (step * weigh(ERROR, [*slopes, mlp(weights, trial)])).abs().amax() / TOLERANCE
    y.copy_(torch.where(error <= 1, trial, y))
    left.copy_(torch.where(error <= 1, left - step, left))
    h.copy_(step * (0.9 * error.pow(-0.2)).clamp(0.2, 5))


def main() -> None:
    random = np.random.default_rng(0)
    start, bias = random.normal(size=WIDTH), random.normal(size=HIDDEN)
    first, second = random.normal(0, WIDTH**-0.5, (HIDDEN, WIDTH)), random.normal(0, HIDDEN**-0.5, (WIDTH, HIDDEN))
    solution = solve_ivp(
        lambda _, y: second @ np.tanh(first @ y + bias), (0, END), start, "DOP853", rtol=1e-12, atol=1e-12
    )
    expected = solution.y[:, -1]

    with Runtime() as runtime:
        flow, weights = runtime.flow(), [Data(first), Data(bias), Data(second)]

        def submit(flow: Flow, step: Callable[[StreamContext], None], *state: Data) -> None:
            flow.stream_task(step, *(it.write() for it in state), *(it.read() for it in weights))

        # One eager step on scratch data, so that PyTorch sets itself up outside a capture.
        submit(flow, adaptive_step, Data(start), Data([END]), Data([END]))
        flow.fence().wait()

        y = Data(start)
        flow.repeat(RK4_STEPS, lambda flow: submit(flow, fixed_step, y))
        compare("RK4 against SciPy", y.to_numpy().wait(), expected, 1e-7)

        # The first step is far too long, and gets rejected.
        z, left, h = Data(start), Data([END]), Data([END])
        status = flow.repeat_while(Condition.above(left, 0), 200, lambda flow: submit(flow, adaptive_step, z, left, h))
        print(f"Dormand-Prince tried {iterations(status)} steps")
        compare("Dormand-Prince against SciPy", z.to_numpy().wait(), expected, 1e-7)
        print(runtime.report())


if __name__ == "__main__":
    main()
