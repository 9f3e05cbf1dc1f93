"""Viscous Burgers, u_t + u u_x = ν u_xx from u = sin πx, as three nested loops in one graph.

Each time step of the implicit midpoint rule runs Newton's method, and each Newton step runs BiCGSTAB.
"""

import cutask
import numpy as np
import numpy.typing as npt
from _check import compare
from _solvers import bicgstab
from cutask import Condition, Data, Flow, Grid, Module, Runtime
from scipy.special import ive

Array = npt.NDArray[np.float64]

POINTS, STEPS, DT, NU = 63, 20, 0.01, 0.1
DX = 1 / (POINTS + 1)

SOURCE = """
__device__ double at(const double* u, size_t n, size_t i) { return i < n ? u[i] : 0; }
__device__ double slope(const double* u, size_t n, size_t i) { return (at(u, n, i + 1) - at(u, n, i - 1)) / (2 * DX); }
__device__ double bend(const double* u, size_t n, size_t i) {
    return (at(u, n, i + 1) - 2 * u[i] + at(u, n, i - 1)) / (DX * DX);
}

__global__ void residual(const double* u, size_t, const double* mid, size_t, double* out, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) out[i] = mid[i] - u[i] + DT / 2 * (mid[i] * slope(mid, n, i) - NU * bend(mid, n, i));
}

__global__ void jacobian(const double* mid, size_t, const double* v, size_t, double* out, size_t n) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < n) out[i] = v[i] + DT / 2 * (v[i] * slope(mid, n, i) + mid[i] * slope(v, n, i) - NU * bend(v, n, i));
}"""
MODULE = Module.cuda(SOURCE).define("DX", DX).define("DT", DT).define("NU", NU)


def slope(u: Array) -> Array:
    return np.convolve(u, [1, 0, -1], "same") / (2 * DX)


def bend(u: Array) -> Array:
    return np.convolve(u, [1, -2, 1], "same") / DX**2


def residual_twin(u: Array, mid: Array, out: Array) -> None:
    out[:] = mid - u + DT / 2 * (mid * slope(mid) - NU * bend(mid))


def jacobian_twin(mid: Array, v: Array, out: Array) -> None:
    out[:] = v + DT / 2 * (v * slope(mid) + mid * slope(v) - NU * bend(v))


residual = cutask.kernel("residual(u: &[f64], mid: &[f64], out: &out [f64])", cuda=MODULE, host=residual_twin)
jacobian = cutask.kernel("jacobian(mid: &[f64], v: &[f64], out: &out [f64])", cuda=MODULE, host=jacobian_twin)
difference = cutask.map(
    "difference(a: f64, x: [f64], y: [f64]) -> f64", cuda="a * x - y", host=lambda a, x, y: a * x - y
)


def time_step(flow: Flow, u: Data) -> None:
    mid, error, correction, size = u.like(), u.like(), u.like(), Data.unwritten(1, "float64")

    def measure(flow: Flow) -> None:
        flow.launch(residual(u, mid, error), Grid.over(POINTS))
        flow.norm(error, size)

    def linearised(flow: Flow, v: Data, out: Data) -> None:
        flow.launch(jacobian(mid, v, out), Grid.over(POINTS))

    def newton_step(flow: Flow) -> None:
        bicgstab(flow, linearised, error, correction, tolerance=1e-8, cap=50)
        flow.map(difference(1, mid, correction), mid)
        measure(flow)

    flow.copy(u, mid)
    measure(flow)
    flow.repeat_while(Condition.above(size, 1e-7), 10, newton_step)
    flow.map(difference(2, mid, u), u)


def cole_hopf(x: Array, time: float) -> Array:
    n, z = np.arange(1, 40)[:, None], 1 / (2 * np.pi * NU)
    terms = 2 * ive(n, z) * np.exp(-((n * np.pi) ** 2) * NU * time)
    above, below = (n * terms * np.sin(n * np.pi * x)).sum(0), ive(0, z) + (terms * np.cos(n * np.pi * x)).sum(0)
    return np.asarray(2 * np.pi * NU * above / below)


def main() -> None:
    x = np.linspace(DX, 1 - DX, POINTS)
    with Runtime() as runtime:
        flow, u = runtime.flow(), Data(np.sin(np.pi * x))
        graph = flow.record(lambda flow: flow.repeat(STEPS, lambda flow: time_step(flow, u))).wait()
        flow.replay(graph)
        # What is left is the error of the differences, which is of second order in space and time.
        compare("against the Cole-Hopf series", u.to_numpy().wait(), cole_hopf(x, STEPS * DT), 1e-3)
        print(runtime.report())


if __name__ == "__main__":
    main()
