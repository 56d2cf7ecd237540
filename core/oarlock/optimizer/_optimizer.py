"""What all optimizers share: their parameters, state, clipping and sparse gradients."""

import copy
import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

from oarlock._autograd.engine import are_used
from oarlock._autograd.tape import Leaf
from oarlock._base.arguments import checked_number
from oarlock._base.dtypes import float32, float64
from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._base.nested import distinct, mapped
from oarlock._base.places import HOST
from oarlock._formats.states import checked_state, without
from oarlock._graph import intrinsics
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.containers import as_tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.indexing.sets import unique_inverse
from oarlock._recording.builder import current_builder
from oarlock._recording.variable import Variable
from oarlock._static.executor import stored_value
from oarlock._static.gradients import append_backward
from oarlock._static.inputs import Parameter, in_main_program, record_store
from oarlock._static.program import Program, default_startup_program
from oarlock._static.scope import global_scope
from oarlock.nn._clipping import GradientClip
from oarlock.optimizer._writes import State, write_rows
from oarlock.optimizer.lr import LRScheduler

_SCHEDULE = "LR_Scheduler"  # Its key in a state.
_scope_numbers = itertools.count()

_UPDATE = intrinsics.declare(
    "update",
    "optimizer loss positions parameters gradients",
    lambda optimizer, *arguments: optimizer._run(*arguments),
    writes="parameters",
)


class Optimizer:
    """Updates parameters in place from their gradients.

    learning_rate: a number, or a schedule from `optimizer.lr`.
    parameters: needed in eager mode. In a program, by default all of its parameters.
    weight_decay: this multiple of a parameter is added to its gradient, after clipping.
    grad_clip: such as `nn.ClipGradByGlobalNorm(1.0)`.
    """

    _ACCUMULATORS: ClassVar[tuple[str, ...]] = ()
    _updates_rows_alone = True
    _borrows_schedule = False  # From the optimizer of which this is a copy.

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Iterable[Any] | None = None,
        weight_decay: float | None = None,
        grad_clip: GradientClip | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self._name = name = type(self).__name__
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = checked_number(name, "learning_rate", learning_rate)
        if grad_clip is not None and not isinstance(grad_clip, GradientClip):
            raise TypeError(
                f"{name}: grad_clip must be such as nn.ClipGradByGlobalNorm, got {grad_clip!r}"
            )
        self._learning_rate = learning_rate
        self._weight_decay = checked_number(name, "weight_decay", weight_decay or 0)
        self._grad_clip = grad_clip
        self._parameters = [] if parameters is None else _checked_parameters(name, parameters)
        self._states: list[State] = [{"step": 0} for _ in self._parameters]
        self._scope_prefix: str | None = None  # Set once a program keeps the state in the Scope.

    def get_lr(self) -> float:
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr: this optimizer's rate is set by its schedule")
        self._learning_rate = checked_number("set_lr", "value", value)

    def step(self) -> None:
        """Update each parameter that has got a gradient since it was last cleared."""
        self._require_eager("step")
        self._step(zip(self._parameters, self._states, strict=True))

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Call `clear_grad` on each parameter."""
        self._require_eager("clear_grad")
        for parameter in self._parameters:
            parameter.clear_grad(set_to_zero)

    def minimize(
        self,
        loss: Any,
        startup_program: Program | None = None,
        parameters: Iterable[Any] | None = None,
    ) -> tuple[list[Any], list[tuple[Any, Any]]]:
        """Make each run of the loss's program differentiate it and update the parameters.

        The startup program resets the state, which lives in the Scope. The result is an empty
        list, where Paddle has its ops, and the `(parameter, gradient)` pairs.
        Given an eager loss, whose `backward` has been called, it is `step` for `parameters`.
        """
        if isinstance(loss, Tensor):
            return [], self._minimize_eagerly(parameters)
        if not isinstance(loss, Variable):
            raise TypeError(f"minimize: loss must be a tensor, got {type(loss).__name__}")
        startup_program = startup_program or default_startup_program()
        program: Program = loss._builder.in_use().program  # type: ignore[attr-defined]
        if not isinstance(startup_program, Program):
            raise TypeError(f"minimize: expected a Program, got {type(startup_program).__name__}")
        with program._builder.recording():
            chosen = self._static_parameters(parameters, program)
            pairs = append_backward(loss, chosen)
            if not pairs:
                raise ValueError("minimize: the loss depends on no parameter that needs gradients")
            if self._scope_prefix is None:
                self._parameters = chosen
                self._scope_prefix = f"optimizer_{next(_scope_numbers)}"
            positions = {item.name: position for position, item in enumerate(chosen)}
            arguments = {
                "optimizer": self,
                "loss": loss,
                "positions": [positions[parameter.name] for parameter, _ in pairs],
                "parameters": [parameter for parameter, _ in pairs],
                "gradients": [gradient for _, gradient in pairs],
            }
            current_builder().append(_UPDATE, arguments)
        with startup_program._builder.recording():
            for position in range(len(chosen)):
                record_store(self._scope_name(position, "step"), 0)
        return [], pairs

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the rate or schedule, and of each parameter's state by its position."""
        rate = self._learning_rate
        states = {}
        with eagerly():
            for position, parameter in enumerate(self._parameters):
                value = stored_value(parameter) if isinstance(parameter, Variable) else parameter
                state = self._state_at(position)
                self._fit(state, value)
                copies = {name: state[name].clone() for name in self._ACCUMULATORS}
                states[str(position)] = state | copies
        if isinstance(rate, LRScheduler):
            return {_SCHEDULE: rate.state_dict(), "parameters": states}
        return {"learning_rate": rate, "parameters": states}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. Where it does not fit, raise ValueError and change nothing."""
        rate, given, own = self._learning_rate, state_dict, self.state_dict()
        if _SCHEDULE in own and isinstance(given, Mapping) and _SCHEDULE in given:
            given, own = without(given, _SCHEDULE), without(own, _SCHEDULE)  # It checks its own.
        with eagerly():
            checked = checked_state(given, own)
        if isinstance(rate, LRScheduler):
            rate = copy.copy(rate) if self._borrows_schedule else rate
            rate.set_state_dict(state_dict[_SCHEDULE])
            self._learning_rate, self._borrows_schedule = rate, False
        else:
            self.set_lr(checked["learning_rate"])
        for position, state in enumerate(checked["parameters"].values()):
            self._keep_state(position, state)

    def __copy__(self) -> Self:
        """It has its own state, and follows the same schedule until it is given another state."""
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        result._parameters, result._borrows_schedule = list(self._parameters), True
        result._scope_prefix, result._states = None, []
        for position in range(len(self._parameters)):
            state: State = {"step": 0}
            with suppress(RuntimeError):  # The startup program has yet to run.
                state = self._state_at(position)
            with eagerly():
                result._states.append(mapped(state, Tensor, Tensor.clone))
        return result

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, rate: float) -> None:
        """Write to the parameter, and write to or replace the accumulators in `state`.

        They may be some rows of the real ones. The parameter is written last, and if that is not
        reached, the old accumulators must be intact.
        """
        raise NotImplementedError(f"{self._name} has no rule: use SGD, Momentum, Adam or AdamW")

    def _step(self, chosen: Iterable[tuple[Tensor, State]]) -> None:
        work = [
            (parameter.detach(), gradient, state)
            for parameter, state in chosen
            if (gradient := _gradient_of(parameter)) is not None
        ]
        with eagerly():
            self._apply(work)

    def _minimize_eagerly(self, given: Iterable[Any] | None) -> list[tuple[Any, Any]]:
        self._require_eager("minimize")
        chosen = self._parameters if given is None else _checked_parameters("minimize", given)
        states = dict(zip(self._parameters, self._states, strict=True))
        if any(item not in states for item in chosen):
            raise ValueError("minimize: parameters must be among those of the optimizer")
        pairs = [(item, item.grad) for item in chosen if _gradient_of(item) is not None]
        if not pairs:
            raise RuntimeError("minimize: no parameter has a gradient; call loss.backward() first")
        self._step((item, states[item]) for item in chosen)
        return pairs

    def _apply(self, work: list[tuple[Tensor, Any, State]]) -> None:
        rate = self.get_lr()
        parts = [self._rows_and_values(gradient) for _, gradient, _ in work]
        if self._grad_clip is not None:
            clipped = self._grad_clip._clipped([values for _, values in parts])
            parts = [(rows, values) for (rows, _), values in zip(parts, clipped, strict=True)]
        for (parameter, _, state), (rows, gradient) in zip(work, parts, strict=True):
            self._fit(state, parameter)
            before, version = state.copy(), parameter._version
            try:
                state["step"] += 1
                if rows is None:
                    self._update(parameter, gradient, state, rate)
                else:
                    self._update_rows(parameter, rows, gradient, state, rate)
            except BaseException:
                if parameter._version == version:  # The step counts once that has been written.
                    state.update(before)
                raise

    def _rows_and_values(self, gradient: Any) -> tuple[Tensor | None, Tensor]:
        """Return the distinct rows that a gradient touches, or None for all, and their values."""
        if gradient.dtype.itemsize < 4:
            gradient = gradient.astype(float32)
        if type(gradient) is Tensor:
            return None, gradient
        if not self._updates_rows_alone:
            return None, as_tensor(gradient)
        block = gradient.get_tensor()._tensor()
        rows, positions = unique_inverse(gradient._rows.to(block.place))
        totals = zeros((len(rows), *block.shape[1:]), block.dtype, device=block.place)
        return rows, totals.index_add(positions, 0, block)

    def _update_rows(
        self, parameter: Tensor, rows: Tensor, gradient: Tensor, state: State, rate: float
    ) -> None:
        values = parameter.take(rows, 0)
        parts = state | {name: state[name].take(rows, 0) for name in self._ACCUMULATORS}
        self._update(values, gradient, parts, rate)
        pairs = [(state[name], parts[name]) for name in self._ACCUMULATORS]
        write_rows(state, rows, [*pairs, (parameter, values)])

    def _fit(self, state: State, parameter: Tensor) -> None:
        """Create the accumulators, or move them to their parameter's place and precision."""
        # Half precision would lose small squares and small updates.
        dtype, place = float64 if parameter.dtype is float64 else float32, parameter.place
        for name in self._ACCUMULATORS:
            held = state.get(name)
            if held is None:
                state[name] = zeros(parameter.shape, dtype, device=place)
            elif held.dtype is not dtype or held.place is not place:
                state[name] = held.astype(dtype, copy=False, device=place)

    def _require_eager(self, caller: str) -> None:
        refuse_in_trace(f"an optimizer's {caller}")
        if not self._parameters or not isinstance(self._parameters[0], Tensor):
            raise RuntimeError(
                f"{caller}: give {self._name} a layer's eager tensors as parameters=; "
                "in a static program, call minimize instead"
            )

    def _static_parameters(self, given: Iterable[Any] | None, program: Program) -> list[Parameter]:
        if given is not None:
            chosen = _checked_parameters("minimize", given)
        else:
            chosen = self._parameters or [
                item for item in program.all_parameters() if not item.stop_gradient
            ]
        if not all(isinstance(item, Variable) for item in chosen):
            raise TypeError("minimize: the parameters are eager; make the layer in static mode")
        names = [item.name for item in chosen]
        if self._scope_prefix is not None and names != [item.name for item in self._parameters]:
            raise ValueError("minimize: this optimizer already updates other parameters")
        return list(map(in_main_program, chosen))

    def _run(
        self, loss: Tensor, positions: list[int], parameters: list[Tensor], gradients: list[Any]
    ) -> None:
        """What a program's `update` node does. It skips what this run's branches did not use."""
        items = zip(positions, parameters, gradients, strict=True)
        work = {
            position: (parameter.detach(), gradient.detach(), self._state_at(position))
            for position, parameter, gradient in itertools.compress(
                items, are_used(parameters, [loss])
            )
        }

        def keep_states() -> None:
            for position, (_, _, state) in work.items():
                self._keep_state(position, state)

        try:
            self._apply(list(work.values()))
            keep_states()
        except BaseException:
            keep_states()  # Those of the parameters that have been updated.
            raise

    def _scope_name(self, position: int, name: str) -> str:
        return f"{self._scope_prefix}.{position}.{name}"

    def _state_at(self, position: int) -> State:
        if self._scope_prefix is None:
            return self._states[position]

        def stored(name: str) -> Tensor:
            entry = global_scope().find_var(self._scope_name(position, name))
            if entry is None:
                raise RuntimeError(
                    f"{self._name}: its state is not in the scope; "
                    "run the startup program after minimize"
                )
            return entry.get_tensor()._tensor()

        step = stored("step").item()
        return {"step": max(step, 0)} | {name: stored(name) for name in self._ACCUMULATORS if step}

    def _keep_state(self, position: int, state: State) -> None:
        if self._scope_prefix is None:
            self._states[position] = state
            return
        scope = global_scope()
        # In the Scope, 0 means that it has no accumulators yet, and -1 that it was given some.
        step = state["step"] or (-1 if len(state) > 1 else 0)
        for name, value in (state | {"step": asarray(step, device=HOST)}).items():
            full_name = self._scope_name(position, name)
            (scope.find_var(full_name) or scope.var(full_name)).get_tensor()._value = value


def _gradient_of(parameter: Tensor) -> Tensor | None:
    return parameter._node.gradient() if type(parameter._node) is Leaf else None


def _checked_parameters(caller: str, given: Iterable[Any]) -> list[Any]:
    if isinstance(given, Tensor | Variable) or not isinstance(given, Iterable):
        raise TypeError(
            f"{caller}: parameters must be a list, such as layer.parameters(), "
            f"got {type(given).__name__}"
        )
    items = distinct(given)
    if not items:
        raise ValueError(f"{caller}: parameters is empty")
    for position, item in enumerate(items):
        if isinstance(item, Mapping):
            raise TypeError(f"{caller}: there are no parameter groups; use an optimizer for each")
        if not isinstance(item, Tensor if isinstance(items[0], Tensor) else Variable):
            raise TypeError(
                f"{caller}: parameters must be all Tensors or all Variables, "
                f"got {type(item).__name__} at position {position}"
            )
        is_leaf = (
            isinstance(item, Parameter)
            if isinstance(item, Variable)
            else item._node is None or isinstance(item._node, Leaf)
        )
        if not is_leaf:
            raise ValueError(f"{caller}: parameter {position} is the result of an op, not a leaf")
        if item.dtype.kind != "float" and not item.stop_gradient:
            raise TypeError(
                f"{caller}: parameter {position} must be real floating point, got {item.dtype.name}"
            )
    return items
