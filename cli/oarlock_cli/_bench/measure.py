"""Checking a case's result, and then timing it in alternating rounds."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import oarlock
from oarlock_cli._bench import agreement, load
from oarlock_cli._bench.cases import Case
from oarlock_cli._bench.libraries import OURS
from oarlock_cli._bench.spellings import UNCOMPARABLE, compared
from oarlock_cli._bench.worker import Worker, WorkerError
from oarlock_cli._samples import Shape
from oarlock_cli._terminal import BASELINE

_SECONDS_PER_ROUND = 0.06
_PRODUCTS = ("matmul", "linear")
# Enough to show that a peer does the same work, though it may be less exact. It is relative to an
# element plus the mean of all, since a peer may round each step of a sum whose terms cancel.
_PEER_TOLERANCE = 2e-2
_PEER_TOLERANCE_IN_BFLOAT16 = 1e-1


@dataclass(frozen=True)
class PeerResult:
    """`ratio` is the peer's time over ours. Without a time, `problem` says why."""

    seconds: float | None = None
    ratio: float | None = None
    problem: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Result:
    """One entry of the JSON output. docs/cli.md describes the fields."""

    name: str
    op: str
    shape: Shape
    dtype: str
    backend: str
    fallback: bool
    seconds: float
    spread: float
    gb_per_s: float | None
    gflop_per_s: float | None
    peers: dict[str, PeerResult]
    operand_shapes: list[Shape] = field(default_factory=list)
    result_shapes: list[Shape] = field(default_factory=list)
    calls: int = 1
    busy: float | None = None

    @property
    def ratio_to_fastest(self) -> float | None:
        ratios = (peer.ratio for name, peer in self.peers.items() if name != BASELINE)
        return min(filter(None, ratios), default=None)


def _difference(theirs: Any, ours: Any) -> str | None:
    """Say how a peer's result differs from ours, if by more than rounding explains."""
    if theirs.shape != ours.shape:
        return f"of shape {theirs.shape}, not {ours.shape}"
    if ours.dtype.kind in "biu":
        agrees = theirs == ours
    else:
        tolerance = (
            _PEER_TOLERANCE_IN_BFLOAT16 if ours.dtype.name == "bfloat16" else _PEER_TOLERANCE
        )
        wide = np.complex128 if "c" in (ours.dtype.kind, theirs.dtype.kind) else np.float64
        theirs, ours = theirs.astype(wide), ours.astype(wide)
        typical = np.sum(np.abs(ours) / max(ours.size, 1), where=np.isfinite(ours))
        agrees = np.isclose(theirs, ours, tolerance, tolerance * typical, equal_nan=True)
    if np.all(agrees):
        return None
    first = np.argmin(agrees)
    return f"with {theirs.flat[first].item():.6g} for our {ours.flat[first].item():.6g}"


def _bytes_in(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_bytes_in, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


def _fault_beside_reference(worker: Worker) -> str | None:
    found = agreement.difference(
        *(
            [("result", item) for item in worker.ask(ask)]
            for ask in ("reference_results", "results")
        )
    )
    return None if found.agrees else found.words


def _check_ours(
    case: Case, worker: Worker, inputs: dict[str, Any]
) -> tuple[list[Shape], list[Any]]:
    """Return the operands' shapes and the results, which have been checked."""
    worker.ask("load", case.op, case.expressions[OURS], inputs, case.setups.get(OURS, ""))
    if case.checked_as is None:
        shapes, fault = [case.shape], _fault_beside_reference(worker)
    else:
        shapes, fault = worker.ask("check", case.checked_as, case.dtype)
    if fault is not None and case.op != "empty":
        raise ValueError(
            f"{case.name}: the result differs from the reference's, so it was not timed: {fault}"
        )
    return shapes, worker.ask("results")


def _check_peer(
    case: Case, name: str, worker: Worker, inputs: dict[str, Any], ours: list[Any]
) -> PeerResult:
    """Find whether the peer can be timed, and whether its work is quite the same."""
    library = OURS if name == BASELINE else name
    if (expression := case.expressions[library]) is None:
        return PeerResult(problem="has no such op that bench knows of")
    try:
        worker.ask("load", case.op, expression, inputs, case.setups.get(library, ""))
        theirs = worker.ask("results")
    except WorkerError as error:
        return PeerResult(problem=str(error).splitlines()[0])
    if case.op not in UNCOMPARABLE:
        for difference in map(_difference, compared(case.op, theirs), compared(case.op, ours)):
            if difference:
                return PeerResult(problem=f"gives another result, {difference}")
    if (given := theirs[0].dtype.name) != ours[0].dtype.name:
        return PeerResult(note=f"gives {given}, not {ours[0].dtype.name}")
    return PeerResult()


def _usage(workers: list[Worker]) -> load.Usage | None:
    return load.usage(time.process_time() + sum(item.ask("cpu_seconds") for item in workers))


def alternate(
    workers: Mapping[str, Worker], rounds: int, seconds: float
) -> tuple[dict[str, list[float]], float | None]:
    """Return each one's times, and the share of the cores that other processes took meanwhile."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    before = _usage(list(workers.values()))
    for _ in range(rounds):
        for name, worker in workers.items():
            times[name] += worker.ask("time", seconds)
    after = _usage(list(workers.values()))
    return times, load.busy_share(before, after, oarlock.get_num_threads())


def measure(case: Case, workers: Mapping[str, Worker], rounds: int) -> Result:
    inputs = case.make_inputs()
    operand_shapes, results = _check_ours(case, workers[OURS], inputs)
    backends, fallback = workers[OURS].ask("kernels")
    peers = {
        name: _check_peer(case, name, worker, inputs, results)
        for name, worker in workers.items()
        if name != OURS
    }
    timed = [OURS, *(name for name, peer in peers.items() if not peer.problem)]
    totals, busy = alternate({name: workers[name] for name in timed}, rounds, _SECONDS_PER_ROUND)
    times = {name: [run / case.calls for run in runs] for name, runs in totals.items()}

    best = {name: min(runs) for name, runs in times.items()}
    seconds = best[OURS]
    is_product = case.op in _PRODUCTS
    moves_data = backends and not is_product and case.calls == 1 and case.checked_as
    traffic = sum(map(_bytes_in, [*inputs.values(), results]))
    return Result(
        name=case.name,
        op=case.op,
        shape=case.shape,
        dtype=case.dtype,
        backend="+".join(backends) or "core",
        fallback=fallback,
        seconds=seconds,
        spread=statistics.median(times[OURS]) / seconds - 1,
        gb_per_s=traffic / seconds / 1e9 if moves_data else None,
        gflop_per_s=2 * results[0].size * case.shape[-1] / seconds / 1e9 if is_product else None,
        peers={
            name: peer
            if peer.problem
            else replace(peer, seconds=best[name], ratio=best[name] / seconds)
            for name, peer in peers.items()
        },
        operand_shapes=operand_shapes,
        result_shapes=[item.shape for item in results],
        calls=case.calls,
        busy=busy,
    )
