"""A tiled Cholesky factorisation. The loops are sequential, and cutask overlaps the tasks whose tiles allow it."""

import numpy as np
import numpy.typing as npt
from cutask import Data, Flow, Tile
from cutask.linalg import Side, Triangle, gemm, potrf, syrk, transposed, trsm

Tiles = list[list[Tile]]


def positive_definite(size: int) -> npt.NDArray[np.float64]:
    root = np.random.default_rng(0).standard_normal((size, size))
    return root @ root.T / size + np.eye(size)


def tiles(matrix: Data, side: int) -> Tiles:
    """Cuts a square matrix into tiles. Those of the last row and column can be smaller."""
    size = matrix.shape[0]
    cuts = [(start, min(start + side, size)) for start in range(0, size, side)]
    return [[matrix.tile(rows, columns) for columns in cuts] for rows in cuts]


def factorise(flow: Flow, a: Tiles) -> None:
    """Replaces the lower triangle of A with L, where A = L Lᵀ."""
    for k in range(len(a)):
        potrf(flow, Triangle.LOWER, a[k][k])
        for i in range(k + 1, len(a)):
            trsm(flow, Side.RIGHT, 1, Triangle.LOWER.of(a[k][k]).transposed(), a[i][k])
            syrk(flow, -1, a[i][k], 1, Triangle.LOWER, a[i][i])
            for j in range(k + 1, i):
                gemm(flow, -1, a[i][k], transposed(a[j][k]), 1, a[i][j])
