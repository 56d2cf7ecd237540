"""The checks run on a sample. Each raises Mismatch, or returns whether it applied."""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from oarlock._autograd.engine import grad
from oarlock._base.dtypes import numpy_dtype
from oarlock._base.places import HOST
from oarlock._declare.catalog import OPERATORS, OpInfo
from oarlock._declare.samples import Sample, arranged, call
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._interchange.arrays import asarray
from oarlock._kit import scale, stress
from oarlock._kit.allowances import is_unchanged, product_error
from oarlock._kit.arguments import tensors_in, with_tensors
from oarlock._kit.compare import Mismatch, have_same_bits, require_close
from oarlock._kit.gradcheck import gradcheck
from oarlock._kit.reference import comparable, on_host, on_reference, results_in
from oarlock._kit.tolerance import gradient_bound
from oarlock._kit.trial import Trial
from oarlock._native import Tensor, run_in_place

Aspect: TypeAlias = Literal[
    "result", "in_place", "gradient", "error", "expected", "formula", "write", "rewritten",
    "planned", "overwritten", "race", "repeated", "repeated_more", "last", "far", "large",
    "weights", "open",  # For compilers alone.
]  # fmt: skip
# Optimizers and indexed writes run these in place, though they have no operator.
_UPDATES = "adam_step", "index_copy", "scaled_add"


def _values_of(tensor: Tensor) -> Any:
    """As `on_host`, with each true bool as 1."""
    values = on_host(tensor)
    return np.asarray(values.view(np.uint8) != 0) if values.dtype == bool else values


def check_result(trial: Trial) -> bool:
    pairs = zip(tensors_in(trial.host_sample), tensors_in(trial.sample), strict=True)
    before = [_values_of(here).astype(numpy_dtype(there.dtype)) for here, there in pairs]
    expected = trial.expected()
    results = results_in(trial.run())
    if elsewhere := [item.place for item in results if item.place != trial.place]:
        raise Mismatch(f"the result must be on {trial.place}, got one on {elsewhere[0]}")
    results = [item.to(HOST) for item in results]
    for values, operand in zip(before, tensors_in(trial.sample), strict=True):
        if not is_unchanged(trial.limits, values, _values_of(operand)):
            raise Mismatch("the kernel modified an input")
    trial.require(tuple(results), expected)
    for result, again in zip(results, results_in(trial.run()), strict=True):
        if not on_host(result).flags.c_contiguous:
            raise Mismatch(f"the result must be contiguous, got strides {result.strides}")
        if not have_same_bits(on_host(result), on_host(again)):
            raise Mismatch("a second run gave another result")
    return True


def _in_place_operator(info: OpInfo) -> Callable[[Tensor, object], object] | None:
    names = (f"i{name}" for name, function in OPERATORS.items() if function is info.function)
    return getattr(operator, next(names, ""), None)


def runs_in_place(info: OpInfo) -> bool:
    return info.name in _UPDATES or _in_place_operator(info) is not None


def _check_update(trial: Trial) -> bool:
    bound = inspect.signature(trial.info.function).bind(*trial.sample.args, **trial.sample.kwargs)
    bound.apply_defaults()
    target = arranged(_values_of(trial.host_sample.args[0]), trial.layout, trial.place)
    run_in_place(trial.info.function, (target, *bound.args[1:]))
    trial.require(target, context="in place, ")
    return True


def check_in_place(trial: Trial) -> bool:
    """Try `x += y`, and then `y += y`, in which all three are the same memory."""
    update = _in_place_operator(trial.info)
    if update is None:
        return _check_update(trial)
    host_x, host_y = trial.host_sample.args
    applied = False
    for host_target, is_aliased in ((host_x, False), (host_y, True)):
        if not isinstance(host_target, Tensor) or trial.sample.kwargs:
            continue
        this = trial._replace(host_sample=call(host_target, host_y))
        try:
            (expected,) = this.expected()
        except ValueError:  # A matrix that is not square has no product with itself.
            continue
        if (expected.shape, expected.dtype) == (host_target.shape, host_target.dtype):
            target = arranged(on_host(host_target), trial.layout, trial.place)
            update(target, target if is_aliased else trial.sample.args[1])
            this.require(target, [expected], f"in place{' with y as both operands' * is_aliased}, ")
            applied = True
    return applied


def has_gradient(info: OpInfo) -> bool:
    rules, by_decomposition = info._gradient.operands, info._gradient.by_decomposition
    return bool(rules) and (by_decomposition or all(rule.formula is not None for rule in rules))


def _as_leaf(tensor: Tensor) -> Tensor:
    leaf = tensor.detach()
    leaf.stop_gradient = tensor.dtype.kind != "float"
    return leaf


def _differentiable(info: OpInfo, sample: Sample) -> list[Tensor]:
    results = comparable(info, sample, results_in(info.function(*sample.args, **sample.kwargs)))
    return [item for item in results if not item.stop_gradient and item.dtype.kind == "float"]


def _gradients(results: list[Tensor], sample: Sample) -> list[Tensor | None]:
    random = np.random.default_rng(1)
    weights = [np.asarray(random.uniform(-1, 1, item.shape)) for item in results]
    seeds = [
        asarray(values.astype(numpy_dtype(item.dtype)), device=item.place)
        for item, values in zip(results, weights, strict=True)
    ]
    leaves = [item for item in tensors_in(sample) if not item.stop_gradient]
    return grad(results, leaves, seeds, allow_unused=True)


def check_gradient(trial: Trial) -> bool:
    host_sample = with_tensors(trial.host_sample, _as_leaf)
    with on_reference():
        if not (results := _differentiable(trial.info, host_sample)):
            return False
        wanted = _gradients(results, host_sample)
    expected, sample = results[0], with_tensors(trial.sample, _as_leaf)
    found = _gradients(_differentiable(trial.info, sample), sample)
    slack = product_error(trial.limits, trial.info)
    for position, (actual, right) in enumerate(zip(found, wanted, strict=True)):
        if actual is not None and right is not None:
            what = f"the gradient for float operand {position}, which other ops compute,"
            bound = partial(gradient_bound, trial.info, trial.host_sample, expected, right, slack)
            require_close(what, actual, right, bound)
    return True


def check_formula(trial: Trial) -> bool:
    return gradcheck(trial.info.function, with_tensors(trial.sample, _as_leaf))


def check_expected(trial: Trial) -> bool:
    """Compare with the `expected` values that a plugin declared for its op."""
    result = trial.run()
    _, values = NEW_OPS[trial.info.name].expected.in_dtype(trial.dtype)[trial.number]
    expected = asarray(values, result.dtype, device=HOST)
    trial.require(result, [expected])
    return True


def check_error(trial: Trial) -> bool:
    assert trial.info._raises is not None
    error = trial.info._raises.error
    try:
        on_host(results_in(trial.run())[0])  # A device reports an error when a result is read.
    except error:
        return True
    raise Mismatch(f"it must raise {error.__name__}, but gave a result")


CHECKS: dict[Aspect, Callable[[Trial], bool]] = {
    "result": check_result,
    "in_place": check_in_place,
    "gradient": check_gradient,
    "error": check_error,
    "expected": check_expected,
    "formula": check_formula,
    "write": stress.check_write,
    "rewritten": stress.check_rewritten,
    "planned": stress.check_planned,
    "overwritten": stress.check_overwritten,
    "race": stress.check_race,
    "repeated": partial(scale.check_repeated, elements=scale.FEWER),
    "repeated_more": partial(scale.check_repeated, elements=scale.MANY),
    "last": scale.check_last,
    "far": scale.check_far,
    "large": scale.check_large,
}
