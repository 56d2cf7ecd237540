"""Running all the cases of one kernel, in this process."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from oarlock import _native
from oarlock._base.dtypes import as_dtype
from oarlock._declare.catalog import find_op
from oarlock._dispatch.discovery import find_backend
from oarlock._kit import compiled, random_graphs
from oarlock._kit.case import Case, Outcome, under_test
from oarlock._kit.compare import Mismatch
from oarlock._kit.plan import batches
from oarlock._kit.report import Fault, KernelReport, Status

# A device that can run none of so many cases lacks a part of the decomposition.
_MOST_DECLINED_AT_FIRST = 12


class Task(NamedTuple):
    backend: str
    op: str
    dtype: str
    quick: bool
    large: bool = False
    decomposed: bool = False
    compiled: bool = False


def check_kernel(task: Task, announce: Callable[[Case], None] = lambda case: None) -> KernelReport:
    """Call `announce` before each case starts, even before its sample is made."""
    if task.op == random_graphs.NAME:
        return _checked_graphs(task, announce)
    report = _checked(task, announce)
    if report.status == "failed" and task.op != "clone" and _has_faulty_clone(task):
        # It packs operands and makes writes for the other kernels, which are not to blame.
        with _without_clone(task.backend):
            again = _checked(task, announce)
        # If it now fails sooner, the first failure was its own, and has left some state behind.
        return report if again.status == "failed" and again.cases < report.cases else again
    return report


def _checked(task: Task, announce: Callable[[Case], None]) -> KernelReport:
    backend, op, dtype, quick, large, decomposed, is_compiled = task
    outcomes: Counter[Outcome] = Counter()
    if is_compiled:
        planned = compiled.batches(find_op(op), as_dtype(dtype), quick)
    else:
        planned = batches(find_op(op), as_dtype(dtype), quick, large, decomposed)
    with under_test(backend):
        for batch in planned:
            shape, layout, extremes, aspect, limit = batch
            trials = None
            for index in itertools.islice(itertools.count(), limit):
                case = Case(
                    backend,
                    op,
                    dtype,
                    shape,
                    layout,
                    extremes,
                    index,
                    aspect,
                    decomposed,
                    is_compiled,
                )
                announce(case)
                try:
                    trials = trials or case._trials()
                    if (trial := next(trials, None)) is None:
                        break
                    outcomes[case._judge(trial)] += 1
                except Exception as error:
                    return _failure(case, outcomes, error)
            if batch is compiled.PROBES[-1] and outcomes["declined"] and not outcomes["passed"]:
                break
            if decomposed and not outcomes["passed"]:
                has_kernel = (op, as_dtype(dtype)) in find_backend(backend)._kernels
                if not has_kernel and outcomes["declined"] >= _MOST_DECLINED_AT_FIRST:
                    break
    return _success(task, outcomes)


def _checked_graphs(task: Task, announce: Callable[[Case], None]) -> KernelReport:
    outcomes: Counter[Outcome] = Counter()
    with under_test(task.backend):
        for seed in range(random_graphs.count(as_dtype(task.dtype), task.quick)):
            announce(case := Case(task.backend, task.op, task.dtype, (), index=seed, compiled=True))
            try:
                outcomes[case._judge_graph()] += 1
            except Exception as error:
                return _failure(case, outcomes, error)
    return _success(task, outcomes)


def _success(task: Task, outcomes: Counter[Outcome]) -> KernelReport:
    status: Status = "passed" if outcomes["passed"] else "unsupported"
    counts = outcomes["passed"], outcomes["declined"]
    return KernelReport(task.op, task.dtype, status, *counts, skipped=outcomes["skipped"])


def _failure(case: Case, outcomes: Counter[Outcome], error: Exception) -> KernelReport:
    fault: Fault = "wrong" if isinstance(error, Mismatch) else "exception"
    message = str(error) if fault == "wrong" else f"{type(error).__name__}: {error}"
    counts = outcomes["passed"], outcomes["declined"]
    return KernelReport(case.op, case.dtype, "failed", *counts, fault, message, case)


def _has_faulty_clone(task: Task) -> bool:
    dtypes = [dtype.name for op, dtype in find_backend(task.backend)._kernels if op == "clone"]
    tasks = (Task(task.backend, "clone", name, quick=True) for name in dtypes)
    return any(_checked(item, lambda case: None).status == "failed" for item in tasks)


@contextmanager
def _without_clone(name: str) -> Iterator[None]:
    backend = find_backend(name)
    kernels = backend._kernels
    backend._kernels = {key: kernel for key, kernel in kernels.items() if key[0] != "clone"}
    _native.invalidate_routes()
    try:
        yield
    finally:
        backend._kernels = kernels
        _native.invalidate_routes()
