import cutask
import numpy as np
import pytest
from cutask import Data, InvalidInputError, linalg
from cutask.linalg import Side, Triangle, transposed
from support import ints, values

RANDOM = np.random.default_rng(2)
TABLE = np.arange(60, dtype=np.int32).reshape(5, 4, 3)


@pytest.mark.parametrize(
    "selection",
    [
        2,
        np.int64(1),
        [4, 0, 0],
        np.uint8([1]),
        [],
        (),
        *np.s_[::-1, 1:4:2, -2:, 3:1, 4:0:-3, :99],
        np.s_[1, ::-2, [2, 0]],
    ],
)
def test_get_and_set_choose_as_numpy_does(flow, selection):
    chosen = TABLE[1, ::-2][:, [2, 0]] if isinstance(selection, tuple) and selection else TABLE[selection]
    np.testing.assert_array_equal(flow.get(Data(TABLE), selection).to_numpy().wait(), chosen, strict=True)
    x, y = Data(TABLE), Data(TABLE)
    flow.set_all(x, selection, -1)
    flow.set(y, selection, Data(np.full_like(chosen, -1)))
    assert values(x) == values(y) == np.where(np.isin(TABLE, chosen), -1, TABLE).tolist()


def test_indices_on_the_device(flow):
    out = ints(0, 0)
    flow.get_into(ints(5, 6, 7), Data([2, 0]), out)
    assert values(out) == [7, 5]
    with pytest.raises(InvalidInputError):
        values(flow.get(out, ints(2)))


@pytest.mark.parametrize(
    "selection", [5, -1, [-1], [0.5], [True], "a", None, np.s_[::0], (0, 0, 0, 0), Data([0.0]), [[0], []]]
)
def test_bad_selections(flow, selection):
    with pytest.raises(InvalidInputError):
        flow.get(Data(TABLE), selection)


@pytest.mark.parametrize("dtype", ["int16", "uint64", "float16", "float32", "complex128"])
def test_reductions(flow, dtype):
    a, b = (RANDOM.integers(0, 5, 500).astype(dtype) * (1 + 2j if dtype[0] == "c" else 1) for _ in range(2))
    wide, out = a.astype("complex128"), Data.unwritten(1, "float32" if dtype == "float16" else dtype)
    flow.sum(Data(a), out)
    assert values(out) == [wide.sum()]
    flow.dot(Data(a), Data(b), out)
    assert values(out) == [np.vdot(wide, b)]
    if dtype[0] in "fc":
        norm = Data.unwritten(1, "float64" if dtype[0] == "c" else "float32")
        flow.norm(Data(a), norm)
        assert values(norm) == pytest.approx([np.linalg.norm(wide)], rel=1e-6)
    if dtype[0] != "c":
        ends = Data.unwritten(2, dtype)
        flow.min(Data(a + 1), ends.rows(0, 1))
        flow.max(Data(a + 1), ends.rows(1, 2))
        assert values(ends) == [1, 5]


def test_scans_fills_and_copies(flow):
    x, y, grid = ints(2, 0, 3), ints(0, 0, 0), Data.zeros((2, 4), "int32")
    flow.exclusive_scan(x, y)
    flow.inclusive_scan(x, x)
    flow.copy_at(x.reshape(1, 3), grid.rows(1, 2), 1, 1)
    flow.copy_tile(grid.tile((1, 2), (2, 4)), grid.tile((0, 1), (0, 2)))
    assert (values(y), values(grid)) == ([0, 2, 2], [[2, 5, 0, 0], [0, 2, 2, 5]])
    z, w = Data.unwritten(1, "complex64"), Data.zeros(1, "complex64")
    flow.fill(z, 1 - 2j)
    flow.copy({"a": [x], "b": z}, {"b": w, "a": [y]})
    assert (values(y), values(w)) == ([2, 2, 5], [1 - 2j])


def test_other_types_are_refused(flow):
    x, floats, nested = ints(1), Data([1.0]), []
    nested.append(nested)
    for call in (
        lambda: flow.sum(x, floats),
        lambda: flow.dot(x, floats, x.like()),
        lambda: flow.norm(x, floats),
        lambda: flow.max(Data([1j]), Data([1j])),
        lambda: flow.sum(Data([True]), Data([True])),
        lambda: flow.inclusive_scan(floats, x),
        lambda: flow.copy(floats, x),
        lambda: flow.copy([x], nested),
        lambda: flow.copy_at(floats, x, 0, 0),
        lambda: flow.set(x, [0], floats),
        lambda: flow.get_into(floats, [0], x),
        lambda: flow.fill(x, 0.5),
        lambda: flow.fill(floats, "1"),
    ):
        with pytest.raises(InvalidInputError) as caught:
            call()
        assert caught.value.call_site == f"{__file__}:{call.__code__.co_firstlineno}"
    assert (values(x), values(floats)) == ([1], [1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_linear_algebra(flow, dtype):
    def check(data, expected):
        np.testing.assert_allclose(data.to_numpy().wait(), expected, atol=1e-3 if dtype == "float32" else 1e-11)

    a, b = RANDOM.normal(size=(2, 6, 4))
    product, square = Data.unwritten((4, 4), dtype), Data(np.eye(6), dtype)
    linalg.gemm(flow, 2, transposed(Data(a, dtype)), Data(b, dtype), 0, product)
    check(product, 2 * a.T @ b)
    linalg.syrk(flow, 1, Data(a, dtype), 3, Triangle.LOWER, square)
    linalg.potrf(flow, Triangle.LOWER, square)
    factor, x = np.linalg.cholesky(a @ a.T + 3 * np.eye(6)), Data(b, dtype)
    linalg.trsm(flow, Side.LEFT, 1, Triangle.LOWER.of(square).transposed(), x)
    check(x, np.linalg.solve(factor.T, b))
    y = Data(b.T, dtype)
    linalg.trmm(flow, Side.RIGHT, 2, Triangle.LOWER.of(square).unit_diagonal(), y)
    check(y, 2 * b.T @ (np.tril(factor, -1) + np.eye(6)))


def test_linear_algebra_refuses(flow):
    with pytest.raises(InvalidInputError, match="all float32 or all float64"):
        linalg.potrf(flow, "lower", ints(1).reshape(1, 1))
    with pytest.raises(InvalidInputError, match="multiplies 2 × 3 by 2 × 3") as caught:
        linalg.gemm(flow, 1, Data.zeros((2, 3)), Data.zeros((2, 3)), 0, Data.zeros((2, 3)))
    assert caught.value.call_site.startswith(__file__)
    with pytest.raises(cutask.Error, match="positive definite"):
        linalg.potrf(flow, "upper", Data([[-1.0]])).wait()
