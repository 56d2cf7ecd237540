"""One check of one call, identified so that any process can reproduce it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import MISSING, dataclass, fields, replace
from functools import partial
from typing import Literal, TypeAlias

from oarlock import _native
from oarlock._base.dtypes import as_dtype, int64
from oarlock._base.places import HOST, Place, as_place, held_as
from oarlock._declare.samples import Extremes, Layout, Sample, Shape
from oarlock._dispatch.choice import use_backend
from oarlock._dispatch.discovery import find_backend, find_op
from oarlock._dispatch.explain import explain
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._dispatch.routing import NoKernelError
from oarlock._kit import compiled, random_graphs
from oarlock._kit.arguments import describe_call
from oarlock._kit.aspects import CHECKS, Aspect
from oarlock._kit.compare import Mismatch
from oarlock._kit.trial import Trial

# A "trivial" case is no evidence for a kernel: the aspect does not apply, or the result is empty,
# so that the kernel's predicate had no chance to decline. One is "skipped" for want of memory.
Outcome: TypeAlias = Literal["passed", "declined", "trivial", "skipped"]


@dataclass(frozen=True, repr=False)
class Case:
    """One case of the conformance kit: sample number `index` of those that the op declares.

    With `decomposed`, it is for the decomposition that a device runs where it has no kernel. With
    `compiled` it is for the backend's compiler, and `index` is the seed if `op` is "random graphs".
    """

    backend: str
    op: str
    dtype: str
    shape: Shape
    layout: Layout = "contiguous"
    extremes: Extremes = False
    index: int = 0
    aspect: Aspect = "result"
    decomposed: bool = False
    compiled: bool = False

    def sample(self) -> Sample:
        """Return the arguments of the call, on the backend's place."""
        return self._trial().sample

    def check(self) -> None:
        """Run the case in this process, and raise AssertionError if the backend fails it."""
        with under_test(self.backend):
            outcome = self._judge_graph() if self._is_graph else self._judge(self._trial())
        if outcome == "declined":
            runner = "compiler" if self.compiled else "kernel"
            raise ValueError(f"{self.backend} has no {runner} that takes {self!r}")
        if outcome == "skipped":
            raise MemoryError(f"there is too little memory for {self!r}")

    def __repr__(self) -> str:
        given = [(item, getattr(self, item.name)) for item in fields(self)]
        words = [
            repr(value) if item.default is MISSING else f"{item.name}={value!r}"
            for item, value in given
            if value != item.default
        ]
        return f"Case({', '.join(words)})"

    @property
    def _is_graph(self) -> bool:
        return self.compiled and self.op == random_graphs.NAME

    def _judge_graph(self) -> Outcome:
        backend = find_backend(self.backend)
        if backend._compiler is None:
            return "declined"
        place, dtype = as_place(backend.place), as_dtype(self.dtype)
        graph = random_graphs.RandomGraph(backend._compiler, place, dtype, self.index)
        return "passed" if graph.check(backend.limits) else "declined"

    def _samples(self, place: Place, seed: int = 0) -> Iterator[Sample]:
        info = find_op(self.op)
        sampler = info._raises.samples if self.aspect == "error" and info._raises else info._sampler
        if self.aspect == "expected":
            sampler = NEW_OPS[self.op].expected.samples
        return info._sampled(
            sampler, self.dtype, self.shape, self.layout, self.extremes, place, seed
        )

    def _trials(self) -> Iterator[Trial]:
        """Yield a trial for each index, from 0."""
        info, backend, dtype = find_op(self.op), find_backend(self.backend), as_dtype(self.dtype)
        place = as_place(backend.place)
        limits = replace(backend.limits, index_bits=8 * held_as(int64, place).itemsize)
        on_place = None if place == HOST else self._samples(place)
        for number, host_sample in enumerate(self._samples(HOST)):
            sample = host_sample if on_place is None else next(on_place)
            other = partial(self._reseeded, number)
            yield Trial(info, sample, host_sample, self.layout, place, dtype, number, limits, other)

    def _reseeded(self, number: int) -> Sample | None:
        return next(itertools.islice(self._samples(HOST, seed=1), number, None), None)

    def _trial(self) -> Trial:
        for trial in itertools.islice(self._trials(), self.index, None):
            return trial
        raise ValueError(f"{self.op} has no sample for {self!r}")

    def _judge(self, trial: Trial) -> Outcome:
        """Run one check, within `under_test`. Exceptions other than Mismatch are the backend's."""
        outcome = "passed" if self.compiled else self._outcome_if_right(trial)
        if outcome == "declined":
            return outcome
        try:
            with use_backend(None, fallback="error") if self.decomposed else nullcontext():
                applied = self._applied(trial)
        except Mismatch as mismatch:
            raise Mismatch(f"{describe_call(self.op, trial.sample)}: {mismatch}") from None
        except NoKernelError:
            if not self.decomposed:
                raise
            return "declined"
        except MemoryError:
            if self.aspect not in ("far", "large"):
                raise
            return "skipped"
        if applied is None:
            return "declined"
        if self.aspect == "error":
            self._require_recovery()
        return outcome if applied else "trivial"

    def _applied(self, trial: Trial) -> bool | None:
        """Return whether the check applied, or None if a compiler declined it."""
        if not self.compiled:
            return CHECKS[self.aspect](trial)
        compiler = find_backend(self.backend)._compiler
        return compiler and compiled.judge(compiler, trial, self.aspect)

    def _outcome_if_right(self, trial: Trial) -> Outcome:
        """Find whether the kernel accepts the call, so that a fallback is not counted as a pass."""
        kernel = find_backend(self.backend)._kernels.get((self.op, as_dtype(self.dtype)))
        if self.decomposed and kernel is None:
            return "trivial" if 0 in self.shape else "passed"
        if kernel is not None and not kernel.has_predicate:
            return "declined" if self.decomposed else "passed"
        route = explain(trial.info.function, *trial.sample.args, **trial.sample.kwargs)
        if route.op != self.op or not route.candidates:
            return "trivial"
        return "passed" if route.candidates[0].wins != self.decomposed else "declined"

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
