"""What all optimizers share: their parameters, state, clipping and sparse gradients."""

import copy
import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeAlias

from oarlock._autograd.engine import are_used
from oarlock._base.arguments import checked_number
from oarlock._base.dtypes import float32, float64
from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._base.nested import Identity, mapped
from oarlock._base.places import HOST
from oarlock._formats.states import checked_state, without
from oarlock._graph import intrinsics
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.creation.containers import as_tensor
from oarlock._ops.creation.filled import full, zeros
from oarlock._ops.indexing.sets import unique_inverse
from oarlock._recording.builder import current_builder
from oarlock._recording.variable import Variable
from oarlock._static.executor import stored_value
from oarlock._static.gradients import append_backward
from oarlock._static.inputs import Parameter, in_main_program, record_store
from oarlock._static.program import Program, default_startup_program
from oarlock._static.scope import global_scope
from oarlock._tensor.gradients import gradient_of
from oarlock._tensor.settings import L1Decay, Settings, WeightDecayRegularizer
from oarlock.nn._clipping import GradientClip
from oarlock.optimizer._groups import Options, checked_options, checked_parameters, grouped
from oarlock.optimizer._writes import State, write_rows
from oarlock.optimizer.lr import LRScheduler

_SCHEDULE = "LR_Scheduler"  # Its key in a state.
_MASTER = "master_weight"
_NO_SETTINGS = Settings()
_scope_numbers = itertools.count()

_UPDATE = intrinsics.declare(
    "update",
    "optimizer loss positions parameters gradients",
    lambda optimizer, *arguments: optimizer._run(*arguments),
    writes="parameters",
)


Decay: TypeAlias = float | WeightDecayRegularizer | None


class Step(NamedTuple):
    """How one parameter is to be updated."""

    rate: float
    l1: float
    l2: float  # This multiple of the parameter is yet to be added to the gradient.
    shrinkage: float  # The share of the parameter that goes, for each unit of the rate.
    options: Options


class Optimizer:
    """Updates parameters in place from their gradients.

    learning_rate: a number, or a schedule from `optimizer.lr`.
    parameters: needed in eager mode. In a program, by default all of its parameters. It may be a
        list of groups, such as `{"params": [...], "learning_rate": 0.1, "weight_decay": 0}`, in
        which "learning_rate" is a factor on the optimizer's rate.
    weight_decay: this multiple of a parameter is added to its gradient, after clipping. It may be
        a regularizer, and a parameter's own regularizer replaces it.
    grad_clip: such as `nn.ClipGradByGlobalNorm(1.0)`. It takes one group at a time.
    """

    _accumulators: tuple[str, ...] = ()
    _initial_value = 0.0  # Of the accumulators.
    _multi_precision = False  # Whether a half-precision parameter has a float32 copy in its state.
    _decays_apart = False  # Whether `weight_decay` shrinks a parameter, whatever its gradient.
    _borrows_schedule = False  # From the optimizer of which this is a copy.

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Iterable[Any] | None = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self._set_up(learning_rate, parameters, weight_decay=weight_decay, grad_clip=grad_clip)

    def _set_up(
        self, rate: float | LRScheduler, parameters: Iterable[Any] | None, **options: Any
    ) -> None:
        """`options` are those that a group may set."""
        self._name = name = type(self).__name__
        is_schedule = isinstance(rate, LRScheduler)
        self._learning_rate = rate if is_schedule else checked_number(name, "learning_rate", rate)
        self._defaults = {"learning_rate": 1.0} | checked_options(name, options)
        self._parameters, self._options = (
            ([], []) if parameters is None else grouped(name, parameters, self._defaults)
        )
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
        self._step(range(len(self._parameters)))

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
                own = dict(zip((x.name for x in self._parameters), self._options, strict=True))
                self._options = [own.get(item.name, self._defaults) for item in chosen]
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
                copies = {name: state[name].clone() for name in self._kept_for(value)}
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

    def _update(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        """Write to the parameter, and write to or replace the accumulators in `state`.

        They may be some rows of the real ones. The parameter is written last, and if that is not
        reached, the old accumulators must be intact.
        """
        raise NotImplementedError(f"{self._name} has no rule: use one such as SGD or Adam")

    def _step_for(self, parameter: Any, options: Options, rate: float) -> Step:
        """Return what the group's options and the parameter's own settings come to."""
        own, given = parameter._settings or _NO_SETTINGS, options["weight_decay"]
        shrinkage = given.coeff if self._decays_apart else 0.0
        decay = own.regularizer or (None if self._decays_apart else given)
        rate *= options["learning_rate"] * own.optimize_attr.get("learning_rate", 1)
        l1, l2 = (decay.coeff, 0) if type(decay) is L1Decay else (0, decay.coeff if decay else 0)
        return Step(rate, l1, l2, shrinkage, options)

    def _step(self, positions: Iterable[int]) -> None:
        parameters, states = self._parameters, self._states
        work = {
            position: (parameters[position].detach(), gradient, states[position])
            for position in positions
            if (gradient := gradient_of(parameters[position])) is not None
        }
        with eagerly():
            self._apply(work)

    def _minimize_eagerly(self, given: Iterable[Any] | None) -> list[tuple[Any, Any]]:
        self._require_eager("minimize")
        chosen = self._parameters if given is None else checked_parameters("minimize", given)
        positions = {item: position for position, item in enumerate(self._parameters)}
        if any(item not in positions for item in chosen):
            raise ValueError("minimize: parameters must be among those of the optimizer")
        pairs = [(item, item.grad) for item in chosen if gradient_of(item) is not None]
        if not pairs:
            raise RuntimeError("minimize: no parameter has a gradient; call loss.backward() first")
        self._step(positions[item] for item in chosen)
        return pairs

    def _apply(self, work: dict[int, tuple[Tensor, Any, State]]) -> None:
        """`work` has a value, a gradient and a state for the parameter at each position."""
        rate, options = self.get_lr(), self._options
        parts = {at: _rows_and_values(item[1], options[at]) for at, item in work.items()}
        self._clip(parts)
        for position, (parameter, _, state) in work.items():
            step = self._step_for(self._parameters[position], options[position], rate)
            rows, gradient = parts[position]
            self._fit(state, parameter)
            before, version = state.copy(), parameter._version
            try:
                state["step"] += 1
                if rows is None:
                    self._update_whole(parameter, gradient, state, step)
                else:
                    self._update_rows(parameter, rows, gradient, state, step)
            except BaseException:
                if parameter._version == version:  # The step counts once that has been written.
                    state.update(before)
                raise

    def _clip(self, parts: dict[int, tuple[Tensor | None, Tensor]]) -> None:
        groups: dict[Identity, list[int]] = {}
        for position in parts:
            options = self._options[position]
            if options["grad_clip"] is not None and self._parameters[position].need_clip:
                groups.setdefault(Identity(options), []).append(position)
        for options_key, positions in groups.items():
            clipped = options_key.held["grad_clip"]._clipped([parts[at][1] for at in positions])
            for position, values in zip(positions, clipped, strict=True):
                parts[position] = parts[position][0], values

    def _update_whole(self, parameter: Tensor, gradient: Tensor, state: State, step: Step) -> None:
        if step.l1:
            gradient = gradient + parameter.sign().astype(gradient.dtype) * step.l1
        if _MASTER not in state:
            self._update(parameter, gradient, state, step)
            return
        # Where the copy does not round to the parameter, that has been set since the last step.
        master = (state[_MASTER].astype(parameter.dtype) == parameter).where(
            state[_MASTER], parameter
        )
        state.update({name: state[name].clone() for name in self._accumulators})
        self._update(master, gradient, state, step)
        state[_MASTER] = master
        parameter[...] = master.astype(parameter.dtype)

    def _update_rows(
        self, parameter: Tensor, rows: Tensor, gradient: Tensor, state: State, step: Step
    ) -> None:
        values, names = parameter.take(rows, 0), self._kept_for(parameter)
        parts = state | {name: state[name].take(rows, 0) for name in names}
        self._update_whole(values, gradient, parts, step)
        write_rows(
            state, rows, [*((state[name], parts[name]) for name in names), (parameter, values)]
        )

    def _kept_for(self, parameter: Any) -> tuple[str, ...]:
        """Return the names of the tensors in a parameter's state."""
        has_master = self._multi_precision and parameter.dtype.itemsize < 4
        return (*self._accumulators, _MASTER) if has_master else self._accumulators

    def _fit(self, state: State, parameter: Tensor) -> None:
        """Create the accumulators, or move them to their parameter's place and precision."""
        # Half precision would lose small squares and small updates.
        dtype, place = float64 if parameter.dtype is float64 else float32, parameter.place
        names = self._kept_for(parameter)
        if _MASTER not in names:
            state.pop(_MASTER, None)
        for name in names:
            held = state.get(name)
            if held is None and name == _MASTER:
                state[name] = parameter.detach().astype(dtype)
            elif held is None:
                state[name] = full(parameter.shape, self._initial_value, dtype, device=place)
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
            chosen = checked_parameters("minimize", given)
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
            self._apply(work)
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
        names = self._kept_for(self._parameters[position]) if step else ()
        return {"step": max(step, 0)} | {name: stored(name) for name in names}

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


def _rows_and_values(gradient: Any, options: Options) -> tuple[Tensor | None, Tensor]:
    """Return the distinct rows that a gradient touches, or None for all, and their values."""
    if gradient.dtype.itemsize < 4:
        gradient = gradient.astype(float32)
    if type(gradient) is Tensor:
        return None, gradient
    if not options.get("lazy_mode", True):
        return None, as_tensor(gradient)
    block = gradient.get_tensor()._tensor()
    rows, positions = unique_inverse(gradient._rows.to(block.place))
    totals = zeros((len(rows), *block.shape[1:]), block.dtype, device=block.place)
    return rows, totals.index_add(positions, 0, block)
