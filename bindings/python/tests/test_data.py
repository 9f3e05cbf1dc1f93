import cutask
import numpy as np
import pytest
from cutask import Data, InvalidInputError
from support import increase, ints, values

TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split()
GRID = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_goes_to_the_device_and_back(flow, dtype):
    x = Data(GRID.astype(dtype))
    y = x.like()
    flow.copy(x, y)
    assert (y.shape, y.dtype, y.size) == ((2, 3, 4), np.dtype(dtype), 24)
    np.testing.assert_array_equal(y.to_numpy().wait(), GRID.astype(dtype), strict=True)


@pytest.mark.parametrize(
    "array",
    [
        GRID.T,
        GRID[::-1, :, ::2],
        np.asfortranarray(GRID),
        GRID.astype(">f8"),
        GRID.astype(">c8")[..., ::-1],
        np.broadcast_to(7, (3, 2)),
        np.frombuffer(bytes(range(17)), "u4", offset=1),
        np.array(2.5),
        np.zeros((2, 0, 3)),
    ],
)
def test_any_layout_is_copied(array):
    copy = Data(array).to_numpy().wait()
    assert copy.dtype == array.dtype.newbyteorder("=") and copy.shape == array.shape
    assert (copy == array).all()


def test_data_and_its_copies_share_nothing():
    array = np.ones(3)
    x = Data(array)
    array[0] = x.to_numpy().wait()[1] = 5
    assert values(x) == [1, 1, 1]


def test_bf16_rounds_as_pytorch_does(flow, torch):
    numbers = np.float32([1.00390625, 1.01171875, -3.14159, 3.4e38, 1e-40, np.inf, np.nan])
    x = Data(numbers, "bf16")
    assert x.dtype == "bf16" and Data.zeros(1, x.dtype).dtype == "bf16"
    np.testing.assert_array_equal(x.to_numpy().wait(), torch.tensor(numbers).bfloat16().float().numpy(), strict=True)
    with flow.stream(x.read()) as t:
        assert t.torch()[0].dtype == torch.bfloat16
    assert values(Data.full(2, 1.5, "bf16")) == [1.5, 1.5] and values(Data(2, "bf16")) == 2


def test_parts_are_views_of_the_whole(flow):
    x = Data.zeros((4, 3), "int32")
    increase(flow, x.rows(1, 3))
    increase(flow, x.reshape(12).rows(slice(10, None)), 7)
    with x.tile((0, 2), range(1, 2)).write() as column:
        column += 20
    assert values(x) == [[0, 20, 0], [1, 21, 1], [1, 1, 1], [0, 7, 7]]
    assert values(x.tile(slice(1, None), (1, 3)).tile((0, 3), (0, 1))) == [[21], [1], [7]]
    assert values(x.tile((1, 1), (0, 3))) == []


async def test_guards_are_views(flow):
    x = Data.unwritten(2, "int32")
    with pytest.raises(cutask.NoContentsError), x.read():
        pass
    async with x.overwrite() as a:
        a[:] = 1, 2
    increase(flow, x)
    with x.read() as a:
        assert a.tolist() == [2, 3]
        with pytest.raises(ValueError, match="read-only"):
            a[0] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            a.flags.writeable = True


def test_frozen_data_refuses_writers(flow):
    x = ints(1).named("weights")
    x.freeze()
    with pytest.raises(InvalidInputError, match="`weights`, which is frozen"):
        increase(flow, x)
    assert x.is_frozen and x.name == "weights" and values(x) == [1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Data(["a"]), "elements are of the type"),
        (lambda: Data([[1], [1, 2]]), "cannot make data"),
        (lambda: Data(None), "cannot make data"),
        (lambda: Data([300], "uint8"), "300"),
        (lambda: Data(np.array([1j]), "float64"), "complex"),
        (lambda: Data(np.ma.array([1, 2], mask=[0, 1])), "masked"),
        (lambda: Data(ints(1)), "to_numpy"),
        (lambda: Data.zeros(1, "f32"), "not an element type"),
        (lambda: Data.zeros(1, "datetime64[s]"), "not an element type"),
        (lambda: Data.zeros(-1), "-1 is not a whole number"),
        (lambda: Data.zeros(1.5), "1.5"),
        (lambda: Data.zeros((1 << 40, 1 << 40)), "overflows"),
        (lambda: Data.zeros(range(10**12)), "at most 32 axes"),
        (lambda: Data.full(2, [1, 2]), "not one number"),
        (lambda: ints(1, 2).reshape(3), "has 2 elements"),
        (lambda: ints(1, 2).rows(1, 3), "no rows 1..3"),
        (lambda: ints(1, 2).rows(slice(0, 2, 2)), "step of 1"),
        (lambda: ints(1, 2).rows(range(0, 2, 2)), "step of 1"),
        (lambda: ints(1, 2).tile((0, 1), (0, 1)), "two axes"),
    ],
)
def test_bad_input_names_its_cause_and_its_line(call, words):
    with pytest.raises(InvalidInputError, match=words) as caught:
        call()
    line = f"{__file__}:{call.__code__.co_firstlineno}"
    assert isinstance(caught.value, ValueError) and caught.value.call_site == line and line in str(caught.value)


def test_more_than_memory_is_an_error():
    with pytest.raises(cutask.OutOfMemoryError):
        Data.zeros(1 << 58).to_numpy().wait()
    with pytest.raises(MemoryError):
        Data.full(1 << 58, 1.0)
