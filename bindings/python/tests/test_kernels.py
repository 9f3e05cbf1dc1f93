import weakref

import cutask
import numpy as np
import pytest
from cutask import Data, Grid, InvalidInputError, Module, Place, Runtime, Scalar, Token
from support import ADD, add, here, increase, ints, stalled, until, values


def test_each_kind_of_parameter(flow):
    def twin(flag, shift, z, source, tile, total):
        assert not source.flags.writeable and tile.shape == (2, 2)
        tile[:] = source.reshape(2, 2) * shift[0] + shift[1] + z.imag * flag
        total += 1

    mix = cutask.kernel(
        "mix(flag: bool, shift: [f32; 2], z: Complex<f64>, source: *const f32,"
        " tile: &out Tile<f32>, total: &acc [u64])",
        host=twin,
        entry="other_name",
        cuda="""
        struct Pair { float a, b; };
        struct Complex { double re, im; };
        __global__ void other_name(bool flag, Pair shift, Complex z, const float* source, float* tile, size_t rows,
                                   size_t columns, size_t leading, unsigned long long* total, size_t) {
            for (size_t i = 0; i < rows * columns; i++)
                tile[i / columns * leading + i % columns] = source[i] * shift.a + shift.b + z.im * flag;
            atomicAdd(total, 1ull);
        }""",
    )
    for place in (Place.device(0), Place.host()):
        whole, total = Data.zeros((2, 3), "float32"), Data.zeros(1, "uint64")
        call = mix(True, (2, 1), 10j, Data([1, 2, 3, 4], "float32"), whole.tile((0, 2), (1, 3)), total)
        flow.on(place).launch(call, Grid(1, 1))
        assert (values(whole), values(total)) == ([[0, 13, 15], [0, 17, 19]], [1])


def test_modules_from_files_with_settings(flow, tmp_path):
    source = '#include "step.h"\n' + ADD.replace("+= amount", "+= amount * STEP * ON")
    (tmp_path / "a b.cu").write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    module = Module.file(tmp_path / "a b.cu").header("step.h", "#define STEP 3").define("ON", True)
    triple = cutask.kernel("add(amount: i32, x: &mut [i32])", cuda=module, host=lambda n, x: np.add(x, 3 * n, out=x))
    x = ints(1)
    flow.launch(triple(2, x), Grid.over(1))
    assert values(x) == [7]


def test_a_call_is_ordered_by_a_token(flow):
    x, token = ints(0), Token()
    with stalled(flow, token.write()):
        task = flow.launch(add(1, x).with_(token.read()), Grid.over(1))
        with pytest.raises(TimeoutError):
            task.wait(0.05)
    assert values(x) == [1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((1,), "takes 2 arguments"),
        ((1, ints(1), 2), "takes 2 arguments"),
        ((1, Data([1.0])), "needs elements of `i32`"),
        ((1, np.int32([1])), "not `Data`"),
        ((1.5, ints(1)), "`amount` of `add`: 1.5 is not a number that fits `i32`"),
        ((1 << 31, ints(1)), "fits `i32`"),
        (("1", ints(1)), "fits `i32`"),
        ((Scalar(1, "int64"), ints(1)), "a scalar of `i64`"),
        ((ints(1), ints(1)), "`amount` was given data"),
        ((1, Data.zeros((1, 1), "int32").tile((0, 1), (0, 1))), "was given a tile"),
    ],
)
def test_arguments_are_never_cast(arguments, words):
    with pytest.raises(InvalidInputError, match=words) as caught:
        add(*arguments)
    assert caught.value.call_site == here(-1)


@pytest.mark.parametrize(
    "signature", ["", "f", "f(x)", "f(x: float)", "f(x: &[f32]", "f(a: u8, a: u8)", "f() -> u8", "é()"]
)
def test_a_bad_signature_shows_the_form(signature):
    with pytest.raises(InvalidInputError, match="not of the form"):
        cutask.kernel(signature)


def test_bad_code_and_grids(flow):
    for options in ({"cuda": 7}, {"cuda": b"source"}, {"host": 3}):
        with pytest.raises(InvalidInputError):
            cutask.kernel("f()", **options)
    with pytest.raises(cutask.UnsupportedError, match="no code"):
        flow.launch(cutask.kernel("f()")(), Grid.over(1))
    x = ints(1)
    for grid in (lambda: Grid(1, 2000), lambda: Grid.over(-1), lambda: Grid.over((1, 1, 1, 1))):
        with pytest.raises(InvalidInputError):
            flow.launch(add(1, x), grid())
    assert values(x) == [1]


def test_mistakes_in_cuda_source():
    with Runtime(check_cuda=True) as runtime:
        try:
            runtime.prepare(add).wait()
        except cutask.UnavailableError:
            pytest.skip("it needs NVRTC")
        with pytest.raises(cutask.CompileError, match="nonsense"):
            runtime.prepare(cutask.kernel("f()", cuda="__global__ void f() { nonsense; }", host=print)).wait()
        with pytest.raises(cutask.SignatureError, match="amount"):
            runtime.prepare(cutask.kernel("add(amount: f32, x: &mut [i32])", cuda=ADD, host=print)).wait()


def test_a_twin_that_raises_faults_its_device():
    with Runtime(backend="host") as runtime:
        flow = runtime.flow()
        with pytest.raises(cutask.DeviceFaultError, match="ZeroDivisionError") as caught:
            flow.launch(cutask.kernel("bad()", host=lambda: 1 / 0)(), Grid.over(1)).wait()
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
        assert isinstance(runtime.device_failure(0).wait(), cutask.DeviceFaultError)
        with pytest.raises(cutask.DeviceFaultError):
            increase(flow, ints(1))


def test_what_a_twin_keeps_stays_valid_and_the_twin_is_freed():
    kept = []

    def twin(*arguments):
        kept.append(arguments)

    with Runtime(backend="host") as runtime:
        flow, alive = runtime.flow(), weakref.ref(twin)
        keep = cutask.kernel("keep(a: [i32; 2], x: &[i32])", host=twin)
        for number in range(20):
            flow.launch(keep([number, 0], Data.full(1 << 17, number, "int32")), Grid.over(1)).wait()
        del keep, twin
        runtime.trim().wait()
        until(lambda: alive() is None)
    assert [(a[0], x[-1]) for a, x in kept] == [(number, number) for number in range(20)]


def test_maps(flow):
    blend = cutask.map(
        "blend(a: f32, x: [f32], s: &f32, #[index] i: usize, #[index] at: [usize; 2]) -> f32",
        prelude="float twice(float x) { return 2 * x; }",
        cuda="a * twice(x) + s + 10 * i + 100 * at[0]",
        host=lambda a, x, s, i, at: a * 2 * x + s + 10 * i + 100 * at[0],
    )
    x = Data([[1, 2], [3, 4]], "float32")
    flow.map(blend(0.5, x, Data([1000], "float32")), x)
    assert values(x) == [[1001, 1012], [1123, 1134]]
    with pytest.raises(InvalidInputError, match="shape"):
        flow.map(blend(1, x, Data([0], "float32")), Data.zeros(4, "float32"))
    with pytest.raises(InvalidInputError, match="is a map"):
        flow.launch(blend(1, x, x), Grid.over(1))
    with pytest.raises(InvalidInputError, match="is a kernel"):
        flow.map(add(1, ints(1)), ints(1))


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [
        ("f64", "i8", [-128, 0, 2, 127, 127]),
        ("f16", "u64", [0, 0, 2, 300, 2**64 - 1]),
        ("bf16", "u8", [0, 0, 2, 255, 255]),
    ],
)
def test_a_maps_result_saturates(flow, source, result, expected):
    dtypes = {"f64": "float64", "f16": "float16", "bf16": "bf16", "i8": "int8", "u64": "uint64", "u8": "uint8"}
    same, out = (
        cutask.map(f"same(x: [{source}]) -> {result}", cuda="x", host=lambda x: x),
        Data.zeros(5, dtypes[result]),
    )
    flow.map(same(Data([-300, np.nan, 2.5, 300, np.inf], dtypes[source])), out)
    assert values(out) == expected


@pytest.mark.gpu
def test_a_function_that_cupy_has_loaded(flow):
    raw = pytest.importorskip("cupy").RawKernel(ADD.replace("__global__", 'extern "C" __global__'), "add")
    raw.compile()
    x = ints(1)
    flow.launch(cutask.kernel("add(amount: i32, x: &mut [i32])", cuda=raw.kernel.ptr)(2, x), Grid.over(1))
    assert values(x) == [3]
    with pytest.raises(cutask.SignatureError):
        flow.launch(cutask.kernel("add(x: &mut [i32])", cuda=raw.kernel.ptr)(x), Grid.over(1)).wait()
