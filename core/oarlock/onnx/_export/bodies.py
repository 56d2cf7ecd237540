"""Writing branches and loops."""

from collections.abc import Callable, Sequence

from oarlock._base.dtypes import bool_, int64
from oarlock._graph import lengths
from oarlock._graph.lengths import Dims
from oarlock.onnx._export.kernels import ON_COMPLEX, Unsupported
from oarlock.onnx._export.steps import Body, Port
from oarlock.onnx._export.wires import Number, Wire, node, reshaped, scalar, writer


def finish(results: Sequence[Wire]) -> None:
    """Give the current body its outputs. Each must come from a node of its own, within the body."""
    body = writer().body
    free = {name for step in body.steps if step.operator != "Constant" for name in step.outputs}
    for wire in results:
        if wire.dtype.kind == "complex":
            raise Unsupported(ON_COMPLEX)
        name = wire.name
        if name not in free:
            (name,) = node("Identity", [wire], key=object())
        free.discard(name)
        body.outputs.append(Port(name, wire.dtype, wire.shape, wire.is_sequence))


def _like(wire: Wire, name: str, shape: Dims | None) -> Wire:
    return Wire(name, wire.dtype, shape, wire.is_sequence)


def either_shape(first: Dims | None, second: Dims | None) -> Dims | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else lengths.symbol() for a, b in zip(first, second, strict=True))


def as_flag(predicate: Wire) -> Wire:
    return predicate if predicate.shape == () else reshaped(predicate, [])


def branch(
    predicate: Wire, if_true: Callable[[], list[Wire]], if_false: Callable[[], list[Wire]]
) -> list[Wire]:
    bodies, results = {}, []
    for name, function in ("then_branch", if_true), ("else_branch", if_false):
        bodies[name] = Body()
        with writer().within(bodies[name]):
            results.append(function())
            finish(results[-1])
    names = node("If", [as_flag(predicate)], len(results[0]), **bodies) if results[0] else []
    return [
        _like(first, name, either_shape(first.shape, second.shape))
        for name, first, second in zip(names, *results, strict=True)
    ]


def loop(
    advance: Callable[[Wire, list[Wire]], tuple[Wire | None, list[Wire]]],
    start: Sequence[Wire],
    count: Number | None = None,
    condition: Wire | None = None,
) -> list[Wire]:
    """Return the last state, and then the stack of each further result of `advance`.

    That takes the number of the pass and the state, and gives whether to go on, or None, and the
    next state. The state keeps the shapes of `start` throughout.
    """
    body, fresh = Body(), writer().fresh_name
    with writer().within(body):
        number, goes_on = Wire(fresh("pass"), int64, ()), Wire(fresh("goes_on"), bool_, ())
        state = [_like(wire, fresh("state"), wire.shape) for wire in start]
        body.inputs = [wire.port for wire in (number, goes_on, *state)]
        flag, results = advance(number, state)
        kept = [_like(old, new.name, old.shape) for old, new in zip(state, results, strict=False)]
        finish([goes_on if flag is None else as_flag(flag), *kept, *results[len(state) :]])
    limit = None if count is None else scalar(count)
    first = scalar(True) if condition is None else as_flag(condition)
    names = node("Loop", [limit, first, *start], len(results), body=body)
    shapes = [wire.shape for wire in start] + [None] * (len(results) - len(start))
    return list(map(_like, results, names, shapes))
