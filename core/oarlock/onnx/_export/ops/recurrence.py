"""The sequential part of a recurrent layer.

It gives every state, which takes a Loop. But a layer mostly reads only the hidden states and the
last state, and those come from ONNX's recurrent operators.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from oarlock._base.dtypes import float32
from oarlock._ops.nn.recurrence import GATES, Cell
from oarlock.onnx._export.ops.creation import zeros
from oarlock.onnx._export.ops.maths import sigmoid
from oarlock.onnx._export.ops.reductions import scanned
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Wire,
    constant,
    node,
    op,
    permuted,
    swapped,
    unsqueezed,
)

_OPERATORS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    # ONNX's name, and which of our gates it has in each place.
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
}


def _split(x: Wire, count: int, axis: int) -> list[Wire]:
    return [Wire(name, x.dtype) for name in node("Split", [x], count, axis=axis, num_outputs=count)]


def _next_state(cell: Cell, of_input: Wire, of_state: Wire, last: Wire) -> list[Wire]:
    if cell == "lstm":
        admitted, kept, new, shown = _split(of_input + of_state, 4, -1)
        memory = sigmoid(kept) * last + sigmoid(admitted) * op("Tanh", new)
        return [sigmoid(shown) * op("Tanh", memory), memory]
    if cell == "gru":
        given, held = _split(of_input, 3, -1), _split(of_state, 3, -1)
        reset, kept = (sigmoid(given[i] + held[i]) for i in (0, 1))
        new = op("Tanh", given[2] + reset * held[2])
        return [(last - new) * kept + new]
    return [op(cell.title(), of_input + of_state)]


def _every_state(x: Wire, start: Wire, weight: Wire, bias: Wire | None, cell: Cell) -> Wire:
    columns = swapped(weight)

    def advance(state: Wire, of_input: Wire) -> Wire:
        hidden, last = (op("Gather", state, constant(i)) for i in (0, -1))
        of_state = op("MatMul", hidden, columns)
        parts = _next_state(cell, of_input, of_state if bias is None else of_state + bias, last)
        return op("Concat", *(unsqueezed(part, [0]) for part in parts), axis=0)

    later = permuted(scanned(advance, start, x), [1, 0, 2, 3])
    return op("Concat", unsqueezed(start, [1]), later, axis=1)


def _in_one_operator(
    x: Wire, start: Wire, weight: Wire, bias: Wire | None, cell: Cell, width: int
) -> list[tuple[Any, Wire]]:
    assert x.projection is not None
    (inputs, input_weight, input_bias), (operator, order, options) = x.projection, _OPERATORS[cell]
    rows = constant(np.arange(GATES[cell] * width).reshape(-1, width)[order].ravel())

    def arranged(given: Wire | None) -> Wire:
        given = zeros(shape=rows.dims, dtype=x.dtype) if given is None else given.to(x.dtype)  # type: ignore[arg-type]
        return unsqueezed(op("Gather", given, rows), [0])

    biases = op("Concat", arranged(input_bias), arranged(bias), axis=1)
    first = _split(start, 2, 0) if cell == "lstm" else [start]
    weights = arranged(swapped(input_weight)), arranged(weight), biases
    given = [inputs.to(x.dtype), *weights, None, *first]
    names = node(operator, given, 1 + len(first), hidden_size=width, **options)
    hidden, *last = (Wire(name, x.dtype) for name in names)
    return [
        ((0, slice(1, None)), op("Squeeze", hidden, [1])),
        ((slice(None), -1), op("Concat", *last, axis=0)),
    ]


@rule("recurrence")
def _recurrence(x: Wire, start: Wire, weight: Wire, bias: Wire | None, *, cell: Cell) -> Wire:
    every, width = _every_state(x, start, weight, bias, cell), weight.dims[1]
    if x.projection is None or x.dtype is not float32 or not isinstance(width, int):
        return every
    _, input_weight, input_bias = x.projection
    if input_weight.ndim != 2 or (input_bias is not None and input_bias.dims != x.dims[2:]):
        return every
    return replace(every, parts=_in_one_operator(x, start, weight, bias, cell, width))
