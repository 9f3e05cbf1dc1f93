"""Dense linear algebra as tasks: cuBLAS and cuSOLVER on a GPU, and faer on the CPU.

A matrix is a `Tile`, or `Data` with two axes, of float32 or float64. General products also take float16 and bf16.
Shapes are checked at submission, and every call can be recorded.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from . import _cutask
from ._cutask import Data, Flow, Tile, Waitable
from ._errors import invalid

__all__ = [
    "Side",
    "Transposed",
    "Triangle",
    "Triangular",
    "gemm",
    "gemm_batched",
    "potrf",
    "potrf_ahead",
    "syrk",
    "transposed",
    "trmm",
    "trsm",
]


class Side(StrEnum):
    """The side of a product that the triangular matrix is on."""

    LEFT = "left"
    RIGHT = "right"


class Triangle(StrEnum):
    """Half of a square matrix, with the diagonal."""

    LOWER = "lower"
    UPPER = "upper"

    def of(self, matrix: Data | Tile) -> "Triangular":
        """The matrix that has this triangle of `matrix`, and zeros elsewhere."""
        return Triangular(matrix, self)


@dataclass(frozen=True)
class Triangular:
    """A triangular matrix, from `Triangle.of`."""

    _matrix: Data | Tile
    _triangle: Triangle
    _transposed: bool = False
    _unit_diagonal: bool = False

    def transposed(self) -> "Triangular":
        return replace(self, _transposed=not self._transposed)

    def unit_diagonal(self) -> "Triangular":
        """The same with ones on the diagonal, whatever the matrix has there."""
        return replace(self, _unit_diagonal=True)


@dataclass(frozen=True)
class Transposed:
    """A factor of a product, from `transposed`."""

    _matrix: Data | Tile


def transposed(matrix: Data | Tile) -> Transposed:
    """The transpose of `matrix`, or of each matrix in it, as a factor. Nothing is copied."""
    return Transposed(matrix)


@dataclass
class _Options:
    alpha: float = 1.0
    beta: float = 0.0
    transposed: tuple[bool, bool] = (False, False)
    triangle: str = Triangle.LOWER
    side: str = Side.LEFT
    unit_diagonal: bool = False


def _matrix(factor: Data | Tile | Transposed) -> Data | Tile:
    return factor._matrix if isinstance(factor, Transposed) else factor


def gemm(
    flow: Flow, alpha: float, a: Data | Tile | Transposed, b: Data | Tile | Transposed, beta: float, c: Data | Tile
) -> "Waitable[None]":
    """Submits `c = alpha * a @ b + beta * c`. If `beta` is zero, `c` needs no contents."""
    options = _Options(alpha, beta, (isinstance(a, Transposed), isinstance(b, Transposed)))
    return _cutask.submit_routine(flow, "gemm", [_matrix(a), _matrix(b), c], options)


def gemm_batched(
    flow: Flow, alpha: float, a: Data | Transposed, b: Data | Transposed, beta: float, c: Data
) -> "Waitable[None]":
    """Like `gemm`, for each matrix in the last two axes of `c`. A factor with only two axes is used for all."""
    options = _Options(alpha, beta, (isinstance(a, Transposed), isinstance(b, Transposed)))
    left, right = _matrix(a), _matrix(b)
    if not (isinstance(left, Data) and isinstance(right, Data) and isinstance(c, Data)):
        raise invalid("`gemm_batched` takes `Data`; for tiles, use `gemm`")
    return _cutask.submit_batched(flow, left, right, c, options)


def syrk(
    flow: Flow, alpha: float, a: Data | Tile | Transposed, beta: float, triangle: str, c: Data | Tile
) -> "Waitable[None]":
    """Submits `c = alpha * a @ a.T + beta * c`, for one triangle of `c`. The rest of `c` is left as it is."""
    options = _Options(alpha, beta, (isinstance(a, Transposed), False), triangle)
    return _cutask.submit_routine(flow, "syrk", [_matrix(a), c], options)


def _triangular(routine: str, flow: Flow, side: str, alpha: float, a: Triangular, b: Data | Tile) -> "Waitable[None]":
    if not isinstance(a, Triangular):
        raise invalid(f"`{routine}` takes a triangular matrix, such as `Triangle.LOWER.of(a)`")
    options = _Options(alpha, 0.0, (a._transposed, False), a._triangle, side, a._unit_diagonal)
    return _cutask.submit_routine(flow, routine, [a._matrix, b], options)


def trsm(flow: Flow, side: str, alpha: float, a: Triangular, b: Data | Tile) -> "Waitable[None]":
    """Submits `b = alpha * inv(a) @ b`, or `b = alpha * b @ inv(a)` with `a` on the right."""
    return _triangular("trsm", flow, side, alpha, a, b)


def trmm(flow: Flow, side: str, alpha: float, a: Triangular, b: Data | Tile) -> "Waitable[None]":
    """Submits `b = alpha * a @ b`, or `b = alpha * b @ a` with `a` on the right."""
    return _triangular("trmm", flow, side, alpha, a, b)


def potrf(flow: Flow, triangle: str, a: Data | Tile) -> "Waitable[None]":
    """Replaces one triangle of a symmetric matrix with its Cholesky factor. The other is unspecified afterwards.

    If the matrix is not positive definite, the task fails, and so do the tasks that read `a`.
    """
    return _cutask.submit_routine(flow, "potrf", [a], _Options(triangle=triangle))


def potrf_ahead(flow: Flow, triangle: str, a: Data | Tile) -> "Waitable[None]":
    """Like `potrf`, but the tasks that read `a` do not wait for the verdict. Only this task and the fences fail."""
    return _cutask.submit_routine(flow, "potrf_ahead", [a], _Options(triangle=triangle))
