"""Running all the cases of one kernel, in this process."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from oarlock._base.dtypes import as_dtype
from oarlock._declare.catalog import find_op
from oarlock._kit.case import Case, Outcome, under_test
from oarlock._kit.compare import Mismatch
from oarlock._kit.plan import batches
from oarlock._kit.report import Fault, KernelReport, Status


class Task(NamedTuple):
    backend: str
    op: str
    dtype: str
    quick: bool


def check_kernel(task: Task, announce: Callable[[Case], None] = lambda case: None) -> KernelReport:
    """Call `announce` before each case starts, even before its sample is made."""
    backend, op, dtype, quick = task
    outcomes: Counter[Outcome] = Counter()
    with under_test(backend):
        for shape, layout, extremes, aspect, limit in batches(find_op(op), as_dtype(dtype), quick):
            trials = None
            for index in itertools.islice(itertools.count(), limit):
                case = Case(backend, op, dtype, shape, layout, extremes, index, aspect)
                announce(case)
                try:
                    trials = trials or case._trials()
                    if (trial := next(trials, None)) is None:
                        break
                    outcomes[case._judge(trial)] += 1
                except Exception as error:
                    return _failure(case, outcomes, error)
    status: Status = "passed" if outcomes["passed"] else "unsupported"
    return KernelReport(op, dtype, status, outcomes["passed"], outcomes["declined"])


def _failure(case: Case, outcomes: Counter[Outcome], error: Exception) -> KernelReport:
    fault: Fault = "wrong" if isinstance(error, Mismatch) else "exception"
    message = str(error) if fault == "wrong" else f"{type(error).__name__}: {error}"
    counts = outcomes["passed"], outcomes["declined"]
    return KernelReport(case.op, case.dtype, "failed", *counts, fault, message, case)
