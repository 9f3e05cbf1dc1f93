"""A = L Lᵀ by tiles, on cuBLAS and cuSOLVER or on the CPU."""

import numpy as np
from _check import compare
from _tiled import factorise, positive_definite, tiles
from cutask import Data, Runtime

SIZE, TILE = 200, 48


def main() -> None:
    matrix = positive_definite(SIZE)
    with Runtime() as runtime:
        a = Data(matrix)
        factorise(runtime.flow(), tiles(a, TILE))
        compare("against NumPy's factor", np.tril(a.to_numpy().wait()), np.linalg.cholesky(matrix), 1e-12)
        print(runtime.report())


if __name__ == "__main__":
    main()
