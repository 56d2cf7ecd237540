"""An open length equals -1, and means the length in each run. What cannot follow it raises."""

import json
import math
import re

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from oarlock.static.nn import cond, while_loop

TABLE = np.arange(60, dtype=np.float32).reshape(20, 3)
EAGER_TABLE = ol.to_tensor(TABLE)


def filled(x):
    result = ol.zeros([x.shape[0] + 2, x.shape[1]])
    result[1 : x.shape[0] + 1] = x
    result[-1] = x.shape[0]
    result *= x.shape[1]
    return result


def grown(x):
    before = x.shape[0]
    x = x.clone()
    ol.assign(ol.concat([x, x]), x)
    return x * before + x.shape[0]


def looped(x):
    def body(count, rows):
        return count + 1, ol.concat([rows, rows[:1] * rows.shape[0]])

    _, rows = while_loop(lambda count, _: count < 3, body, [ol.zeros((), "int64"), x])
    return rows / rows.shape[0] + rows.shape[1]


# Each takes a matrix whose two lengths are open.
FOLLOWED = {
    "operand": lambda x: x / x.shape[1],
    "reflected": lambda x: x.shape[0] - x + np.float32(2) * x.shape[1],
    "arithmetic": lambda x: x * ((x.shape[0] * 3 - x.shape[1]) // 2 % 5 + abs(-x.shape[0])),
    "floats": lambda x: x * x.shape[1] ** -0.5 + x.shape[0] / 3 + 2 ** x.shape[0],
    "rounding": lambda x: x[: math.ceil(x.shape[0] / 2), round(x.shape[1] / 3) :],
    "comparison": lambda x: x * (x.shape[0] > x.shape[1]) + (x.shape[0] == 2),
    "product": lambda x: x.sum() / math.prod(x.shape) + np.prod(x.shape),
    "shape": lambda x: x.reshape([x.shape[1], x.shape[0]]),
    "inferred": lambda x: ol.ones(ol.concat([x, x]).reshape([2, -1]).shape),
    "creation": lambda x: ol.full([x.shape[0] * 2], x.shape[1]),
    "bounds": lambda x: x[x.shape[0] // 2 :, : x.shape[1] - 1],
    "index": lambda x: x[x.shape[0] - 1, -x.shape[1]],
    "indices": lambda x: x[[x.shape[0] - 1, 0]],
    "table": lambda x: ol.to_tensor(TABLE)[: x.shape[0]],
    "eager table": lambda x: EAGER_TABLE[: x.shape[0]] * x.shape[1],
    "arange": lambda x: ol.arange(x.shape[0]) + ol.arange(2, x.shape[1] * 2, 3).sum(),
    "other ranges": lambda x: ol.arange(x.shape[0], 0, -1, "int32") + ol.arange(0.5, x.shape[0]),
    "eye": lambda x: ol.eye(x.shape[0], x.shape[1]) + ol.linspace(0, x.shape[0], x.shape[1]),
    "to_tensor": lambda x: ol.to_tensor(x.shape) * ol.to_tensor(x.shape[0], "float32"),
    "tile": lambda x: ol.tile(x, [x.shape[1], 1]).repeat(x.shape[0], axis=1),
    "triangles": lambda x: ol.tril(x, x.shape[1] - x.shape[0]) + ol.triu(x),
    "roll": lambda x: ol.roll(x, x.shape[1] - 1, 0),
    "one_hot": lambda x: F.one_hot(x.argmax(1), x.shape[1]),
    "norm": lambda x: F.layer_norm(x, x.shape[1]),
    "attribute": lambda x: x.var(correction=x.shape[0] / 4),
    "data's length": lambda x: x[x > 2] / x[x > 2].shape[0],
    "broadcast": lambda x: ol.ones((x[:1] + x[:, :1]).shape),
    "writes": filled,
    "assign": grown,
    "loop": looped,
    "branch": lambda x: ol.ones(cond(ol.shape(x)[0] > 2, lambda: x[1:], lambda: x).shape),
}


def matrices():
    for shape in [(2, 3), (5, 2), (2, 3), (1, 4), (3, 3)]:
        yield np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def as_program(function, tmp_path):
    with static.program_guard(program := static.Program()):
        result = function(static.data("x", [-1, -1]))
    return lambda x: static.Executor().run(program, {"x": x}, [result])[0]


def as_trace(function, tmp_path):
    calls = []
    traced = ol.jit.to_static(lambda x: calls.append(x) or function(x), [InputSpec([None, None])])

    def run(x):
        result = traced(x).numpy()
        assert len(calls) == 1
        return result

    return run


def as_file(function, tmp_path):
    ol.jit.save(function, tmp_path / "model", [InputSpec([None, None])])
    loaded = ol.jit.load(tmp_path / "model")
    return lambda x: loaded(x).numpy()


@pytest.mark.parametrize("way", [as_program, as_trace, as_file])
@pytest.mark.parametrize("name", FOLLOWED)
def test_a_length_is_that_of_each_run(name, way, tmp_path):
    run = way(FOLLOWED[name], tmp_path)
    for x in matrices():
        np.testing.assert_allclose(
            run(x), FOLLOWED[name](ol.to_tensor(x)).numpy(), rtol=1e-6, strict=True
        )


UNFOLLOWED = {
    "range": lambda x: [x[row] for row in range(x.shape[0])],
    "int": lambda x: x * int(x.shape[0]),
    "math": lambda x: x / math.sqrt(x.shape[1]),
    "branch": lambda x: x if x.shape[0] > 4 else -x,
    "derived branch": lambda x: x if x.shape[0] % 2 == 0 else -x,
    "min": lambda x: x[: min(x.shape[0], 4)],
    "NumPy": lambda x: x + np.ones(x.shape),
    "list": lambda x: ol.concat([x] * x.shape[0]),
    "len": lambda x: x * len(x),
    "iteration": lambda x: list(x),
    "axis": lambda x: x.sum(axis=x.shape[0] % 2),
    "unstack": lambda x: ol.unstack(x),
}


@pytest.mark.parametrize("way", [as_program, as_trace])
@pytest.mark.parametrize("name", UNFOLLOWED)
def test_what_cannot_follow_names_the_line(name, way, tmp_path):
    line = f"{__file__}:{UNFOLLOWED[name].__code__.co_firstlineno}"
    with pytest.raises((TypeError, ValueError), match=re.escape(line)):
        way(UNFOLLOWED[name], tmp_path)(TABLE)


def test_a_program_still_sees_minus_one():
    def look(shape):
        assert shape == [-1, 3] and shape[0] == -1 and shape[0] < 0 and not shape[0] > 0
        assert shape != [2, 3] and -1 in shape and isinstance(shape[0], int)
        assert str(shape) == "(-1, 3)"

    with static.program_guard(program := static.Program()):
        x = static.data("x", [None, 3])
        text = repr(program)
        look(x.shape)
        assert x.shape == static.data("y", x.shape).shape
    look(outside := x.shape)
    assert json.dumps(outside) == "[-1, 3]" and math.prod(outside) == -3
    assert repr(program).count("\n") == text.count("\n") + 1
    with static.program_guard(program):
        result = x.sum() / outside[0] + outside[0] * 2
    assert static.Executor().run(program, {"x": TABLE[:2]}, [result])[0] == 11.5


def test_a_trace_answers_only_what_holds_for_every_length():
    def function(x, y):
        assert x.shape[0] == -1 and x.shape[0] >= 0 and x.shape[0] + 1 > 0
        assert x.shape == y.shape and x.flatten().shape[0] // x.shape[0] == 3
        return cond(x.shape[0] > 2, lambda: x, lambda: y), x.shape[0] * 2

    traced = ol.jit.to_static(function, [InputSpec(["rows", 3])] * 2)
    for rows, wanted in [(2, 0), (3, 1)]:
        result, count = traced(ol.ones([rows, 3]), ol.zeros([rows, 3]))
        assert (result.max().item(), count, type(count)) == (wanted, 2 * rows, int)
    with pytest.raises(ValueError, match="give equal lengths one name"):
        ol.jit.to_static(function, [InputSpec([None, 3])] * 2)(TABLE, TABLE.copy())


def test_feeds_with_one_name_must_agree():
    with static.program_guard(program := static.Program()):
        total = static.data("x", ["rows", 3]) + static.data("y", ["rows", 3])
    assert "x: float32[rows, 3]" in repr(program)
    with pytest.raises(ValueError, match=r"'y' must be .*where rows is 20, got .*\(1, 3\)"):
        static.Executor().run(program, {"x": TABLE, "y": TABLE[:1]}, [total])


def test_a_length_that_was_read_in_a_branch_stays_there():
    def function(x):
        kept = []
        cond(x.sum() > 0, lambda: kept.append(x.shape[0] + 1), lambda: None)
        return x * kept[0]

    with pytest.raises(ValueError, match="inside a branch or loop"):
        as_trace(function, None)(TABLE)
