"""Scaling a loss, so that its small gradients survive in float16."""

from collections.abc import Mapping
from typing import Any

from oarlock._base.arguments import checked_count, checked_number
from oarlock._base.modes import eagerly, in_dynamic_mode
from oarlock._formats.states import checked_state
from oarlock._native import Tensor
from oarlock._ops.creation.containers import selected_rows
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._tensor.gradients import gradient_of
from oarlock.optimizer import Optimizer

_LEAST_SCALE, _MOST_SCALE = 2.0**-100, 2.0**100  # Well within the range of float32.


class GradScaler:
    """Multiplies a loss by a scale, divides the gradients by it, and skips steps that overflow.

    The scale grows by `incr_ratio` after `incr_every_n_steps` good steps in a row, and shrinks by
    `decr_ratio` after `decr_every_n_nan_or_inf` bad ones, unless `use_dynamic_loss_scaling=False`.
    With `enable=False`, `step` is the optimizer's own.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        name = "GradScaler"
        self._is_enabled, self._is_dynamic = bool(enable), bool(use_dynamic_loss_scaling)
        self._scale = _checked_scale(name, "init_loss_scaling", init_loss_scaling)
        self._growth = checked_number(name, "incr_ratio", incr_ratio, 1)
        self._shrinkage = checked_number(name, "decr_ratio", decr_ratio, 0, 1)
        self._good_needed = checked_count(name, "incr_every_n_steps", incr_every_n_steps)
        self._bad_needed = checked_count(name, "decr_every_n_nan_or_inf", decr_every_n_nan_or_inf)
        self._good_steps = self._bad_steps = 0
        # Since the last `update`: whether each optimizer's gradients were finite, and who stepped.
        self._are_finite: dict[Optimizer, bool] = {}
        self._stepped: set[Optimizer] = set()

    def is_enable(self) -> bool:
        return self._is_enabled

    def scale(self, var: Tensor) -> Tensor:
        """Return the loss times the scale, in float32 at least."""
        if not in_dynamic_mode():
            raise RuntimeError("scale: GradScaler is for eager steps; in a program, use bfloat16")
        if not isinstance(var, Tensor):
            raise TypeError(f"scale: the loss must be a Tensor, got {type(var).__name__}")
        return at_least_float32(var) * self._scale if self._is_enabled else var

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale, so that they can be read or clipped."""
        if not self._is_enabled:
            return
        if optimizer in self._are_finite:
            raise RuntimeError("unscale_: these gradients have been unscaled since update()")
        optimizer._require_eager("unscale_")
        with eagerly():
            checks = [self._unscaled(parameter) for parameter in optimizer._parameters]
            self._are_finite[optimizer] = all(checks)

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients if that is yet to do, and step unless any is infinite or NaN."""
        if not self._is_enabled:
            optimizer.step()
            return
        if optimizer in self._stepped:
            raise RuntimeError("step: this optimizer has stepped since the last update()")
        if optimizer not in self._are_finite:
            self.unscale_(optimizer)
        if self._are_finite[optimizer]:
            optimizer.step()
        self._stepped.add(optimizer)
        if not self._is_dynamic:  # There is nothing to update.
            self._stepped.remove(optimizer)
            del self._are_finite[optimizer]

    def update(self) -> None:
        """Adjust the scale. Call it once in each iteration, after `step` for all optimizers."""
        outcomes, self._are_finite, self._stepped = self._are_finite.values(), {}, set()
        if not outcomes or not self._is_dynamic:
            return
        is_good = all(outcomes)
        self._good_steps = self._good_steps + 1 if is_good else 0
        self._bad_steps = 0 if is_good else self._bad_steps + 1
        if self._good_steps >= self._good_needed or self._bad_steps >= self._bad_needed:
            scale = self._scale * (self._growth if is_good else self._shrinkage)
            self._scale = min(max(scale, _LEAST_SCALE), _MOST_SCALE)
            self._good_steps = self._bad_steps = 0

    def minimize(self, optimizer: Optimizer, loss: Tensor | None = None) -> None:
        """Do `step` and `update`, once the scaled loss's `backward` has been called."""
        self.step(optimizer)
        self.update()

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self._scale, "incr_count": self._good_steps, "decr_count": self._bad_steps}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. Where it does not fit, raise ValueError and change nothing."""
        state = checked_state(state_dict, GradScaler.state_dict(self))
        self._scale = _checked_scale("load_state_dict", "scale", state["scale"])
        self._good_steps, self._bad_steps = state["incr_count"], state["decr_count"]

    set_state_dict = load_state_dict

    def _unscaled(self, parameter: Tensor) -> Any:
        """Return whether the gradient is finite. It stays on its device until all are asked."""
        if (gradient := gradient_of(parameter)) is None:
            return True
        sparse: Any = None if type(gradient) is Tensor else gradient
        values = gradient if sparse is None else sparse.get_tensor()._tensor()
        values = (at_least_float32(values) / self._scale).astype(values.dtype, copy=False)
        unscaled: Any = (
            values if sparse is None else selected_rows(sparse._rows, sparse.height(), values)
        )
        parameter.grad = unscaled
        return values.isfinite().all()


def _checked_scale(caller: str, name: str, value: object) -> float:
    return checked_number(caller, name, value, _LEAST_SCALE, _MOST_SCALE)
