"""Running a program."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oarlock import _native
from oarlock._base import grad_mode
from oarlock._base.dtypes import DType
from oarlock._base.modes import runs_eagerly
from oarlock._base.places import Place, PlaceLike, place_or_current, scoped_place
from oarlock._declare.shapes import may_equal
from oarlock._dispatch.choice import choices_in_force
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import assign, moved
from oarlock._ops.creation.containers import DenseTensor
from oarlock._plans.compiling import Plan
from oarlock._static.inputs import Parameter
from oarlock._static.planning import make_plan, needed_nodes
from oarlock._static.program import Program, Value, default_main_program
from oarlock._static.scope import global_scope
from oarlock._static.variable import Variable

_MOST_PLANS = 32  # For each program.


class Executor:
    """Runs programs on a place, with the backend and the Scope that are in force at the time.

    Feeds are copied to the place, and the parameters that a run needs move there.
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
        fetches = [_fetched(program, item) for item in fetch_list]
        place = self.place
        key = (place._device, choices_in_force(), *[value._slot for value in fetches])
        plan = program._plans.get(key) or _new_plan(program, fetches, place, key)
        # Set by hand, since context managers would cost as much as ten small ops.
        tokens = runs_eagerly.set(True), grad_mode.enabled.set(True), scoped_place.set(place)
        try:
            inputs = [_fed(variable, feed or {}, copies, place) for variable, copies in plan.feeds]
            for parameter in plan.parameters:
                inputs.append(stored_value(parameter, place))
            return list(map(_as_numpy if return_numpy else _as_copy, plan.steps.run(inputs)))
        finally:
            runs_eagerly.reset(tokens[0])
            grad_mode.enabled.reset(tokens[1])
            scoped_place.reset(tokens[2])


def _fetched(program: Program, item: object) -> Value:
    if isinstance(item, str):
        named = (
            value for node in program._body.nodes for value in node.outputs if value.name == item
        )
        if (found := next(named, None)) is None:
            raise ValueError(f"run: the program has no variable named {item!r}")
        item = found
    elif isinstance(item, Parameter):
        item = item._twins.get(id(program), item)
    if not isinstance(item, Value):
        raise TypeError(f"run: fetch_list must hold Variables or their names, got {item!r}")
    program._check_usable(item, "run")
    return item


class _ProgramPlan(NamedTuple):
    feeds: list[tuple[Variable, bool]]  # Each with whether a run writes to it.
    parameters: list[Variable]
    steps: Plan


def _new_plan(program: Program, fetches: list[Value], place: Place, key: object) -> _ProgramPlan:
    nodes = needed_nodes(program, fetches, program._parameters)
    feeds, parameters = (
        [node.outputs[0] for node in nodes if node.name == name] for name in ("data", "parameter")
    )
    written = {
        value._storage()._slot
        for node in nodes
        for inner in node.with_inner()
        for value in inner.writes
    }
    weights = {parameter._slot: parameter.name for parameter in parameters}
    plan = _ProgramPlan(
        [(feed, feed._storage()._slot in written) for feed in feeds],
        parameters,
        make_plan(nodes, feeds + parameters, fetches, place, weights),
    )
    if len(program._plans) >= _MOST_PLANS:
        program._plans.clear()
    program._plans[key] = plan
    return plan


def checked_value(what: str, variable: Variable, value: Tensor) -> Tensor:
    wanted, got = variable.shape, value.shape
    fits = wanted == got or may_equal(wanted, got)  # The first is quicker, and usual.
    if not fits or value.dtype is not variable.dtype:
        raise ValueError(
            f"{what} {variable.name!r} must be {variable.dtype.name} of shape {wanted}, "
            f"got {value.dtype.name} of shape {got}"
        )
    return value


def _fed(variable: Variable, feed: Mapping[str, Any], copies: bool, place: Place) -> Tensor:
    if variable.name not in feed:
        if not isinstance(feed, Mapping):
            raise TypeError(f"run: feed must be a dict by name, got {type(feed).__name__}")
        raise ValueError(f"run: feed {variable.name!r} is needed, but the feeds are {list(feed)}")
    given = feed[variable.name]
    try:
        value = _native.from_numpy(given, variable.dtype)
        if value is None:
            given = given._tensor() if isinstance(given, DenseTensor) else given
            value = asarray(given, _dtype_for(given, variable.dtype)).detach()
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"run: feed {variable.name!r} is not a tensor's data: {error}") from None
    checked_value("feed", variable, value)
    if value.place._device is not place._device:
        return moved(value, place)
    return assign(value) if copies else value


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


def stored_value(parameter: Variable, place: Place | None = None) -> Tensor:
    """Return the parameter's tensor. If a place is given, the scope holds it there from now on."""
    entry = global_scope().find_var(parameter.name)
    value = None if entry is None else entry.get_tensor()._value
    if entry is None or value is None:
        raise RuntimeError(
            f"parameter {parameter.name!r} is not in the scope; run the startup program first"
        )
    if place is not None and value.place._device is not place._device:
        value = entry.get_tensor()._value = moved(value.detach(), place)
    return checked_value("parameter", parameter, value).detach()


def _as_copy(value: Any) -> Any:
    with grad_mode.no_grad():
        return assign(value)


def _as_numpy(value: Any) -> Any:
    return [item.numpy() for item in value] if isinstance(value, list) else value.numpy()
