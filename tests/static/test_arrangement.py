"""The composed functions that rearrange elements, against NumPy, in both modes."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from tests.support import leaf, run, slopes

CALLS = [
    *("xp.roll(x, 4)", "xp.roll(x, -1, 0)", "xp.roll(x, (1, 5), (0, -1))", "xp.roll(x, 1, (0, 1))"),
    *("xp.tile(x, 2)", "xp.tile(x, (2, 1, 3, 1))", "xp.tril(x)", "xp.triu(x, -1)"),
    *("xp.stack(xp.unstack(x, axis=1), 2)", "xp.stack(xp.nonzero(x), 1)"),
    "xp.stack(xp.meshgrid(x.flatten(), xp.ones(2, x.dtype), xp.zeros(3, x.dtype)))",
    "xp.stack(xp.meshgrid(x.flatten(), xp.ones(2, x.dtype), indexing='ij'))",
]


@pytest.mark.parametrize("rows", [2, 0])
@pytest.mark.parametrize("call", CALLS)
def test_against_numpy(call, rows, backend):
    array = (np.arange(rows * 12) % 5).reshape(rows, 3, 4)
    expected = eval(call, {"xp": np, "x": array})
    np.testing.assert_array_equal(
        eval(call, {"xp": ol, "x": ol.asarray(array)}), expected, strict=True
    )
    with static.program_guard(static.Program()):
        result = eval(call, {"xp": ol, "x": static.data("x", [-1, 3, 4], "int64")})
        assert run(result, ol.shape(result), x=array) == [expected.tolist(), list(expected.shape)]


def test_paddle_spellings_and_gradients(values):
    x = leaf([[1.0, 0], [3, 4]])
    result = ol.tile(ol.roll(ol.tril(x, diagonal=0), shifts=1, axis=1), repeat_times=[2])
    assert values(result, *slopes(result, x), x.nonzero(as_tuple=False)) == [
        [[0, 1, 0, 1], [4, 3, 4, 3]],
        [[2, 0], [2, 2]],
        [[0, 0], [1, 0], [1, 1]],
    ]
