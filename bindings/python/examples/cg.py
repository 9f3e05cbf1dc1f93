"""Poisson's equation in two dimensions, by conjugate gradients in a loop that never asks the host."""

import numpy as np
from _check import compare, iterations
from _solvers import cg
from _stencil import Stencil
from cutask import Data, Runtime


def main() -> None:
    poisson = Stencil(24)
    source = np.random.default_rng(0).uniform(0, 20, poisson.n**2)
    with Runtime() as runtime:
        b = Data(source)
        u = b.like()
        status = cg(runtime.flow(), poisson.apply, b, u, tolerance=1e-9, cap=200)
        print(f"{iterations(status)} iterations")
        compare("against a dense solve", u.to_numpy().wait(), np.linalg.solve(poisson.dense(), source), 1e-9)
        print(runtime.report())


if __name__ == "__main__":
    main()
