"""Branches and loops. Eagerly they are Python's own; a program records their bodies as blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._base.modes import in_dynamic_mode
from oarlock._base.places import HOST, held_as
from oarlock._graph import lengths
from oarlock._graph.intrinsics import COND, WHILE_LOOP, require_predicate
from oarlock._graph.ir import Block
from oarlock._native import Tensor
from oarlock._recording.builder import current_builder
from oarlock._recording.intrinsics import as_recorded, merged_shape, opened
from oarlock._recording.lengths import Length
from oarlock._recording.variable import ArrayVariable, Variable, captured, new_variable


def _checked_predicate(caller: str, pred: Any) -> Any:
    """A comparison of open lengths will do too."""
    if type(pred) is not Length or pred.dtype.kind != "bool":
        require_predicate(caller, pred)
    return pred


def _as_list(returned: Any) -> list[Any]:
    if returned is None:
        return []
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def _mapped(nest: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy of nested lists, tuples and dicts, with `function` of each item but None.

    The order of the calls does not depend on that of a dict's keys.
    """
    if isinstance(nest, dict):
        items = {key: _mapped(nest[key], function) for key in sorted(nest, key=repr)}
        return {key: items[key] for key in nest}
    if isinstance(nest, list | tuple):
        return getattr(nest, "_make", type(nest))([_mapped(item, function) for item in nest])
    return None if nest is None else function(nest)


def _filled(nest: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    return _mapped(nest, lambda _: next(remaining))


def _outline(nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: _outline(item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return list(map(_outline, nest))
    return None if nest is None else "tensor"


def _require_same_nesting(caller: str, what: str, first: Any, second: Any) -> None:
    first, second = _outline(_as_list(first)), _outline(_as_list(second))
    if first != second:
        raise ValueError(f"{caller}: {what} must be nested alike, got {first} and {second}")


def _as_values(caller: str, returned: Any) -> list[Any]:
    items: list[Any] = []
    _mapped(returned, items.append)
    values = [as_recorded(caller, item) for item in captured(items)]
    for value in values:
        current_builder().require_in_scope(caller, value)
    return values


def _trace(caller: str, function: Callable[..., Any], *inputs: Any) -> tuple[Block, list[Any], Any]:
    """Return a block, the Variables for its results, and what the function returned."""
    builder, block = current_builder(), Block()
    with builder.building([*builder.open_blocks, block]):
        returned = function(*inputs)
        results = _as_values(caller, returned)
        block.results = builder.values_for(caller, results)
    return block, results, returned


def _either(caller: str, first: Any, second: Any) -> Any:
    """Return a new value that may turn out to be either of two."""
    place = first._value.place or HOST
    if isinstance(first, Variable) != isinstance(second, Variable) or held_as(
        first.dtype, place
    ) is not held_as(second.dtype, place):
        raise TypeError(f"{caller}: results must agree in kind and dtype, got {first} and {second}")
    result: Variable | ArrayVariable
    if isinstance(first, Variable):
        result = new_variable(merged_shape(caller, first._dims, second._dims), first.dtype)
    else:
        shapes = [item._element for item in (first, second) if item._element is not None]
        element = lengths.as_ints(merged_shape(caller, shapes[0], shapes[-1])) if shapes else None
        result = ArrayVariable(first.dtype, element)
    value = result._value
    value.needs_gradient = first._value.needs_gradient or second._value.needs_gradient
    value.place = first._value.place
    value.may_alias(first._value)
    value.may_alias(second._value)
    return result


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Return what `true_fn` gives if `pred` is true, and otherwise what `false_fn` gives.

    A program records both and runs one. They return None, a tensor, or tuples, lists and dicts of
    those, of equal nesting, dtypes and ranks; lengths that differ become unknown.
    """
    pred = _checked_predicate("cond", pred if in_dynamic_mode() else captured(pred))
    true_fn, false_fn = (function or (lambda: None) for function in (true_fn, false_fn))
    if type(pred) is Tensor:
        return true_fn() if pred else false_fn()
    if_true, firsts, returned = _trace("cond", true_fn)
    if_false, seconds, other = _trace("cond", false_fn)
    if len(if_true.results) != len(if_false.results):
        raise ValueError(
            "cond: the branches must return as many values as each other, "
            f"got {len(if_true.results)} and {len(if_false.results)}"
        )
    _require_same_nesting("cond", "the results of the branches", returned, other)
    outputs = [_either("cond", *pair) for pair in zip(firsts, seconds, strict=True)]
    blocks = {"true_fn": if_true, "false_fn": if_false}
    current_builder().append(COND, {"pred": pred}, [item._value for item in outputs], blocks)
    return _filled(returned, outputs)


def _next_values(returned: Any, count: int) -> list[Any]:
    values = (
        [returned] if count == 1 and type(returned) not in (list, tuple) else _as_list(returned)
    )
    if len(values) != count:
        raise ValueError(f"while_loop: body must return {count} values, got {len(values)}")
    return values


def _form(item: Any) -> tuple[Any, ...]:
    shape = lengths.as_ints(item._dims) if isinstance(item, Variable) else item._element
    return shape, item._value.needs_gradient


def _loop_input(item: Any) -> Any:
    """Its open lengths are its own, since each pass may bring others."""
    result = _either("while_loop", item, item)
    if isinstance(item, Variable):
        result._value.shape = opened(lengths.as_ints(item._dims))
    return result


def _keep_steady_lengths(output: Any, first: Any, given: Any, result: Any) -> None:
    """An open length that the body leaves as it is, is the one that the loop began with."""
    if isinstance(output, Variable):
        axes = zip(output._dims, first._dims, given._dims, result._dims, strict=True)
        output._value.shape = tuple(start if new == old else n for n, start, old, new in axes)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    *,
    name: str | None = None,
) -> list[Any]:
    """Replace `loop_vars` with `body(*loop_vars)` while `cond(*loop_vars)`, and return them.

    A program may trace the two functions more than once: a length that the body changes becomes
    unknown, and what depends on it is inferred again.
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise ValueError(
            f"while_loop: loop_vars must be a list that is not empty, got {loop_vars!r}"
        )
    if in_dynamic_mode():
        values = list(loop_vars)
        while _checked_predicate("while_loop", cond(*values)):
            values = _next_values(body(*values), len(values))
        return values

    initial = outputs = _as_values("while_loop", loop_vars)
    while True:
        forms = list(map(_form, outputs))
        inputs = list(map(_loop_input, outputs))
        test, _, _ = _trace(
            "while_loop",
            lambda *items: _checked_predicate("while_loop", cond(*items)),
            *_filled(loop_vars, inputs),
        )
        step, results, returned = _trace(
            "while_loop",
            lambda *items: _next_values(body(*items), len(items)),
            *_filled(loop_vars, inputs),
        )
        _require_same_nesting(
            "while_loop", "loop_vars and the results of body", loop_vars, returned
        )
        outputs = [_either("while_loop", *pair) for pair in zip(outputs, results, strict=True)]
        if list(map(_form, outputs)) == forms:
            break
    for items in zip(outputs, initial, inputs, results, strict=True):
        _keep_steady_lengths(*items)
    test.inputs = step.inputs = [item._value for item in inputs]
    blocks = {"cond": test, "body": step}
    current_builder().append(
        WHILE_LOOP, {"loop_vars": initial}, [x._value for x in outputs], blocks
    )
    return list(_filled(loop_vars, outputs))
