"""Running a program."""

from collections.abc import Mapping, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.dtypes import DType
from oarlock._base.modes import precision, runs_eagerly
from oarlock._base.places import Place, PlaceLike, held_as, place_or_current, scoped_place
from oarlock._dispatch.choice import choices_in_force
from oarlock._graph.intrinsics import DATA, PARAMETER
from oarlock._graph.ir import Value
from oarlock._graph.pruning import needed_nodes
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import assign, moved
from oarlock._ops.creation.containers import DenseTensor
from oarlock._passes.extraction import extract
from oarlock._passes.pipeline import optimize
from oarlock._plans.compiling import Plan
from oarlock._recording.variable import Recorded, Variable
from oarlock._static.input_spec import fits, misfit
from oarlock._static.inputs import Parameter
from oarlock._static.program import Program, ProgramBuilder, default_main_program
from oarlock._static.scope import global_scope

_MOST_PLANS = 32  # For each program.


class Executor:
    """Runs programs on a place, with the backend and the Scope that are in force at the time.

    Feeds are copied to the place, and the parameters that a run needs move there.

    >>> with ol.static.program_guard(program := ol.static.Program()):
    ...     total = ol.static.data("x", [-1], "float32").sum()
    >>> ol.static.Executor().run(program, {"x": np.float32([1, 2])}, [total])[0].item()
    3.0
    """

    def __init__(self, place: PlaceLike | None = None) -> None:
        self.place = place_or_current(place)

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Any] | None = None,
        *,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Return a NumPy array for each fetch, as it is when the run ends.

        It does only what the fetches and the writes to parameters need, so other feeds may be left
        out. A tensor array is fetched as a list. Fed arrays are never modified. With
        `return_numpy=False`, the results are tensors with their offsets, or SelectedRows.
        """
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError(f"run: program must be a Program, got {type(program).__name__}")
        if not isinstance(fetch_list, list | tuple):
            fetch_list = [] if fetch_list is None else [fetch_list]
        return copy_context().run(
            _run, program._builder, self.place, feed or {}, fetch_list, return_numpy
        )


def _run(
    builder: ProgramBuilder,
    place: Place,
    feed: Mapping[str, Any],
    fetch_list: Sequence[Any],
    return_numpy: bool,
) -> list[Any]:
    """Call it in a context of its own, so that there is no mode to put back, whatever happens."""
    runs_eagerly.set(True)
    grad_mode.enabled.set(True)
    precision.set(None)
    scoped_place.set(place)
    fetches = [_fetched(builder, item) for item in fetch_list]
    key = (place._device, choices_in_force(), *fetches)
    plan = builder.plans.get(key)
    if plan is None or plan.generation != _native.routes_generation():
        plan = _new_plan(builder, fetches, place, key)
    named: dict[str, int] = {}
    inputs = [_fed(item, feed, named, place) for item in plan.feeds]
    for parameter in plan.parameters:
        inputs.append(_stored(parameter, place))
    return list(map(_as_numpy if return_numpy else _as_copy, plan.steps.run(inputs)))


def _fetched(builder: ProgramBuilder, item: object) -> Value:
    if isinstance(item, str):
        named = (x for node in builder.body.nodes for x in node.outputs if x.label == item)
        renamed = (x._value for x in builder.parameters if item in x._saved_as.values())
        if (found := next(named, None) or next(renamed, None)) is None:
            raise ValueError(f"run: the program has no variable named {item!r}")
        return found
    if isinstance(item, Parameter) and builder in item._twins:
        item = builder.inputs[item.name]
    if not isinstance(item, Recorded):
        raise TypeError(f"run: fetch_list must hold Variables or their names, got {item!r}")
    builder.require_in_scope("run", item)
    return item._value


class _Input(NamedTuple):
    """A feed or a parameter, as it was declared."""

    name: str
    shape: tuple[int | str, ...]
    dtype: DType
    is_written: bool = False
    saved_as: Mapping[str, str] = {}  # As a Parameter has it.


class _ProgramPlan(NamedTuple):
    feeds: list[_Input]
    parameters: list[_Input]
    steps: Plan
    generation: int  # Of the kernels for which it was made.


def _new_plan(
    builder: ProgramBuilder, fetches: list[Value], place: Place, key: object
) -> _ProgramPlan:
    nodes = needed_nodes(builder.body, fetches, [item._value for item in builder.parameters])
    written = {x.memory for node in nodes for inner in node.walk() for x in inner.writes}

    def declared(op: object) -> dict[Value, _Input]:
        return {
            node.output: _Input(
                node.output.label,
                tuple(node.arguments["shape"]),
                node.arguments["dtype"],
                node.output.memory in written,
                _saved_as(builder.inputs[node.output.label]),
            )
            for node in nodes
            if node.op is op
        }

    feeds, parameters = declared(DATA), declared(PARAMETER)
    weights = {value: value for value in parameters}
    graph = extract(nodes, [*feeds, *parameters], fetches, place, weights)
    optimize(graph)
    if len(builder.plans) >= _MOST_PLANS:
        builder.plans.clear()
    plan = builder.plans[key] = _ProgramPlan(
        list(feeds.values()), list(parameters.values()), Plan(graph), _native.routes_generation()
    )
    return plan


def _checked(what: str, declared: _Input, value: Tensor, named: dict[str, int]) -> Tensor:
    wanted, got = declared.shape, value.shape
    # The first test is quicker, and usual.
    has_dtype = value.dtype is declared.dtype or value.dtype is held_as(declared.dtype, value.place)
    if (wanted != got and not fits(wanted, got, named)) or not has_dtype:
        problem = misfit(wanted, declared.dtype, value, named)
        raise ValueError(f"{what} {declared.name!r} {problem}")
    return value


def _as_input(parameter: Variable) -> _Input:
    return _Input(parameter.name, parameter.shape, parameter.dtype, False, _saved_as(parameter))


def _saved_as(item: Variable) -> Mapping[str, str]:
    return item._saved_as if isinstance(item, Parameter) else {}


def checked_parameter(parameter: Variable, value: Tensor) -> Tensor:
    return _checked("parameter", _as_input(parameter), value, {})


def _fed(declared: _Input, feed: Mapping[str, Any], named: dict[str, int], place: Place) -> Tensor:
    name, _, dtype, is_written, _ = declared
    if name not in feed:
        if not isinstance(feed, Mapping):
            raise TypeError(f"run: feed must be a dict by name, got {type(feed).__name__}")
        raise ValueError(f"run: feed {name!r} is needed, but the feeds are {list(feed)}")
    given = feed[name]
    try:
        value = _native.from_numpy(given, dtype)
        if value is None:
            given = given._tensor() if isinstance(given, DenseTensor) else given
            value = asarray(given, _dtype_for(given, dtype)).detach()
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"run: feed {name!r} is not a tensor's data: {error}") from None
    _checked("feed", declared, value, named)
    if value.place._device is not place._device:
        return moved(value, place)
    return assign(value) if is_written else value


def _dtype_for(given: Any, declared: DType) -> DType | None:
    """Python's numbers take the declared dtype, unless that would cut them to ints or bools."""
    if hasattr(given, "dtype"):
        return None
    if declared.kind in ("float", "complex"):
        return declared
    import numpy as np

    found = np.asarray(given)
    fits = found.dtype.kind in ("b" if declared.kind == "bool" else "biuO")
    return declared if fits or found.size == 0 else None


def stored_value(parameter: Variable) -> Tensor:
    """Return the parameter's tensor in the current Scope."""
    return _stored(_as_input(parameter), None)


def _stored(parameter: _Input, place: Place | None) -> Tensor:
    """If a place is given, the scope holds the tensor there from now on."""
    entry = global_scope()._find(parameter.name) or global_scope()._find_loaded(parameter.saved_as)
    value = None if entry is None else entry.get_tensor()._value
    if entry is None or value is None:
        raise RuntimeError(
            f"parameter {parameter.name!r} is not in the scope; run the startup program first"
        )
    if place is not None and value.place._device is not place._device:
        value = entry.get_tensor()._value = moved(value.detach(), place)
    return _checked("parameter", parameter, value, {}).detach()


def _as_copy(value: Any) -> Any:
    with grad_mode.no_grad():
        return assign(value)


def _as_numpy(value: Any) -> Any:
    return [item.numpy() for item in value] if isinstance(value, list) else value.numpy()
