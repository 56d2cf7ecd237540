"""One check of one call, identified so that any process can reproduce it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, replace
from typing import Literal, TypeAlias

from oarlock import _native
from oarlock._base.dtypes import as_dtype
from oarlock._base.places import HOST, Place, as_place
from oarlock._declare.samples import Extremes, Layout, Sample, Shape
from oarlock._dispatch.choice import use_backend
from oarlock._dispatch.discovery import find_backend, find_op
from oarlock._dispatch.explain import explain
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._kit.arguments import describe_call
from oarlock._kit.aspects import CHECKS, Aspect, Trial
from oarlock._kit.compare import Mismatch

# A "trivial" case is no evidence for a kernel: the aspect does not apply, or the result is empty,
# so that the kernel's predicate had no chance to decline.
Outcome: TypeAlias = Literal["passed", "declined", "trivial"]


@dataclass(frozen=True, repr=False)
class Case:
    """One case of the conformance kit: sample number `index` of those that the op declares."""

    backend: str
    op: str
    dtype: str
    shape: Shape
    layout: Layout = "contiguous"
    extremes: Extremes = False
    index: int = 0
    aspect: Aspect = "result"

    def sample(self) -> Sample:
        """Return the arguments of the call, on the backend's place."""
        return self._trial().sample

    def check(self) -> None:
        """Run the case in this process, and raise AssertionError if the backend fails it."""
        with under_test(self.backend):
            if self._judge(self._trial()) == "declined":
                raise ValueError(f"{self.backend} has no kernel that takes {self!r}")

    def __repr__(self) -> str:
        given = [(item, getattr(self, item.name)) for item in fields(self)]
        words = [
            repr(value) if item.default is MISSING else f"{item.name}={value!r}"
            for item, value in given
            if value != item.default
        ]
        return f"Case({', '.join(words)})"

    def _samples(self, place: Place) -> Iterator[Sample]:
        info = find_op(self.op)
        sampler = info._raises.samples if self.aspect == "error" and info._raises else info._sampler
        if self.aspect == "expected":
            sampler = NEW_OPS[self.op].expected.samples
        return info._sampled(sampler, self.dtype, self.shape, self.layout, self.extremes, place)

    def _trials(self) -> Iterator[Trial]:
        """Yield a trial for each index, from 0."""
        info, place = find_op(self.op), as_place(find_backend(self.backend).place)
        on_place = None if place == HOST else self._samples(place)
        for number, host_sample in enumerate(self._samples(HOST)):
            sample = host_sample if on_place is None else next(on_place)
            yield Trial(info, sample, host_sample, self.layout, place, as_dtype(self.dtype), number)

    def _trial(self) -> Trial:
        for trial in itertools.islice(self._trials(), self.index, None):
            return trial
        raise ValueError(f"{self.op} has no sample for {self!r}")

    def _judge(self, trial: Trial) -> Outcome:
        """Run one check, within `under_test`. Exceptions other than Mismatch are the backend's."""
        outcome = self._outcome_if_right(trial)
        if outcome == "declined":
            return outcome
        try:
            applied = CHECKS[self.aspect](trial)
        except Mismatch as mismatch:
            raise Mismatch(f"{describe_call(self.op, trial.sample)}: {mismatch}") from None
        if self.aspect == "error":
            self._require_recovery()
        return outcome if applied else "trivial"

    def _outcome_if_right(self, trial: Trial) -> Outcome:
        """Find whether the kernel accepts the call, so that a fallback is not counted as a pass."""
        kernel = find_backend(self.backend)._kernels.get((self.op, as_dtype(self.dtype)))
        if kernel is not None and not kernel.has_predicate:
            return "passed"
        route = explain(trial.info.function, *trial.sample.args, **trial.sample.kwargs)
        if route.op != self.op or not route.candidates:
            return "trivial"
        return "passed" if route.candidates[0].wins else "declined"

    def _require_recovery(self) -> None:
        valid = replace(self, aspect="result", index=0)
        try:
            valid._judge(valid._trial())
        except Exception as error:
            raise Mismatch(f"after an error, a valid call failed: {error}") from error


@contextmanager
def under_test(backend: str) -> Iterator[None]:
    """Choose the backend, and guard outputs. Conversions and gradients' other ops may fall back."""
    _native.set_guarded(True)
    try:
        with use_backend(backend, fallback="allow"):
            yield
    finally:
        _native.set_guarded(False)
