"""The inverse of a positive definite matrix by tiles: A = L Lᵀ, then X = L⁻¹, then A⁻¹ = Xᵀ X.

Nothing waits between the three stages, so each begins on the tiles that the one before has finished.
"""

import numpy as np
from _check import compare
from _tiled import Tiles, factorise, positive_definite, tiles
from cutask import Data, Flow, Runtime
from cutask.linalg import Side, Triangle, gemm, transposed, trsm

SIZE, TILE = 200, 48


def invert(flow: Flow, factor: Tiles, x: Tiles) -> None:
    """Turns the identity `x` into the inverse of the lower triangle of `factor`."""
    for k in range(len(x)):
        for j in range(k + 1):
            trsm(flow, Side.LEFT, 1, Triangle.LOWER.of(factor[k][k]), x[k][j])
            for i in range(k + 1, len(x)):
                gemm(flow, -1, factor[i][k], x[k][j], 1, x[i][j])


def add_square(flow: Flow, x: Tiles, out: Tiles) -> None:
    """Adds Xᵀ X to the tiles of `out` on and below the diagonal, for a lower triangular X."""
    for k in range(len(x)):
        for i in range(k + 1):
            for j in range(i + 1):
                gemm(flow, 1, transposed(x[k][i]), x[k][j], 1, out[i][j])


def main() -> None:
    matrix = positive_definite(SIZE)
    with Runtime() as runtime:
        flow, inverse = runtime.flow(), Data.zeros((SIZE, SIZE), "float64")
        a, x = tiles(Data(matrix), TILE), tiles(Data(np.eye(SIZE)), TILE)
        factorise(flow, a)
        invert(flow, a, x)
        add_square(flow, x, tiles(inverse, TILE))
        compare("against NumPy's inverse", np.tril(inverse.to_numpy().wait()), np.tril(np.linalg.inv(matrix)), 1e-12)
        print(runtime.report())


if __name__ == "__main__":
    main()
