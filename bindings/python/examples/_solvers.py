"""Krylov solvers as device loops. Their coefficients stay on the device, as data of one element."""

from collections.abc import Callable

import cutask
import numpy as np
from cutask import Condition, Data, Flow

# Submits `out = A @ x`, given a flow, `x` and `out`.
Operator = Callable[[Flow, Data, Data], object]

add = cutask.map("add(x: [f64], a: &f64, y: [f64]) -> f64", cuda="x + a * y", host=lambda x, a, y: x + a * y)
subtract = cutask.map("subtract(x: [f64], a: &f64, y: [f64]) -> f64", cuda="x - a * y", host=lambda x, a, y: x - a * y)
# A solver that lands on the solution halfway through a turn divides zero by zero.
divide = cutask.map(
    "divide(a: [f64], b: [f64]) -> f64", cuda="b == 0 ? 0 : a / b", host=lambda a, b: np.where(b == 0, 0, a / b)
)
direction = cutask.map(
    "direction(r: [f64], p: [f64], v: [f64], rho: &f64, rv: &f64, omega: &f64) -> f64",
    cuda="omega == 0 ? r : r + rho / (rv * omega) * (p - omega * v)",
    host=lambda r, p, v, rho, rv, omega: np.where(omega == 0, r, r + rho / (rv * omega) * (p - omega * v)),
)


def numbers(count: int) -> list[Data]:
    return [Data.unwritten(1, "float64") for _ in range(count)]


def cg(flow: Flow, apply: Operator, b: Data, x: Data, tolerance: float, cap: int) -> Data:
    """Solves a symmetric positive definite system until the residual's norm is within `tolerance`.

    It returns the loop's status.
    """
    r, p, ap = b.like(), b.like(), b.like()
    rr, last_rr, pap, alpha, beta = numbers(5)
    flow.fill(x, 0)
    flow.copy(b, r)
    flow.copy(b, p)
    flow.dot(r, r, rr)

    def turn(flow: Flow) -> None:
        apply(flow, p, ap)
        flow.dot(p, ap, pap)
        flow.map(divide(rr, pap), alpha)
        flow.map(add(x, alpha, p), x)
        flow.map(subtract(r, alpha, ap), r)
        flow.copy(rr, last_rr)
        flow.dot(r, r, rr)
        flow.map(divide(rr, last_rr), beta)
        flow.map(add(r, beta, p), p)

    return flow.repeat_while(Condition.above(rr, tolerance**2), cap, turn)


def bicgstab(flow: Flow, apply: Operator, b: Data, x: Data, tolerance: float, cap: int) -> Data:
    """Like `cg`, for a system that need not be symmetric. `b` serves as the shadow residual."""
    r, p, v, t = b.like(), b.like(), b.like(), b.like()
    size, rho, rv, tr, tt, alpha, omega = numbers(7)
    flow.fill(x, 0)
    flow.copy(b, r)
    flow.copy(b, p)
    flow.dot(b, r, rho)
    flow.norm(r, size)

    def turn(flow: Flow) -> None:
        apply(flow, p, v)
        flow.dot(b, v, rv)
        flow.map(divide(rho, rv), alpha)
        flow.map(add(x, alpha, p), x)
        flow.map(subtract(r, alpha, v), r)

        apply(flow, r, t)
        flow.dot(t, r, tr)
        flow.dot(t, t, tt)
        flow.map(divide(tr, tt), omega)
        flow.map(add(x, omega, r), x)
        flow.map(subtract(r, omega, t), r)

        flow.dot(b, r, rho)
        flow.map(direction(r, p, v, rho, rv, omega), p)
        flow.norm(r, size)

    return flow.repeat_while(Condition.above(size, tolerance), cap, turn)
