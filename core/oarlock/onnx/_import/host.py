"""Computing shapes while a graph is recorded, so that they are lengths to it and never tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock._base import dtypes
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, placed_on
from oarlock._dispatch.choice import changed_dispatch_state, make_choice
from oarlock._native import Tensor
from oarlock.onnx import _lengths as lengths
from oarlock.onnx._dtypes import DTYPES, NARROW
from oarlock.onnx._import.structure import Node
from oarlock.onnx._values import MOST_HOST_ELEMENTS, HostValue, numbers

_Run = Callable[[list[Any]], list[Any]]  # Runs a node on these inputs.

_RANDOM = {"Bernoulli", "Dropout", "Multinomial"}
# The operators that only move elements, and which of their inputs hold those.
_MOVING = {
    **dict.fromkeys("Expand Flatten Gather GatherElements GatherND Reshape".split(), slice(1)),
    **dict.fromkeys("Slice Split Squeeze Tile Transpose Unsqueeze".split(), slice(1)),
    **dict.fromkeys("Scatter ScatterElements ScatterND".split(), slice(0, 3, 2)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": lambda a, b: a + b,
    "Div": lengths.truncated_quotient,
    "Max": lambda *items: functools.reduce(lengths.larger, items),
    "Min": lambda *items: functools.reduce(lengths.smaller, items),
    "Mod": lambda a, b: a % b,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Sub": lambda a, b: a - b,
    "Where": lengths.chosen,
}
# A length equals -1 to Python, and a difference does not.
_PREDICATES: dict[str, Callable[..., Any]] = {
    "And": lambda a, b: a & b,
    "Equal": lambda a, b: a - b == 0,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Not": lambda a: a == 0,
    "Or": lambda a, b: a | b,
}


def computed_on_host(node: Node, inputs: list[Any], run: _Run) -> list[Any] | None:
    """Return the outputs of a node of the default domain, or None if it must be run as ops."""
    given = [value for value in inputs if value is not None]
    if not given or any(type(value) is not HostValue for value in given) or node.subgraphs():
        return None
    if node.op_type in _RANDOM or node.op_type.startswith("Random"):
        return None
    if all(value.is_constant for value in given):
        return _evaluated(inputs, run)
    return _moved(node, inputs, run) or _by_rule(node, given)


def _evaluated(inputs: list[Any], run: _Run) -> list[Any] | None:
    """No plan will hold these calls, so the chosen backend need not have their kernels."""
    unobserved = changed_dispatch_state(choice=make_choice(None, "allow"), profiles=(), probe=None)
    with eagerly(), placed_on(HOST), unobserved:
        results = run(inputs)
        if not all(type(x) in (Tensor, HostValue) for x in results):
            return None
        if any(math.prod(x.shape) > MOST_HOST_ELEMENTS for x in results):
            return None
        return [HostValue.of(x.numpy()) if type(x) is Tensor else x for x in results]


def _moved(node: Node, inputs: list[Any], run: _Run) -> list[Any] | None:
    """Run the operator on the positions of the elements, to see where each goes."""
    if node.op_type not in _MOVING or node.attributes.get("reduction", "none") != "none":
        return None
    pool: list[Any] = []
    stand_ins = list(inputs)
    for position in range(len(inputs))[_MOVING[node.op_type]]:
        value = inputs[position]
        if value is None or value.dtype.kind in ("float", "complex"):
            return None
        numbering = np.arange(value.array.size).reshape(value.shape) + len(pool)
        stand_ins[position] = HostValue.of(np.asarray(numbering))
        pool += numbers(value)
    if not all(value is None or value.is_constant for value in stand_ins):
        return None
    results = _evaluated(stand_ins, run) or []
    return [HostValue.holding([pool[i] for i in numbers(x)], x.shape, value.dtype) for x in results]


def _by_rule(node: Node, inputs: list[HostValue]) -> list[Any] | None:
    """Floats are left to ops, since Python's would round differently."""
    name, first, dtype = node.op_type, inputs[0], inputs[-1].dtype
    if name == "ReduceProd" and len(inputs) == first.ndim == 1:
        shape = [1] * node.attributes.get("keepdims", 1)
        is_reduced = not node.attributes.get("noop_with_empty_axes")
        return [
            HostValue.holding([math.prod(numbers(first))], shape, dtype) if is_reduced else first
        ]
    if name == "Cast":
        dtype = DTYPES[to := node.attributes["to"]]
        if to in NARROW or dtype not in (dtypes.bool_, dtypes.int32, dtypes.int64):
            return None
        rule = (lambda a: lengths.decided(a != 0)) if dtype.kind == "bool" else (lambda a: a + 0)
    elif name in _PREDICATES:
        rule, dtype = lambda *items: lengths.decided(_PREDICATES[name](*items)), dtypes.bool_
    elif name in _ELEMENTWISE and dtype.kind == "int" and not node.attributes.get("fmod"):
        rule = _ELEMENTWISE[name]
    else:
        return None
    shape = list(np.broadcast_shapes(*(value.shape for value in inputs)))
    if math.prod(shape) > MOST_HOST_ELEMENTS:
        return None
    columns = [np.broadcast_to(value.array, shape).ravel().tolist() for value in inputs]
    return [HostValue.holding(list(map(rule, *columns)), shape, dtype)]
