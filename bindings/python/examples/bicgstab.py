"""Convection and diffusion in two dimensions, whose matrix is not symmetric, by BiCGSTAB in a device loop."""

import numpy as np
from _check import compare, iterations
from _solvers import bicgstab
from _stencil import Stencil
from cutask import Data, Runtime


def main() -> None:
    transport = Stencil(24, wind=(12, -5))
    source = np.random.default_rng(0).uniform(0, 20, transport.n**2)
    with Runtime() as runtime:
        b = Data(source)
        u = b.like()
        status = bicgstab(runtime.flow(), transport.apply, b, u, tolerance=1e-8, cap=200)
        print(f"{iterations(status)} iterations")
        compare("against a dense solve", u.to_numpy().wait(), np.linalg.solve(transport.dense(), source), 1e-8)
        print(runtime.report())


if __name__ == "__main__":
    main()
