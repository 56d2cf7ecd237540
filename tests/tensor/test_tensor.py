"""Tensor's members, and the spellings that ops accept."""

import copy
import inspect
import pickle
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from tests.support import DTYPES, assert_values


def test_repr():
    assert repr(ol.arange(4).reshape(2, 2) / 2) == (
        "Tensor(shape=[2, 2], dtype=float32, place=cpu,\n       [[0. , 0.5],\n        [1. , 1.5]])"
    )
    assert "..." in repr(ol.broadcast_to(ol.asarray(1), [10**6, 10**6]))
    assert f"{ol.asarray(0.256):.2f}" == "0.26"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_reads_back(dtype):
    x = ol.ones([1], dtype)
    python_type = {"uint": int, "int": int, "bool": bool, "float": float, "complex": complex}
    assert type(x.item()) is type(x.tolist()[0]) is python_type[dtype.kind]
    assert x.item() == 1 and x and complex(x[0]) == 1
    assert x.numpy().dtype.name == dtype.name and dtype.name in repr(x)
    assert ol.ones([], x.numpy().dtype).dtype is ol.ones([], dtype.name.upper()).dtype is dtype
    assert pickle.loads(pickle.dumps(x)).dtype is pickle.loads(pickle.dumps(dtype)) is dtype


def test_shape_is_a_tuple_that_gets_on_with_lists():
    shape = ol.ones([2, 3]).shape
    assert isinstance(shape, tuple) and hash(shape) == hash((2, 3))
    assert shape == (2, 3) and shape == [2, 3] and [2, 3] == shape and shape != [3, 2]  # noqa: SIM300
    assert shape[:1] + [4] == (2, 4) and [1] + shape == (1, 2, 3)  # noqa: RUF005
    assert pickle.loads(pickle.dumps(shape)) == [2, 3]


def test_python_protocols():
    x = ol.arange(6).reshape(3, 2)
    assert (len(x), x.ndim, x.size, x.strides, x.place) == (3, 2, 6, (2, 1), ol.CPUPlace())
    assert x.dim() == x.ndimension() == 2
    assert [row.tolist() for row in x] == x.tolist()
    assert "abcdef"[x[1, 1]] == "d" and float(x[2, 0]) == 4 and int(ol.asarray(-2.7)) == -2
    assert weakref.ref(x)() is x and {x: 1}[x] == 1
    assert (x == None) is False  # noqa: E711
    assert x.to("cpu") is x and x.astype("int64", copy=False) is x


def test_operators():
    x, y = ol.asarray([7, -7]), ol.asarray([2, 3])
    for text in "+ - * // % ** & | ^ << >> < <= > >= == !=".split():
        apply = eval(f"lambda a, b: a {text} b")
        assert apply(x, y).tolist() == [apply(7, 2), apply(-7, 3)], text
        assert apply(3, y).tolist() == [apply(3, 2), apply(3, 3)], text
    assert [item.tolist() for item in (-x, +x, abs(x), ~x)] == [[-7, 7], [7, -7], [7, 7], [-8, 6]]


def test_copies_hold_only_the_visible_elements():
    view = ol.arange(10**6)[10:13]
    assert len(pickle.dumps(view)) < 1000
    for duplicate in (pickle.loads(pickle.dumps(view)), copy.deepcopy(view), copy.copy(view)):
        assert_values(duplicate, [10, 11, 12])
        assert not np.shares_memory(duplicate, view)


def test_paddle_spellings():
    x = ol.arange(6, dtype=np.float32).reshape([2, 3])
    assert_values(ol.sum(x=x, axis=1, keepdim=True, name="ignored"), [[3], [12]])
    assert_values(ol.sum(x, 1, "int32"), [3, 12], "int32")
    assert_values(ol.max(x, 1), [2, 5])
    assert ol.concat(x=[x, x], axis=1).shape == ol.concat([x, x], 1).shape == (2, 6)
    assert x.sum(axis=[]).shape == () and x.sum(axis=()).shape == (2, 3)
    assert x.reshape([0, 3, 1]).shape == (2, 3, 1) and ol.ones([0, 3]).reshape([3, 0]).shape == (
        3,
        0,
    )
    assert x.transpose([1, 0]).shape == x.transpose(0, 1).shape == x.T.shape == x.mT.shape == (3, 2)
    assert_values(x[0].var(unbiased=True), 1)
    assert ol.mod is ol.floor_mod is ol.remainder and x.cast("int8").dtype is ol.int8
    assert (
        ol.zeros(ol.asarray([2, 1])).shape == ol.zeros([ol.asarray(2), np.int8(1)]).shape == (2, 1)
    )


def test_ops_look_like_functions():
    assert str(inspect.signature(ol.matmul)).startswith("(x: oarlock.Tensor, y: oarlock.Tensor, /")
    assert F.gelu.__name__ == "gelu" and "normal distribution" in F.gelu.__doc__
    assert pickle.loads(pickle.dumps(F.gelu)) is F.gelu
    assert all(hasattr(ol, name) for name in ol.__all__)


def test_places():
    assert ol.set_device("CPU") == ol.CPUPlace() and ol.get_device() == "cpu"
    for choose in (
        lambda: ol.set_device("cuda:99"),
        lambda: ol.GPUPlace(99),
        lambda: ol.ones([1], device="gpu:99"),
    ):
        with pytest.raises(ValueError, match="'gpu:99' is not available"):
            choose()
    with pytest.raises(ValueError, match="did you mean 'cpu'"):
        ol.set_device("cpuu")
    assert ol.get_device() == "cpu"
