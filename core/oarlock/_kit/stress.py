"""Checks of what one call on fresh operands cannot show: stale caches, races and strided writes."""

import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._base.places import HOST
from oarlock._declare.samples import Sample, Shape
from oarlock._interchange.arrays import asarray
from oarlock._jit.function import StaticFunction
from oarlock._kit.arguments import describe_call, holding, tensors_in
from oarlock._kit.compare import Mismatch, have_same_bits, require_close
from oarlock._kit.reference import on_host, on_reference, results_in
from oarlock._kit.trial import Trial
from oarlock._native import Tensor

# A cache may begin only once it has seen an operand before.
_RUNS_BEFORE_A_WRITE = 3
_RUNS_IN_A_RACE = 8


def _values_in(sample: Sample) -> list[Any]:
    return [on_host(item).copy() for item in tensors_in(sample)]


def _other_values(trial: Trial) -> list[Any] | None:
    """Return other operands for the same call, if the op's samples have some."""
    other, name = trial.reseeded(), trial.info.name
    if other is None or describe_call(name, other) != describe_call(name, trial.host_sample):
        return None
    return _values_in(other) or None


def with_values(trial: Trial, values: list[Any]) -> Trial:
    """Return the same call on these arrays, in memory that nothing else shares."""
    there, here = ([asarray(x, device=p, copy=True) for x in values] for p in (trial.place, HOST))
    return trial._replace(
        sample=holding(trial.sample, there), host_sample=holding(trial.host_sample, here)
    )


def overwrite(target: Tensor, values: Any) -> None:
    """On the host, this does not depend on the backend's `clone`."""
    with on_reference() if target.place == HOST else nullcontext():
        target[...] = asarray(values, device=target.place)


@contextmanager
def unguarded() -> Iterator[None]:
    _native.set_guarded(False)
    try:
        yield
    finally:
        _native.set_guarded(True)


def _rewrites(trial: Trial, old: list[Any], new: list[Any]) -> Iterator[dict[int, Any]]:
    """Yield the next values of some operands: of each in turn, one element and then all."""
    if trial.info._is_costly:  # One element would spoil a matrix's symmetry.
        yield dict(enumerate(new))
        return
    for position, (before, after) in enumerate(zip(old, new, strict=True)):
        if (differing := np.flatnonzero(before != after)).size:
            touched, middle = before.copy(), differing[differing.size // 2]
            touched.flat[middle] = after.flat[middle]
            if not _is_sorted(before):
                yield {position: touched}
            yield {position: after}


def _is_sorted(values: Any) -> bool:
    return values.ndim == 1 and bool((values[:-1] <= values[1:]).all())


def _check_rewrites(trial: Trial, runner_for: Callable[[Trial], Callable[[], Any]]) -> bool:
    if (new := _other_values(trial)) is None:
        return False
    values = _values_in(trial.host_sample)
    trial = with_values(trial, values)
    run, operands = runner_for(trial), tensors_in(trial.sample)
    for _ in range(_RUNS_BEFORE_A_WRITE):
        results = run()
    trial.require(results)
    for changes in _rewrites(trial, list(values), new):
        for position, changed in changes.items():
            values[position] = changed
            overwrite(operands[position], changed)
        now = holding(trial.host_sample, [asarray(item, device=HOST) for item in values])
        context = f"after a write to tensor operand {' and '.join(map(str, changes))}, "
        trial._replace(host_sample=now).require(run(), context=context)
    return True


def check_rewritten(trial: Trial) -> bool:
    """Call again after writes to the operands, which stay at their addresses."""
    return _check_rewrites(trial, lambda trial: trial.run)


def check_planned(trial: Trial) -> bool:
    """The same in a plan, where all operands but the first are weights that a kernel may keep."""

    def planned(trial: Trial) -> Callable[[], Any]:
        function, sample = trial.info.function, trial.sample
        first, *weights = tensors_in(sample)

        def call(x: Tensor) -> Any:
            args, kwargs = holding(sample, [x, *weights])
            return function(*args, **kwargs)

        plan = StaticFunction(call)
        return lambda: plan(first)

    return len(tensors_in(trial.sample)) > 1 and _check_rewrites(trial, planned)


def check_overwritten(trial: Trial) -> bool:
    """A plan gives a kernel that works in place any operand that is not needed again as `out`."""
    (expected,), operands, applied = trial.expected(), tensors_in(trial.sample), False
    everywhere = asarray(np.arange(expected.size).reshape(expected.shape), device=trial.place)

    def plan_that_drops(position: int) -> StaticFunction:
        def call(*given: Tensor) -> Any:
            fresh = given[position].take(everywhere)  # No pass removes or fuses this copy.
            args, kwargs = holding(trial.sample, [*given[:position], fresh, *given[position + 1 :]])
            return trial.info.function(*args, **kwargs)

        return StaticFunction(call)

    for position, operand in enumerate(operands):
        if (operand.dtype, operand.shape) == (expected.dtype, expected.shape):
            plan, applied = plan_that_drops(position), True
            with unguarded():
                *_, result = (plan(*operands) for _ in range(2))  # The first run only prepares.
            trial.require(result, [expected], f"with tensor operand {position} as the output, ")
    return applied


def _require_steady(trial: Trial, first: list[Any], when: str) -> None:
    for _ in range(_RUNS_IN_A_RACE):
        if not all(map(have_same_bits, first, map(on_host, results_in(trial.run())))):
            raise Mismatch(f"{when} gave another result, so there may be a race")


def check_race(trial: Trial) -> bool:
    """Call many times: alone, and while another thread calls with other operands."""
    trial.require(results := trial.run())
    first = list(map(on_host, results_in(results)))
    _require_steady(trial, first, "a later run")
    if (values := _other_values(trial)) is not None:
        other = with_values(trial, values)
        pairs = (trial, first), (other, list(map(on_host, results_in(other.run()))))
        checks = [
            partial(_require_steady, *pair, "a run beside another thread's") for pair in pairs
        ]
        with ThreadPoolExecutor(len(checks)) as pool:
            runs = [pool.submit(contextvars.copy_context().run, item) for item in checks]
        for item in runs:
            item.result()
    return True


def _targets(shape: Shape) -> dict[str, tuple[Shape, tuple[slice, ...] | None]]:
    """Return the shape of some memory, and the key of a view with this shape. None transposes."""
    roomy = tuple(2 * n + 1 for n in shape)
    return {
        "a block": (roomy, tuple(slice(1, n + 1) for n in shape)),
        "every other element": (roomy, (slice(1, None, 2),) * len(shape)),
        "a reversed block": (roomy, tuple(slice(n, 0, -1) for n in shape)),
        "a transposed tensor": (shape[::-1], None),
    }


def check_write(trial: Trial) -> bool:
    """For `clone`: write a tensor and a scalar to views, and compare the memory around them too."""
    (source,), (host_source,) = trial.sample.args, trial.host_sample.args
    values, reverse = on_host(host_source), tuple(range(source.ndim))[::-1]
    for name, (lengths, key) in _targets(tuple(source.shape)).items():
        for given, right in ((source, values), (True, True)):
            noise = np.random.default_rng(1).integers(0, 2, lengths) * 9
            expected: Any = np.array(noise, values.dtype)
            memory = asarray(expected, device=trial.place, copy=True)
            view = memory.permute_dims(reverse) if key is None else memory[(*key, ...)]
            view[...] = given
            (expected.T if key is None else expected[(*key, ...)])[...] = right
            what = f"after a write to {name}, with the strides {view.strides}, its memory"
            require_close(what, memory.to(HOST), asarray(expected, device=HOST), lambda: 0.0)
    return True
