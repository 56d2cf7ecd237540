"""Choosing the kernels to check, and sharing them among workers."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from multiprocessing.connection import wait
from typing import Any

from oarlock import introspect
from oarlock._base.dtypes import ALL, DType, DTypeLike, as_dtype
from oarlock._kit.kernel import Task, check_kernel
from oarlock._kit.report import BackendReport, KernelReport
from oarlock._kit.worker import CannotStart, Worker

_LONGEST_TIMEOUT = 10**6  # Seconds; fits any system's alarm timer.


def check_backend(
    name: str,
    *,
    ops: str | Iterable[str] | None = None,
    dtypes: DTypeLike | Iterable[DTypeLike] | None = None,
    quick: bool = False,
    jobs: int = 1,
    timeout: float = 120,
    progress: Callable[[KernelReport, int, int], None] | None = None,
) -> BackendReport:
    """Compare a backend's kernels with the reference, as `oarlock check` does.

    ops, dtypes: those to check; by default, all.
    quick: takes every op and dtype through fewer shapes.
    jobs: how many worker processes to use. With 0 the kernels run in this one, which suits a
        debugger or a backend from `plugin.register`, but survives no crash or hang.
    timeout: the seconds after which a single case counts as a hang.
    progress: is called with each kernel's report, how many are done, and how many there are.
    """
    if jobs < 0:
        raise ValueError(f"jobs must not be negative, got {jobs}")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise ValueError(f"timeout must be positive and at most {_LONGEST_TIMEOUT}, got {timeout}")
    backend, pairs = introspect.find_backend(name), _selected(ops, dtypes)
    name = backend.name
    if backend.state != "available":
        return BackendReport(name, (), f"it is unavailable: {backend.reason}")
    tasks = [
        Task(name, op, dtype.name, quick)
        for op, dtype in pairs
        if dtype in backend.kernels.get(op, ())
    ]
    reports = {(op, item.name): KernelReport(op, item.name, "unsupported") for op, item in pairs}
    finished = _in_workers(tasks, jobs, timeout) if jobs else (check_kernel(item) for item in tasks)
    try:
        with closing(finished):
            for done, report in enumerate(finished, 1):
                reports[report.op, report.dtype] = report
                if progress is not None:
                    progress(report, done, len(tasks))
    except CannotStart as error:
        return BackendReport(name, (), str(error))
    reason = None
    if all(item.status == "unsupported" for item in reports.values()):
        reason = "it declined every case" if tasks else "it has no kernel for these ops and dtypes"
    return BackendReport(name, tuple(reports.values()), reason)


def _listed(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _selected(ops: object, dtypes: object) -> list[tuple[str, DType]]:
    infos = introspect.ops() if ops is None else map(introspect.find_op, _listed(ops))
    wanted = ALL if dtypes is None else list(map(as_dtype, _listed(dtypes)))
    return [
        (info.name, dtype)
        for info in dict.fromkeys(infos)
        for dtype in info.dtypes
        if info.needs_kernel and dtype in wanted
    ]


def _in_workers(
    tasks: list[Task], jobs: int, timeout: float
) -> Generator[KernelReport, None, None]:
    waiting = tasks[::-1]
    idle = [Worker(timeout) for _ in tasks[:jobs]]
    busy: dict[object, Worker] = {}
    with ExitStack() as cleanup:
        for worker in idle:
            cleanup.callback(worker.stop)
        while waiting or busy:
            while waiting and idle:
                worker = idle.pop()
                worker.begin(waiting.pop())
                busy[worker.connection] = worker
            for connection in wait([worker.connection for worker in busy.values()]):
                idle.append(busy.pop(connection))
                yield idle[-1].finish()
