"""The operator -Δu + wind·∇u on the inner points of the unit square, with u = 0 on its edge."""

import cutask
import numpy as np
import numpy.typing as npt
from cutask import Data, Flow, Grid

Array = npt.NDArray[np.float64]


def _twin(n: int, wind_x: float, wind_y: float, u: Array, out: Array) -> None:
    padded, h = np.pad(u.reshape(n, n), 1), 1 / (n + 1)
    west, east, south, north = padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]
    diffusion = (4 * padded[1:-1, 1:-1] - west - east - south - north) / h**2
    out[:] = (diffusion + (wind_x * (east - west) + wind_y * (north - south)) / (2 * h)).ravel()


_stencil = cutask.kernel(
    "stencil(n: i32, wind_x: f64, wind_y: f64, u: &[f64], out: &out [f64])",
    host=_twin,
    cuda="""
__global__ void stencil(int n, double wind_x, double wind_y, const double* u, size_t, double* out, size_t size) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i >= size) return;
    int x = i % n, y = i / n;
    double west = x > 0 ? u[i - 1] : 0, east = x < n - 1 ? u[i + 1] : 0;
    double south = y > 0 ? u[i - n] : 0, north = y < n - 1 ? u[i + n] : 0;
    double h = 1.0 / (n + 1), diffusion = (4 * u[i] - west - east - south - north) / (h * h);
    out[i] = diffusion + (wind_x * (east - west) + wind_y * (north - south)) / (2 * h);
}""",
)


class Stencil:
    """Central differences on `n` by `n` points. Its vectors have one axis."""

    def __init__(self, n: int, wind: tuple[float, float] = (0, 0)) -> None:
        self.n, self.wind = n, wind

    def apply(self, flow: Flow, u: Data, out: Data) -> None:
        flow.launch(_stencil(self.n, *self.wind, u, out), Grid.over(out.size))

    def dense(self) -> Array:
        """The same operator as a matrix, built without the kernel."""
        h, same, before, after = 1 / (self.n + 1), np.eye(self.n), np.eye(self.n, k=-1), np.eye(self.n, k=1)
        along_x, along_y = ((2 * same - before - after) / h**2 + w * (after - before) / (2 * h) for w in self.wind)
        return np.asarray(np.kron(same, along_x) + np.kron(along_y, same))
