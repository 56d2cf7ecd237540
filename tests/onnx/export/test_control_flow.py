import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock._recording.intrinsics import array_stack, item
from oarlock.static import InputSpec
from oarlock.static.nn import cond, while_loop
from tests.support.exported import noise, outputs_of, require_exported, require_same, session_of

CALLS = [(noise(3, 2),), (-noise(3, 2),), (noise(1, 2),), (noise(6, 2).abs(),)]


def check(path, function):
    return require_exported(path, function, [InputSpec(["n", 2])], *CALLS)


def branches(x):
    return cond(x.sum() > 0, lambda: (x, x[1:], ol.ones([2])), lambda: (-x, x, x[0]))


def a_branch_on_lengths(x):
    is_long = ol.shape(x)[0] > 2
    return cond(is_long, lambda: cond(x[0, :1] > 0, lambda: x[:2], lambda: x * 2), lambda: x)


def branches_that_write(x):
    y, z = x.clone(), x.clone()
    column = y[:, 0]

    def raise_y():
        y[0] += 10

    def lower_both():
        column[...] = -1
        z[...] = y * 2

    cond(x.sum() > 0, raise_y, lower_both)
    return y, z, column


def a_growing_loop(x):
    def body(i, rows):
        return i + 1, ol.concat([rows, rows[-1:] * x[i] + rows.shape[0]])

    return while_loop(lambda i, _: i < x.shape[0] - 1, body, [ol.asarray(0), ol.ones([1, 2])])


def loop_variables_that_swap(x):
    start = [ol.zeros([1], "int32"), x, x * 2, x[0]]
    return while_loop(lambda i, *_: i < 3, lambda i, a, b, c: (i + 1, b, a, c), start)


def nested_loops_that_write(x):
    total = ol.zeros_like(x)
    first = total[0]

    def outer(i):
        def inner(j):
            total[i] += cond(x[j, 0] > 0, lambda: x[j] + first, lambda: -x[j])
            return j + 1

        while_loop(lambda j: j <= i, inner, [ol.asarray(0)])
        return i + 1

    while_loop(lambda i: i < x.shape[0], outer, [ol.asarray(0)])
    return total, first


def a_loop_variable_that_is_written(x):
    def body(i, rows):
        rows[i] = rows[i - 1] + 1
        i += 1
        return i, rows

    rows = x.clone()
    return *while_loop(lambda i, _: i < x.shape[0], body, [ol.asarray(1), rows]), rows


def a_condition_that_writes(x):
    tests = ol.zeros([])

    def goes_on(y):
        tests[...] += 1
        return y.abs().sum() < 50

    return while_loop(goes_on, lambda y: y * 2, [x]), tests


def tensor_arrays(x):
    def body(i, array):
        return i + 1, ol.tensor.array_write(x[i:] * i, i, array)

    zero = ol.zeros([1], "int64")
    array = ol.tensor.array_write(x, zero)
    count, _ = while_loop(lambda i, _: i < x.shape[0], body, [ol.asarray(1), array])
    ol.tensor.array_write(-x, zero, array)
    return [ol.tensor.array_read(array, i) for i in (zero, count - 1)]


def stacked_arrays_and_items(x):
    def body(i, array):
        return i + 1, ol.tensor.array_write(x[i] * item(i), i, array)

    start = [ol.asarray(0), ol.tensor.create_array("float32")]
    _, array = while_loop(lambda i, _: i < x.shape[0] - 1, body, start)
    return array_stack(array, [2], "float32") + item(x[0, 0])


FUNCTIONS = [
    branches,
    a_branch_on_lengths,
    branches_that_write,
    a_growing_loop,
    loop_variables_that_swap,
    nested_loops_that_write,
    a_loop_variable_that_is_written,
    a_condition_that_writes,
    tensor_arrays,
    stacked_arrays_and_items,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_gives_the_eager_results(path, function):
    check(path, function)


def test_a_loop_may_not_read_what_an_earlier_pass_may_have_written(path):
    def function(x):
        y = x.clone()

        def body(i, z):
            result = z + y
            z *= 2  # In the first pass, this is y.
            return i + 1, result

        return while_loop(lambda i, _: i < 3, body, [ol.asarray(0), y])

    with pytest.raises(NotImplementedError, match="may have changed"):
        check(path, function)


def test_a_program_that_assigns_in_a_loop_and_fetches_an_array(path):
    program = static.Program()
    with static.program_guard(program, static.Program()):
        x = static.data("x", [-1, 2], "float32")
        grown, array = ol.ones([1, 2]), ol.tensor.create_array("float32")

        def body(i):
            ol.tensor.array_write(grown.reshape([-1]) * grown.shape[0], i, array)
            ol.assign(ol.concat([grown, x]), grown)
            return i + 1

        while_loop(lambda i: i < 3, body, [ol.zeros([1], "int64")])
        fetches = [grown * 2, ol.tensor.array_length(array), array]
        ol.onnx.export(program, path, feed_vars=x, fetch_vars=fetches)
    for (given,) in CALLS:
        *wanted, items = static.Executor().run(program, {"x": given}, fetches)
        *found, sequence = outputs_of(session_of(path), given)
        require_same([*found, *sequence], [*wanted, *map(np.asarray, items)])
