"""The conformance kit's reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from oarlock._base.messages import plain
from oarlock._dispatch.limits import Limits
from oarlock._kit.case import Case

Status: TypeAlias = Literal["passed", "failed", "unsupported"]
Fault: TypeAlias = Literal["wrong", "exception", "crash", "hang"]


@dataclass(frozen=True)
class KernelReport:
    """The outcome for one op in one dtype. Its check ends at the first failure.

    It is "unsupported" if the backend has no such kernel, or that declined every case. `cases`
    counts those that the kernel passed. A failure has a `fault`, a `message` and its `case`.
    `skipped` counts the large cases that there was too little memory for.
    """

    op: str
    dtype: str
    status: Status
    cases: int = 0
    declined: int = 0
    fault: Fault | None = None
    message: str | None = None
    case: Case | None = None
    skipped: int = 0

    @property
    def snippet(self) -> str | None:
        """A script that fails in the same way."""
        if self.case is None:
            return None
        return f"from oarlock.testing import Case\n{self.case!r}.check()"

    def __str__(self) -> str:
        heading = f"{self.status.upper()} {self.op} in {self.dtype}"
        if self.snippet is None:
            return heading
        heading += ", as its decomposition" * (self.case is not None and self.case.decomposed)
        heading += ", as compiled" * (self.case is not None and self.case.compiled)
        script = "".join(f"\n    {line}" for line in self.snippet.splitlines())
        return plain(f"{heading}: {self.message}\n  To reproduce:{script}")


@dataclass(frozen=True, repr=False)
class BackendReport:
    """The outcome for each op and dtype that was asked for. Print it for failures and totals.

    `reason` says why nothing could be checked, and is otherwise None. `decompositions` has the ops
    that a device runs as other ops, and `limits` is what the backend declared and was allowed.
    `compiled` has the ops that its compiler supports, and then the "random graphs" of them.
    """

    backend: str
    kernels: tuple[KernelReport, ...]
    reason: str | None = None
    decompositions: tuple[KernelReport, ...] = ()
    limits: Limits = field(default_factory=Limits)
    compiled: tuple[KernelReport, ...] = ()

    @property
    def status(self) -> Literal["passed", "failed", "unchecked"]:
        return "failed" if self.failures else "passed" if self.reason is None else "unchecked"

    @property
    def failures(self) -> list[KernelReport]:
        reports = *self.kernels, *self.decompositions, *self.compiled
        return [item for item in reports if item.status == "failed"]

    @property
    def counts(self) -> dict[str, int]:
        """How many kernels have each status."""
        counts = Counter(item.status for item in self.kernels)
        return {status: counts[status] for status in get_args(Status)}

    def assert_passed(self) -> None:
        """Raise AssertionError if a kernel failed, or if nothing could be checked."""
        __tracebackhide__ = True
        if self.status != "passed":
            raise AssertionError(repr(self))

    def __repr__(self) -> str:
        if self.reason is not None:
            return f"{self.backend}: nothing could be checked: {plain(self.reason)}"
        totals = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        cases = f"{sum(item.cases for item in self.kernels)} cases passed"
        if declined := sum(item.declined for item in self.kernels):
            cases += f", {declined} declined"
        if skipped := sum(item.skipped for item in self.kernels):
            cases += f", {skipped} skipped for want of memory"
        lines = [f"{self.backend}: {totals} ({cases})"]
        if self.decompositions:
            failed = sum(item.status == "failed" for item in self.decompositions)
            passed = len(self.decompositions) - failed
            lines.append(f"The decompositions that it relies on: {passed} passed, {failed} failed")
        if self.compiled:
            failed = sum(item.status == "failed" for item in self.compiled)
            cases = f"{sum(item.cases for item in self.compiled)} cases passed"
            line = f"compiler: {len(self.compiled) - failed} passed, {failed} failed ({cases})"
            has_kernels = any(item.status != "unsupported" for item in self.kernels)
            lines = [*lines, f"Its {line}"] if has_kernels else [f"{self.backend}'s {line}"]
        if limits := str(self.limits):
            lines.append(f"It was held to its declared limits: {limits}")
        return "\n\n".join([*map(str, self.failures), "\n".join(lines)])
