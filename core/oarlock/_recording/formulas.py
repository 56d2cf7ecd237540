"""Recording a gradient formula that the user gives. A saved model has none."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock._autograd.hooks import with_formula
from oarlock._autograd.tape import carries_gradient
from oarlock._base.nested import leaves, mapped
from oarlock._graph import intrinsics
from oarlock._graph.ir import Node
from oarlock._native import Tensor
from oarlock._recording.builder import Symbolic, current_builder
from oarlock._recording.variable import captured, new_variable


def _run_formula(
    name: str, inputs: list[Tensor], outputs: list[Tensor], kept: Any, bind: Callable[..., Any]
) -> Any:
    results = with_formula(name, inputs, outputs, bind(kept, inputs, outputs))
    return results if len(results) > 1 else results[0]


_FORMULA = intrinsics.declare("formula", "name inputs outputs kept bind", _run_formula)


class _Gap:
    """Stands for something that only a run has."""

    def __init__(self, item: object) -> None:
        pass


def _filled_in(bind: Callable[..., Any], form: Any, values: list[Any], *others: Any) -> Any:
    remaining = iter(values)
    return bind(mapped(form, _Gap, lambda _: next(remaining)), *others)


def record_formula(
    name: str, inputs: Sequence[Any], outputs: Sequence[Any], kept: Any, bind: Callable[..., Any]
) -> list[Any]:
    """As `with_formula`, whose formula `bind(kept, inputs, outputs)` gives in each run."""
    kinds = (Symbolic, Tensor)
    given = {"name": name, "inputs": inputs, "outputs": outputs, "kept": leaves(kept, kinds)}
    arguments = captured(given) | {"bind": partial(_filled_in, bind, mapped(kept, kinds, _Gap))}
    is_tracked = not all(x.stop_gradient for x in arguments["inputs"])
    results = [
        new_variable(x._dims, x.dtype, is_tracked and carries_gradient(x.dtype))
        for x in arguments["outputs"]
    ]
    pairs = [
        (new._value, old._value) for new, old in zip(results, arguments["outputs"], strict=True)
    ]
    for new, old in pairs:
        new.place = old.place
    node = current_builder().append(_FORMULA, arguments, [new for new, _ in pairs])
    node.in_inference = [
        Node(intrinsics.COPY, {"x": old}, [new], node.location) for new, old in pairs
    ]
    for new, _ in pairs:
        new.producer = node
    return results
