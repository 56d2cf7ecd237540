"""Choosing the kernels to check, and sharing them among workers."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import wait
from typing import Any, TypeAlias

from oarlock import introspect
from oarlock._base.dtypes import ALL, DType, DTypeLike, as_dtype, int32, int64
from oarlock._base.places import HOST_KIND
from oarlock._declare.catalog import OPS, decomposition_on_devices
from oarlock._kit import random_graphs
from oarlock._kit.kernel import Task, check_kernel
from oarlock._kit.report import BackendReport, KernelReport
from oarlock._kit.worker import CannotStart, Worker
from oarlock._ops.nn.whole_functions import WHOLE_FUNCTIONS

_Progress: TypeAlias = Callable[[KernelReport, int, int], None]
_LONGEST_TIMEOUT = 10**6  # Seconds; fits any system's alarm timer.


def check_backend(
    name: str,
    *,
    ops: str | Iterable[str] | None = None,
    dtypes: DTypeLike | Iterable[DTypeLike] | None = None,
    quick: bool = False,
    large: bool = False,
    jobs: int = 1,
    timeout: float = 120,
    progress: Callable[[KernelReport, int, int], None] | None = None,
) -> BackendReport:
    """Compare a backend's kernels with the reference, as `oarlock check` does.

    ops, dtypes: those to check; by default, all.
    quick: takes every op and dtype through fewer shapes.
    large: adds cases whose offsets pass 2**31, which take many gigabytes and seconds for each op.
    jobs: how many worker processes to use. With 0 the kernels run in this one, which suits a
        debugger or a backend from `plugin.register`, but survives no crash or hang.
    timeout: the seconds after which a single case counts as a hang.
    progress: is called with each kernel's report, how many are done, and how many there are.
        It then counts a device's decompositions, and a compiler's ops, in the same way.

    >>> ol.testing.check_backend("cpu_cpp", ops=["add"], quick=True, jobs=0).status
    'passed'
    """
    if jobs < 0:
        raise ValueError(f"jobs must not be negative, got {jobs}")
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise ValueError(f"timeout must be positive and at most {_LONGEST_TIMEOUT}, got {timeout}")
    ops, dtypes = (None if given is None else list(_listed(given)) for given in (ops, dtypes))
    backend, pairs = introspect.find_backend(name), _selected(ops, dtypes)
    name = backend.name
    if backend.state != "available":
        return BackendReport(name, (), f"it is unavailable: {backend.reason}")
    if backend.limits.index_bits == 32:
        pairs = [(op, x) for op, x in pairs if x is not int64 or int32 not in OPS[op].dtypes]
    tasks = [
        Task(name, op, dtype.name, quick, large)
        for op, dtype in pairs
        if dtype in backend.kernels.get(op, ())
    ]
    reports = {(op, item.name): KernelReport(op, item.name, "unsupported") for op, item in pairs}
    try:
        reports |= {(x.op, x.dtype): x for x in _reports(tasks, jobs, timeout, progress)}
        relied_on = _decompositions(backend, reports.values(), quick)
        ran = [x for x in _reports(relied_on, jobs, timeout, progress) if x.status != "unsupported"]
        compiled = _compiled(
            backend,
            ops,
            dtypes,
            quick,
            partial(_reports, jobs=jobs, timeout=timeout, progress=progress),
        )
    except CannotStart as error:
        return BackendReport(name, (), str(error))
    reason = None
    if not ran and not compiled and all(item.status == "unsupported" for item in reports.values()):
        reason = (
            "it declined every case"
            if tasks or backend.has_compiler
            else "it has no kernel for these ops and dtypes"
        )
    decompositions = tuple(sorted(ran, key=lambda item: (item.op, item.dtype)))
    return BackendReport(
        name, tuple(reports.values()), reason, decompositions, backend.limits, compiled
    )


def _reports(
    tasks: list[Task], jobs: int, timeout: float, progress: _Progress | None
) -> Iterator[KernelReport]:
    finished = _in_workers(tasks, jobs, timeout) if jobs else (check_kernel(item) for item in tasks)
    with closing(finished):
        for done, report in enumerate(finished, 1):
            if progress is not None:
                progress(report, done, len(tasks))
            yield report


def _decompositions(
    backend: introspect.BackendInfo, kernels: Collection[KernelReport], quick: bool
) -> list[Task]:
    """Return those that a device may rely on. None if a kernel failed, as they would too."""
    if backend.place == HOST_KIND or any(item.status == "failed" for item in kernels):
        return []
    usual = "bool", "float32", f"int{backend.limits.index_bits}"
    held = {dtype.name for dtypes in backend.kernels.values() for dtype in dtypes}
    return [
        Task(backend.name, item.op, item.dtype, quick, decomposed=True)
        for item in kernels
        if (item.status == "unsupported" or item.declined)
        and item.dtype in held
        and (item.dtype in usual or not quick)
        and decomposition_on_devices(OPS[item.op], as_dtype(item.dtype))
    ]


def _compiled(
    backend: introspect.BackendInfo,
    ops: object,
    dtypes: object,
    quick: bool,
    run: Callable[[list[Task]], Iterator[KernelReport]],
) -> tuple[KernelReport, ...]:
    """Check a compiler on each op, and if none fails, on random graphs of them."""
    if not backend.has_compiler:
        return ()
    infos = [*introspect.ops(), *map(introspect.find_op, WHOLE_FUNCTIONS)]
    every = [info.name for info in infos if info.needs_kernel or info.operands]
    pairs = _selected(every if ops is None else ops, dtypes, with_views=True)
    task = partial(Task, backend.name, quick=quick, compiled=True)
    is_narrow = backend.limits.index_bits == 32
    found = run([task(op, x.name) for op, x in pairs if not (is_narrow and x is int64)])
    ran = sorted((x for x in found if x.status != "unsupported"), key=lambda x: (x.op, x.dtype))
    if ops is None and all(item.status == "passed" for item in ran):
        names = [x.name for x in random_graphs.DTYPES if any(y.dtype == x.name for y in ran)]
        graphs = run([task(random_graphs.NAME, name) for name in names])
        ran += sorted((x for x in graphs if x.status != "unsupported"), key=lambda x: x.dtype)
    return tuple(ran)


def _listed(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _selected(ops: object, dtypes: object, with_views: bool = False) -> list[tuple[str, DType]]:
    infos = introspect.ops() if ops is None else map(introspect.find_op, _listed(ops))
    wanted = ALL if dtypes is None else list(map(as_dtype, _listed(dtypes)))
    return [
        (info.name, dtype)
        for info in dict.fromkeys(infos)
        for dtype in info.dtypes
        if (info.needs_kernel or with_views) and dtype in wanted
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
