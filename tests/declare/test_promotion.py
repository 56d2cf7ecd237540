import itertools

import numpy as np
import pytest

import oarlock as ol
from tests.support import DTYPES

RANK = {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3}


def promoted(a, b):
    """The standard's table, which NumPy follows, and our rule where it is silent."""
    low, high = sorted((a, b), key=lambda dtype: RANK[dtype.kind])
    if RANK[low.kind] < 2 <= RANK[high.kind] or a is b:
        return high.name
    return np.result_type(
        *("float32" if item is ol.bfloat16 else item.name for item in (a, b))
    ).name


@pytest.mark.parametrize(("a", "b"), list(itertools.product(DTYPES, DTYPES)), ids=str)
def test_tensors_promote_whatever_their_rank(a, b):
    x, y = ol.ones([2], a), ol.ones([], b)
    if {a.kind, b.kind} == {"int", "uint"} and ol.uint64 in (a, b):
        with pytest.raises(TypeError, match="multiply: no dtype holds both"):
            x * y
    else:
        assert (x * y).dtype.name == promoted(a, b)
        assert (x * y).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("dtype", "scalar", "expected"),
    [
        ("int8", 1, "int8"),
        ("int8", True, "int8"),
        ("bool", 1, "int64"),
        ("int64", 0.5, "float32"),
        ("float16", 0.5, "float16"),
        ("float32", np.float64(0.5), "float32"),
        ("uint8", np.int64(1), "uint8"),
        ("float32", 1j, "complex64"),
        ("float64", 1j, "complex128"),
    ],
)
def test_scalars_take_the_tensors_dtype(dtype, scalar, expected):
    x = ol.ones([1], dtype)
    assert (x * scalar).dtype.name == (scalar * x).dtype.name == expected


def test_scalars_keep_full_precision():
    assert (ol.ones([], "float64") * 0.1).item() == 0.1


@pytest.mark.parametrize(
    ("dtype", "scalar"), [("int8", 128), ("uint8", -1), ("int64", 2**63), ("float64", 10**400)]
)
def test_scalars_never_wrap(dtype, scalar):
    with pytest.raises(OverflowError, match=f"add: y must be within the range of {dtype}"):
        ol.ones([1], dtype) + scalar


def test_result_dtypes():
    small = ol.ones([2], "int8")
    assert (small / small).dtype is ol.exp(small).dtype is small.mean().dtype is ol.float32
    assert small.sum().dtype is small.prod().dtype is ol.int64
    assert ol.ones([2], "uint8").sum().dtype is ol.uint64
    assert small.sum(dtype="float64").dtype is ol.float64
    assert ol.add(1, 2.0).dtype is ol.float32
    assert [ol.full([], value).dtype for value in (True, 1, 1.0, 1j)] == [
        ol.bool,
        ol.int64,
        ol.float32,
        ol.complex64,
    ]
