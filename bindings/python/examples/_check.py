"""How the examples check themselves."""

import sys

import numpy as np
import numpy.typing as npt
from cutask import Data


def require(holds: bool, claim: str) -> None:
    """Prints the claim, or exits with an error if it does not hold."""
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}")


def compare(what: str, got: npt.ArrayLike, expected: npt.ArrayLike, tolerance: float) -> None:
    """Requires equal shapes, and that no element is off by more than `tolerance` or is NaN."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    if got.shape != expected.shape:
        sys.exit(f"FAILED: {what}: the shape is {got.shape}, not {expected.shape}")
    error = float(np.abs(got - expected).max())
    require(error <= tolerance, f"{what}: error {error:.2g}, at most {tolerance:.2g} allowed")


def iterations(status: Data) -> int:
    """The turns that a `repeat_while` took. Requires that its condition ended it."""
    (record,) = status.to_numpy().wait()
    if record["capped"]:
        sys.exit(f"FAILED: the loop reached its cap of {record['iterations']} iterations")
    return int(record["iterations"])
