"""An op with a decomposition and no formula gets its gradient through the decomposition."""

from collections.abc import Sequence

import pytest

import oarlock as ol
from oarlock import Tensor
from tests.support import assert_values, leaf, new_backend, run_python


def declare(function, decomposition, shape="elementwise"):
    return new_backend().op(
        dtypes=["float32", "float64"],
        shape=shape,
        decomposition=decomposition,
        reference=decomposition,
        samples=lambda *_: [],
    )(function)


def binary(x: Tensor, y: Tensor | complex) -> Tensor: ...


def test_any_order():
    op, x = declare(binary, lambda x, y: x**3 * y), leaf(2.0)
    value, found = op(x * 1, x), []
    for _ in range(4):
        (value,) = ol.grad(value, x, create_graph=True)
        found.append(value.item())
    assert found == [32, 48, 48, 24]


def test_the_decomposition_gets_what_a_kernel_would():
    def product(x, y):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        return x * y

    op, x, y = declare(binary, product), leaf([[1.0], [2]]), leaf([3.0, 4], "float64")
    op(x, y).backward()
    assert_values(x.grad, [[7], [7]], "float32")
    assert_values(y.grad, [3, 3], "float64")
    assert_values(ol.grad(op(x, 5), x)[0], [[5], [5]])


def test_operands_that_are_returned_or_ignored():
    op, x, y = declare(binary, lambda x, y: x), leaf([1.0, 2]), leaf([3.0, 4])
    result = op(x, y)
    result += 1  # A leaf would refuse this.
    result.backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([1, 1], [0, 0])
    assert_values(ol.grad(op(x.detach(), y), y)[0], [0, 0])


def test_a_list_and_an_operand_that_is_left_out():
    def product(items: Sequence[Tensor], extra: Tensor | None = None) -> Tensor: ...

    op = declare(product, lambda items, extra: items[0] * items[2], lambda items, extra: items[0])
    x, y = leaf([2.0]), leaf([3.0])
    assert [item.item() for item in ol.grad(op([x, ol.ones([1]), y]), [x, y])] == [3, 2]


def test_an_operand_that_was_overwritten():
    x, y = leaf([1.0]), ol.ones([1])
    result = declare(binary, lambda x, y: x * y)(x, y)
    y += 1
    with pytest.raises(RuntimeError, match="binary needs y, which was overwritten"):
        result.backward()


def test_several_results():
    script = """
        from typing import NamedTuple
        from oarlock._declare import catalog, dtype_rules, samples

        Powers = NamedTuple("Powers", [("square", ol.Tensor), ("cube", ol.Tensor)])

        @catalog.op(
            dtype_rules.FLOAT.giving(*[dtype_rules.Result.SAME] * 2),
            lambda x: (x, x),
            samples.unary(),
            decomposition=lambda x: (x * x, x * x * x),
        )
        def powers(x: ol.Tensor) -> Powers: ...

        x = ol.to_tensor(2.0, stop_gradient=False)
        (slope,) = ol.grad(list(powers(x)), x, create_graph=True)
        print(slope.item(), ol.grad(slope, x)[0].item())
    """
    assert run_python(script) == "16.0 14.0"
