"""Maxwell's equations in a metal box, on a Yee grid with unequal spacings, in units where light has speed 1.

Each component of a field is data of its own, so the three updates of a half step can run side by side.
"""

import cutask
import numpy as np
import numpy.typing as npt
from _check import compare
from cutask import Data, Flow, Grid, Module, Runtime

Array = npt.NDArray[np.float64]

CELLS, SPACING = (24, 20, 16), np.array([0.04, 0.06, 0.05])
STEPS, DT = 100, 0.02

# The far walls are not stored. Wrapping around reads the near ones instead, where the tangential E is zero too.
SOURCE = """
__global__ void curl(int way, int p, int q, double rate_p, double rate_q,
                     const double* along_p, size_t, const double* along_q, size_t, double* field, size_t size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    int cells[] = {NX, NY, NZ}, stride[] = {NY * NZ, NZ, 1}, at[] = {i / (NY * NZ), i / NZ % NY, i % NZ};
    if (way < 0 && (at[p] == 0 || at[q] == 0)) return;
    int next_p = i + ((at[p] + way) % cells[p] - at[p]) * stride[p];
    int next_q = i + ((at[q] + way) % cells[q] - at[q]) * stride[q];
    field[i] -= rate_p * (along_q[next_p] - along_q[i]) - rate_q * (along_p[next_q] - along_p[i]);
}"""


def twin(way: int, p: int, q: int, rate_p: float, rate_q: float, along_p: Array, along_q: Array, field: Array) -> None:
    along_p, along_q, field = (it.reshape(CELLS) for it in (along_p, along_q, field))
    change = rate_p * (np.roll(along_q, -way, p) - along_q) - rate_q * (np.roll(along_p, -way, q) - along_p)
    if way < 0:
        change.swapaxes(0, p)[0] = change.swapaxes(0, q)[0] = 0
    field -= change


curl = cutask.kernel(
    "curl(way: i32, p: i32, q: i32, rate_p: f64, rate_q: f64, along_p: &[f64], along_q: &[f64], field: &mut [f64])",
    cuda=Module.cuda(SOURCE).define("NX", CELLS[0]).define("NY", CELLS[1]).define("NZ", CELLS[2]),
    host=twin,
)


def advance(flow: Flow, field: list[Data], other: list[Data], way: int, dt: float) -> None:
    """Advances H by forward differences of E if `way` is 1, and E by backward ones of H if it is -1."""
    for axis in range(3):
        p, q = (axis + 1) % 3, (axis + 2) % 3
        call = curl(way, p, q, dt / SPACING[p], dt / SPACING[q], other[p], other[q], field[axis])
        flow.launch(call, Grid.over(field[axis].size))


def cavity_mode() -> tuple[Array, float, float]:
    """E of the mode with one half wave along each axis, and its frequency on the grid and in a real box."""
    k = np.pi / (SPACING * CELLS)
    grid_k = 2 * np.sin(k * SPACING / 2) / SPACING
    # At a right angle to the wave vector, so that there is no charge.
    amplitude = np.cross(grid_k, [1, 2, -1])
    e = np.empty((3, *CELLS))
    for axis in range(3):
        waves = [np.sin(np.pi * np.arange(n) / n) for n in CELLS]
        waves[axis] = np.cos(np.pi * (np.arange(CELLS[axis]) + 0.5) / CELLS[axis])
        e[axis] = amplitude[axis] / np.abs(amplitude).max() * np.einsum("i,j,k->ijk", *waves)
    return e, 2 / DT * np.arcsin(DT / 2 * np.linalg.norm(grid_k)), float(np.linalg.norm(k))


def main() -> None:
    mode, on_grid, in_box = cavity_mode()
    with Runtime() as runtime:
        flow, e, h = runtime.flow(), [Data(it) for it in mode], [Data.zeros(CELLS, "float64") for _ in mode]

        def step(flow: Flow) -> None:
            advance(flow, e, h, -1, DT)
            advance(flow, h, e, 1, DT)

        # H leads E by half a step.
        advance(flow, h, e, 1, DT / 2)
        flow.repeat(STEPS, step)
        got = [it.to_numpy().wait() for it in e]
        compare("against the grid's exact mode", got, mode * np.cos(on_grid * STEPS * DT), 1e-12)
        compare("at the real box's frequency", got, mode * np.cos(in_box * STEPS * DT), 1e-2)
        print(runtime.report())


if __name__ == "__main__":
    main()
