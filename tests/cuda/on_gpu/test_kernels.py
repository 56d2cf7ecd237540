"""The launch paths that the conformance kit's samples do not reach."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock.nn import functional as F
from tests.support import IS_FULL, assert_close


def compare(function, *shapes, dtype="float32", scale=1):
    random = np.random.default_rng(0)
    arrays = [(random.standard_normal(shape) * (1 if "float" in dtype else 40)) for shape in shapes]
    with ol.use_backend("numpy_ref"):
        inputs = [ol.to_tensor(array, dtype) for array in arrays]
        expected = function(*inputs)
    actual = function(*(item.to("gpu") for item in inputs))
    assert actual.place == ol.CUDAPlace(0)
    assert_close(actual.to("cpu"), expected, scale)


def test_more_axes_than_a_kernel_takes():
    shape = (2, 3, 2, 2, 3, 2, 2, 2, 4)
    compare(lambda x, y: x.permute_dims(range(8, -1, -1)) + y, shape, shape[::-1])
    compare(lambda x, y: x * y, shape, (2, 1, 2, 1, 3, 1, 2, 1, 4))
    compare(lambda x, y: x @ y, (2, 3, 2, 3, 4, 5), (3, 1, 3, 5, 2), dtype="int32")


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_broadcasts_and_transposes(dtype):
    for rows, columns in ((70, 256), (131, 75), (128, 192)):
        for other in ((columns,), (rows, 1), (3, 1, columns)):
            compare(ol.subtract, (rows, columns), other, dtype=dtype)
        compare(
            lambda x, y: x[:, 16:-16] - y[:, 1:-31], (rows, columns), (rows, columns), dtype=dtype
        )
        compare(lambda x, y: x - y.mT, (2, rows, columns), (2, columns, rows), dtype=dtype)
        compare(lambda x: x.permute_dims((2, 1, 0)).clone(), (rows, 3, columns), dtype=dtype)


@pytest.mark.parametrize("name", ["sum", "var", "max"])
def test_every_set_of_axes(name):
    for count in range(6):
        for axes in itertools.combinations(range(5), count):
            for view in (lambda x: x, lambda x: x.permute_dims((3, 0, 4, 1, 2))[:, ::-1, 1:]):
                compare(lambda x: getattr(view(x), name)(axes), (3, 2, 4, 2, 5), scale=10)  # noqa: B023
    compare(lambda x: getattr(x, name)((0, 2)), (2, 2, 40_000), scale=300)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((300_000,), 0), ((2, 90_000), 1), ((3000, 64), 0), ((2, 9000, 3), 1)]
)
def test_lines_that_are_cut_into_chunks(shape, axis, dtype):
    for name in ("sum", "cumsum", "argmin", "std"):
        compare(lambda x: getattr(x, name)(axis), shape, dtype=dtype)  # noqa: B023


@pytest.mark.parametrize(("dtype", "start"), [("int64", -(2**62)), ("uint64", 2**64 - 3)])
def test_the_spread_of_long_integers(dtype, start):
    x = ol.tile(ol.to_tensor([[start], [start + 2]], dtype, "gpu"), [20_000, 3])
    assert_close(x.var().to("cpu"), ol.ones([], device="cpu"))
    assert_close(x.std(0).to("cpu"), ol.ones([3], device="cpu"))


@pytest.mark.parametrize("length", [2048, 2049, 4096, 6145, 20_000])
def test_sorts_that_merge(length):
    compare(lambda x: x.argsort(0, descending=True), (length, 2), dtype="int32")
    compare(ol.sort, (3, length), dtype="float64")


def with_every_kind_of_float(x):
    for start, value in enumerate([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0]):
        x[..., start :: 97 + start] = value
    return x


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("int8", (3, 4097)),
        ("bool", (8192,)),
        ("float16", (2, 9001)),
        ("float32", (32_768,)),
        ("int32", (16_385,)),
        *([("float64", (262_145,))] if IS_FULL else []),
    ],
)
def test_sorts_by_digits(dtype, shape):
    x = ol.to_tensor(np.random.default_rng(0).standard_normal(shape) * 40).astype(dtype)
    x = with_every_kind_of_float(x) if "float" in dtype else x
    with ol.use_backend("numpy_ref"):
        rising, falling = x.argsort().numpy(), x.argsort(descending=True).numpy()
    np.testing.assert_array_equal(x.to("gpu").argsort().numpy(), rising)
    expected = np.take_along_axis(x.numpy(), falling, -1)
    assert x.to("gpu").sort(descending=True).numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("length", [255, 256, 70_000])
def test_adding_at_indices_that_are_sorted_by_digits(length):
    indices = np.random.default_rng(0).integers(-length, length, 9000)
    expected = np.bincount(indices % length, minlength=length).tolist()
    x, ones = ol.zeros(length, "int32", device="gpu"), ol.ones(9002, "int32", device="gpu")
    found = x.index_add(ol.to_tensor([length, *indices, -length - 1], place="gpu"), 0, ones)
    with pytest.raises(IndexError, match="out of range"):
        ol.synchronize("gpu")
    assert found.tolist() == expected


@pytest.mark.parametrize(
    ("shape", "k"), [((70, 33), 3), ((2, 2049), 8), ((1, 50_257), 1), ((2, 18_500), 512)]
)
def test_the_top_of_lines_of_many_tiles(shape, k):
    compare(lambda x: with_every_kind_of_float(x).topk(k, largest=False).indices, shape)
    compare(lambda x: x.topk(k).indices, shape, dtype="int8")


@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float16"), ("argmax", "int8"), ("std", "float64")]
)
def test_columns_that_are_loaded_in_packs(name, dtype):
    for shape, axes in ((1031, 264), 0), ((3, 5, 18_000), 1), ((33_000, 8), 0):
        compare(lambda x: getattr(x, name)(axes), shape, dtype=dtype, scale=10)  # noqa: B023
    compare(lambda x: getattr(x[::-1, 8:-8], name)(0), (1031, 280), dtype=dtype, scale=10)


@pytest.mark.parametrize("chosen", [1, 32, 33, 300])
@pytest.mark.parametrize("shape", [(70, 3), (2, 70, 3), (2, 2, 70, 2, 1, 2, 2, 2, 2)])
def test_writing_slices_of_a_view_in_place(shape, chosen):
    random, axis = np.random.default_rng(0), shape.index(70)
    expected = np.zeros(shape[::-1], "int16").T
    x, indices = ol.to_tensor(expected.T, place="gpu"), random.integers(-70, 70, chosen)
    key = (slice(None),) * axis
    expected[(*key, indices)] = values = random.integers(1, 99, expected.take(indices, axis).shape)
    on_gpu = ol.to_tensor(np.repeat(indices, 2), place="gpu")[::2]
    x.transpose(list(range(len(shape)))[::-1])[(*key, on_gpu)] = values.astype("int16")
    np.testing.assert_array_equal(x.numpy().T, expected)


def test_joining_many_tensors():
    shapes = [(3, width % 5, 2) for width in range(40)] + [(3, 0, 2)] * 20
    compare(lambda *parts: ol.concat(parts, 1), *shapes, dtype="int16")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("length", [8, 1024, 4096, 4104, 9001])
def test_normalising_rows(length, dtype):
    compare(lambda x: F.log_softmax(x.sort() * 20), (5, length), dtype=dtype)
    compare(
        lambda x, weight: F.layer_norm(x + 100, length, weight, weight),
        (5, length),
        (length,),
        dtype=dtype,
    )


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("length", [129, 4097, 8199])
def test_rows_that_start_anywhere_in_a_pack(length, dtype):
    add_norm = introspect.find_op("fused_add_layer_norm").function
    rows, row = (9, length), (length,)
    compare(lambda x, weight: F.rms_norm(x, length, weight), rows, row, dtype=dtype)
    compare(lambda x, y, z: add_norm(x, y, length, z, z), rows, rows, row, dtype=dtype, scale=4)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
@pytest.mark.parametrize(("shape", "axis"), [((3, 20_481), 1), ((150_001,), 0), ((2, 5000, 3), 1)])
def test_softmax_of_lines_that_are_cut_into_chunks(shape, axis, function):
    compare(lambda x: function(x * 5, axis), shape)
    compare(lambda x: function((x > 0).where(x, -math.inf).sort(axis), axis), shape)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_products_in_every_layout(dtype):
    views = [
        lambda x: x[:, :, :40, :40],
        lambda x: x[:, :, 1:41, 3:43].mT,
        lambda x: x[0, ::-1, :40, :40],
        lambda x: x[1, 1, :40, 0:1].broadcast_to((40, 40)),
        lambda x: x[:, :1, 40:0:-1, :40],
        lambda x: x[0, 0, :40, 5],
    ]
    for left, right in itertools.product(views, repeat=2):
        compare(lambda x: left(x) @ right(x), (2, 3, 43, 44), dtype=dtype, scale=20)  # noqa: B023
    for rows, columns in ((1, 48), (72, 1), (72, 48), (33, 35)):
        shapes = (rows, 64), (columns, 64), (columns + 1,)
        compare(lambda x, y, bias: F.linear(x, y.T, bias[1:]), *shapes, dtype=dtype, scale=20)
        compare(
            lambda x, y, bias: F.linear(x, y.T.clone(), bias[:-1]), *shapes, dtype=dtype, scale=20
        )


def test_positions_past_32_bits(real_gpu):
    length = 2**32 + 1001
    x = ol.zeros(length, "int8", device="gpu")
    x[-5] = 3
    x += 1
    assert (x.sum().item(), x.argmax().item()) == (length + 3, length - 5)
    assert x.flip().clone()[:6].tolist() == [1, 1, 1, 1, 4, 1]
    assert x.take([-5, 2**31]).tolist() == [4, 1]
    assert x.cumsum(dtype="int8")[-1].item() == np.int64(length + 3).astype("int8")
    assert ol.concat([x[:7], x])[-5].item() == 4
    assert x[1001:].reshape(2**16, 2**16).T.clone()[-5, -1].item() == 4


@pytest.mark.parametrize("length", [3, 9001, 50_257])
def test_log_softmax_keeps_the_digits_near_zero(length):
    x = ol.zeros([2, length])
    x[:, length // 2] = 30
    found = F.log_softmax(x.to("gpu"))[:, length // 2].tolist()
    assert found == pytest.approx([-(length - 1) * math.exp(-30)] * 2, rel=1e-4, abs=0)
