"""The standard's functions that are composed of ops, and those that describe the namespace."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from tests.support import DTYPES, assert_values, leaf

X = np.array(
    [[[3.0, -1, 0, 3], [0, 5, -4, 2], [2, 2, 7, -1]], [[1, 0, 0, 9], [5, 5, 1, 3], [4] * 4]]
)
COUNTS = np.array([2, 0, 1, 3])

# Each takes a namespace, X and COUNTS.
CALLS = {
    "moveaxis": lambda xp, x, n: xp.moveaxis(x, (0, -1), (2, 0)),
    "vecdot": lambda xp, x, n: xp.vecdot(x * (1 + 2j), x[0] * 1j, axis=-2),
    "tensordot": lambda xp, x, n: xp.tensordot(x, x, axes=((2, 0), (-1, 0))),
    "outer tensordot": lambda xp, x, n: xp.tensordot(x, x[0], axes=0),
    "take_along_axis": lambda xp, x, n: xp.take_along_axis(x, n[None, None] - 2, axis=1),
    "where": lambda xp, x, n: xp.where(x > 2),
    "nonzero": lambda xp, x, n: xp.nonzero(x),
    "no nonzero": lambda xp, x, n: xp.nonzero(x[:, :0]),
    "count_nonzero": lambda xp, x, n: xp.count_nonzero(x, axis=(0, 2), keepdims=True),
    "searchsorted": lambda xp, x, n: xp.searchsorted(n, x, side="right", sorter=xp.argsort(n)),
    "repeat": lambda xp, x, n: xp.repeat(x, n, axis=-1),
    "flat repeat": lambda xp, x, n: xp.repeat(x, 2),
    "diff": lambda xp, x, n: xp.diff(x, n=2, axis=1, prepend=x[:, :1], append=x),
    "comparison": lambda xp, x, n: n < 2**70,
    "bool diff": lambda xp, x, n: xp.diff(x > 1),
    "broadcast_arrays": lambda xp, x, n: xp.broadcast_arrays(x[:, :, :1], n),
    "tril": lambda xp, x, n: xp.tril(x, k=1),
    "unique_all": lambda xp, x, n: xp.unique_all(x),
    "complex unique_all": lambda xp, x, n: xp.unique_all(x[0] + x[1] * 1j),
    "empty unique_all": lambda xp, x, n: xp.unique_all(x[:0]),
    "unique_counts": lambda xp, x, n: xp.unique_counts(x > 0),
    "unique_inverse": lambda xp, x, n: xp.unique_inverse(n),
    "unique_values": lambda xp, x, n: xp.sort(xp.unique_values(x)),
    "isin": lambda xp, x, n: xp.isin(x, n, invert=True),
    "isin of a scalar": lambda xp, x, n: xp.isin(3, n),
    "linspace": lambda xp, x, n: xp.linspace(1j, 2, 5, dtype=xp.complex128),
}


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("name", CALLS)
def test_composed_functions_match_numpy(name, backend, tmp_path):
    call = CALLS[name]
    with static.program_guard(program := static.Program()):
        inputs = [static.data("x", [-1] * 3, "float64"), static.data("n", [-1], "int64")]
        recorded = as_list(call(ol, *inputs))
    static.save_inference_model(tmp_path / "model", inputs, recorded, program=program)
    program, _, recorded = static.load_inference_model(tmp_path / "model")
    fetched = static.Executor().run(program, {"x": X, "n": COUNTS}, recorded)
    eager = as_list(call(ol, ol.asarray(X), ol.asarray(COUNTS)))
    for expected, *results in zip(as_list(call(np, X, COUNTS)), eager, fetched, strict=True):
        for result in results:
            np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: ol.repeat(x, [2, 0, 3]), [2, 0, 3]),
        (lambda x: ol.diff(x), [-1, 0, 1]),
        (lambda x: ol.unique_values(x), [1, 1, 0]),
        (lambda x: ol.vecdot(x, x), [8, 2, 8]),
        (lambda x: ol.take_along_axis(x, ol.asarray([2, 2])), [0, 0, 2]),
        (lambda x: ol.hypot(x - 1, 0), [1, 0, 1]),
        (lambda x: ol.logaddexp(x - math.inf, -math.inf), [0.5] * 3),
    ],
)
def test_gradients(call, expected):
    x = leaf([4.0, 1.0, 4.0])
    assert_values(ol.grad(call(x), x)[0], expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ol.moveaxis(x, (0, 0), (0, 1)), ValueError, "must not repeat"),
        (lambda x: ol.moveaxis(x, (0, 1), 0), ValueError, "equally many"),
        (lambda x: ol.vecdot(x, x[:, :1]), ValueError, "one length"),
        (lambda x: ol.tensordot(x, x, axes=1), ValueError, "must have the lengths"),
        (lambda x: ol.tensordot(x, x, axes=3), ValueError, "from 0 to 2"),
        (lambda x: ol.take_along_axis(x, ol.asarray([0])), ValueError, "one rank"),
        (lambda x: ol.take_along_axis(x, ol.asarray([[3]])), IndexError, "out of range"),
        (lambda x: ol.where(x > 0, x), TypeError, "y must be"),
        (lambda x: ol.searchsorted(x, 1), ValueError, "one axis"),
        (lambda x: ol.searchsorted(x[0], 1, side="up"), ValueError, "'left' or 'right'"),
        (lambda x: ol.repeat(x, [3, -1], axis=0), ValueError, "not be negative"),
        (lambda x: ol.repeat(x, [2**62]), ValueError, "add up"),
        (lambda x: ol.repeat(x, [1, 2]), ValueError, "one count or 6"),
        (lambda x: ol.repeat(x, 1.5), TypeError, "integer"),
        (lambda x: ol.diff(x, n=-1), ValueError, "not be negative"),
        (lambda x: ol.broadcast_arrays(x, x.T), ValueError, "broadcast together"),
        (lambda x: ol.broadcast_shapes((-1,)), ValueError, "not be negative"),
        (lambda x: ol.imag(x), TypeError, "must be complex"),
        (lambda x: ol.iinfo(x), ValueError, "integer dtype"),
        (lambda x: ol.finfo(ol.int8), ValueError, "floating point"),
        (lambda x: ol.isdtype(x.dtype, "float"), ValueError, "unknown kind"),
        (lambda x: ol.result_type(1.0), ValueError, "at least one"),
        (lambda x: x.to_device("cpu", stream=1), ValueError, "stream"),
        (lambda x: x.__array_namespace__(api_version="2020.10"), ValueError, "api_version"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ol.ones((2, 3)))


def test_explain_reads_no_count():
    x = ol.asarray([2, 0, 1])
    for function, *args in [(ol.nonzero, x), (ol.unique_all, x), (ol.repeat, x, x)]:
        explained = ol.explain(function, *args)
        assert explained.backend == "cpu_cpp" and "repeat_positions" in repr(explained)


def test_nans_are_distinct_and_zeros_are_not():
    x = ol.asarray([math.nan, 0.0, -0.0, math.nan])
    assert [part.tolist() for part in ol.unique_all(x)[1:]] == [[1, 0, 3], [1, 0, 0, 2], [2, 1, 1]]
    assert_values(ol.isin(x, x), [False, True, True, False])


def test_complex_parts_are_views():
    z = ol.asarray([1 + 2j, 3 + 4j])
    ol.imag(z[::-1])[0] = 9
    ol.real(z)[...] *= 2
    assert_values(z, [2 + 2j, 6 + 9j])


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if "int" in dtype.name], ids=str)
def test_integers_compare_exactly_with_any_int(dtype, backend):
    limits, expected = ol.iinfo(dtype), np.iinfo(dtype.name)
    assert limits == (expected.bits, expected.max, expected.min, dtype)
    values = [limits.min, 1, limits.max]
    x = ol.asarray(values, dtype)
    for name in ("lt", "le", "eq", "ne", "gt", "ge"):
        compare = getattr(operator, name)
        for other in (limits.min - 1, limits.min, limits.max, limits.max + 1, -(10**400)):
            assert compare(x, other).tolist() == [compare(value, other) for value in values]
    assert ol.less(limits.max + 1, x).tolist() == [False] * 3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_float_limits_and_neighbours(dtype, backend):
    limits, expected = ol.finfo(dtype), ml_dtypes.finfo(dtype)
    for name in ("bits", "eps", "max", "min", "smallest_normal"):
        assert getattr(limits, name) == float(getattr(expected, name))
    x = ol.asarray([1, 1, 0, limits.max, 0.0], dtype)
    following = ol.nextafter(x, ol.asarray([2, -2, -1, math.inf, -0.0], dtype))
    tiniest = limits.smallest_normal * limits.eps
    assert following.tolist() == [1 + limits.eps, 1 - limits.eps / 2, -tiniest, math.inf, 0]
    assert ol.signbit(following[-1])


def test_dtype_functions():
    assert ol.finfo(ol.asarray(1j)).dtype is ol.float32
    assert ol.result_type(ol.uint8, 1, ol.ones(1, "int8")) is ol.int16
    assert ol.result_type(1j, ol.float64) is ol.complex128
    assert ol.can_cast(ol.uint8, ol.int16) and ol.can_cast(ol.float32, ol.complex64)
    for source, target in [("uint64", "int64"), ("int8", "uint64"), ("int8", "float64")]:
        assert not ol.can_cast(source, target)
    assert ol.isdtype(ol.bfloat16, ("bool", "real floating")) and not ol.isdtype(ol.bool, "numeric")
    assert ol.broadcast_shapes((2, 1, None, None), (3, 1, 0)) == (2, 3, None, 0)


def test_inspection():
    x = ol.ones(1)
    assert x.__array_namespace__(api_version=ol.__array_api_version__) is ol
    info = ol.__array_namespace_info__()
    assert info.devices()[0] == info.default_device() == x.to_device(x.device).device
    assert info.default_dtypes()["real floating"] is x.dtype
    assert len(info.dtypes()) == 13
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert ol.ones([1] * info.capabilities()["max dimensions"]).ndim == 64
