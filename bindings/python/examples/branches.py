"""One graph with parallel branches and a loop: it sums four arrays, then halves their total until that is at most 1."""

import cutask
import numpy as np
from _check import compare, iterations
from cutask import Condition, Data, Flow, Runtime

BRANCHES, LENGTH = 4, 1000

halve = cutask.map("halve(x: [f64]) -> f64", cuda="x / 2", host=lambda x: x / 2)


def main() -> None:
    inputs = [Data.unwritten(LENGTH, "float64") for _ in range(BRANCHES)]
    total = Data.unwritten(1, "float64")
    statuses: list[Data] = []

    def body(flow: Flow) -> None:
        sums = Data.unwritten(BRANCHES, "float64")
        # These write different rows, so the graph does not order them.
        for at, values in enumerate(inputs):
            flow.sum(values, sums.rows(at, at + 1))
        flow.sum(sums, total)
        statuses.append(flow.repeat_while(Condition.above(total, 1), 64, lambda flow: flow.map(halve(total), total)))

    with Runtime() as runtime:
        flow = runtime.flow()
        graph = flow.record(body).wait()
        # The same graph takes as many turns as each input needs.
        for limit in (10, 100_000):
            numbers = np.random.default_rng(0).integers(1, limit, (BRANCHES, LENGTH))
            flow.copy([Data(row, "float64") for row in numbers], inputs)
            flow.replay(graph)
            exact = int(numbers.sum())
            turns = (exact - 1).bit_length()
            compare(f"{turns} halvings of {exact}", iterations(statuses[0]), turns, 0)
            compare("what is left", total.to_numpy().wait(), [exact / 2**turns], 0)
        print(runtime.report())


if __name__ == "__main__":
    main()
