"""Branches and loops. Eagerly they are Python's own; a program records their bodies as blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._native import Tensor
from oarlock._static.intrinsics import constant
from oarlock._static.program import (
    Block,
    Node,
    Value,
    append,
    building,
    captured,
    default_main_program,
    in_dynamic_mode,
)
from oarlock._static.variable import ArrayVariable, Variable, merged_shape


def _checked_predicate(caller: str, pred: Any) -> Any:
    is_tensor = isinstance(pred, Tensor | Variable)
    if not is_tensor or pred.dtype.kind != "bool" or any(abs(size) != 1 for size in pred.shape):
        got = f"{pred.dtype.name} of shape {pred.shape}" if is_tensor else repr(pred)
        raise ValueError(f"{caller}: the condition must be a tensor of one bool, got {got}")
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
    values = [
        item if isinstance(item, Value) else constant(caller, item) for item in captured(items)
    ]
    for value in values:
        default_main_program()._check_usable(value, caller)
    return values


def _trace(caller: str, function: Callable[..., Any], *inputs: Any) -> tuple[Block, Any]:
    block = Block()
    with building([*default_main_program()._open_blocks, block]):
        returned = function(*inputs)
        block.results = _as_values(caller, returned)
    return block, returned


def _either(caller: str, first: Any, second: Any) -> Any:
    """Return a new value that may turn out to be either of two."""
    if (
        isinstance(first, Variable) != isinstance(second, Variable)
        or first.dtype is not second.dtype
    ):
        raise TypeError(f"{caller}: results must agree in kind and dtype, got {first} and {second}")
    result: Variable | ArrayVariable
    if isinstance(first, Variable):
        result = Variable(merged_shape(caller, first.shape, second.shape), first.dtype)
    else:
        shapes = [item._element for item in (first, second) if item._element is not None]
        result = ArrayVariable(
            first.dtype, merged_shape(caller, shapes[0], shapes[-1]) if shapes else None
        )
    result._needs_gradient = first._needs_gradient or second._needs_gradient
    result._place = first._place
    result._may_share_with(first)
    result._may_share_with(second)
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
    pred = _checked_predicate("cond", captured(pred))
    true_fn, false_fn = (function or (lambda: None) for function in (true_fn, false_fn))
    if isinstance(pred, Tensor):
        return true_fn() if pred else false_fn()
    (if_true, returned), (if_false, other) = _trace("cond", true_fn), _trace("cond", false_fn)
    if len(if_true.results) != len(if_false.results):
        raise ValueError(
            "cond: the branches must return as many values as each other, "
            f"got {len(if_true.results)} and {len(if_false.results)}"
        )
    _require_same_nesting("cond", "the results of the branches", returned, other)
    outputs = [
        _either("cond", *pair) for pair in zip(if_true.results, if_false.results, strict=True)
    ]
    blocks = {"true_fn": if_true, "false_fn": if_false}
    append(Node("cond", cond, {"pred": pred}, outputs, blocks=blocks))
    return _filled(returned, outputs)


def _next_values(returned: Any, count: int) -> list[Any]:
    values = (
        [returned] if count == 1 and type(returned) not in (list, tuple) else _as_list(returned)
    )
    if len(values) != count:
        raise ValueError(f"while_loop: body must return {count} values, got {len(values)}")
    return values


def _form(value: Any) -> tuple[Any, ...]:
    return value.shape if isinstance(value, Variable) else value._element, value._needs_gradient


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
        inputs = [_either("while_loop", item, item) for item in outputs]
        test, _ = _trace(
            "while_loop",
            lambda *items: _checked_predicate("while_loop", cond(*items)),
            *_filled(loop_vars, inputs),
        )
        step, returned = _trace(
            "while_loop",
            lambda *items: _next_values(body(*items), len(items)),
            *_filled(loop_vars, inputs),
        )
        _require_same_nesting(
            "while_loop", "loop_vars and the results of body", loop_vars, returned
        )
        outputs = [_either("while_loop", *pair) for pair in zip(outputs, step.results, strict=True)]
        if list(map(_form, outputs)) == forms:
            break
    blocks = {"cond": test, "body": step}
    append(Node("while_loop", _run_loop, {"loop_vars": initial}, outputs, [], blocks, inputs))
    return list(_filled(loop_vars, outputs))


def _run_loop(
    loop_vars: list[Any], cond: Callable[..., Any], body: Callable[..., Any]
) -> list[Any]:
    return while_loop(lambda *values: cond(*values)[0], body, loop_vars)
