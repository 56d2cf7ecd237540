"""Checking a case's result, and then timing it in alternating rounds."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import oarlock
from oarlock_cli._bench.cases import Case
from oarlock_cli._bench.libraries import OURS
from oarlock_cli._bench.worker import Worker, WorkerError

_SECONDS_PER_ROUND = 0.06
_PRODUCTS = ("matmul", "linear")
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}
# Enough to show that a peer does the same work, though it may be less exact.
_PEER_TOLERANCE = 2e-2


@dataclass(frozen=True)
class PeerResult:
    """`ratio` is the peer's time over ours. Without a time, `problem` says why."""

    seconds: float | None = None
    ratio: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Result:
    """One entry of the JSON output. docs/cli.md describes the fields."""

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    backend: str
    fallback: bool
    seconds: float
    spread: float
    gb_per_s: float | None
    gflop_per_s: float | None
    peers: dict[str, PeerResult]

    @property
    def ratio_to_fastest(self) -> float | None:
        return min((peer.ratio for peer in self.peers.values() if peer.ratio), default=None)


def _agrees(actual: Any, expected: Any, tolerance: float, slack: float = 1) -> bool:
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind in "biu":
        return bool(np.array_equal(actual, expected))
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    return bool(np.allclose(actual, expected, tolerance, tolerance * slack, equal_nan=True))


def _error_growth(case: Case, results: int) -> float:
    """Rounding errors grow with the root of the number of terms in each result."""
    if case.op in _PRODUCTS or case.op in oarlock.linalg.__all__:
        return math.sqrt(case.shape[-1] + 1)
    return (
        math.sqrt(math.prod(case.shape) / max(results, 1) + 1) if case.op in ("sum", "prod") else 1
    )


def _bytes_in(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_bytes_in, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


def _check_ours(case: Case, worker: Worker, inputs: dict[str, Any]) -> Any:
    worker.ask("load", case.op, case.expressions[OURS], inputs)
    actual, expected = worker.ask("result"), worker.ask("reference")
    tolerance = _TOLERANCES.get(expected.dtype.name, 1e-12)
    slack = _error_growth(case, expected.size)
    if case.op != "empty" and not _agrees(actual, expected, tolerance, slack):
        raise ValueError(
            f"{case.name}: the result differs from the reference's, so it was not timed"
        )
    return expected


def _check_peer(
    case: Case, name: str, worker: Worker, inputs: dict[str, Any], expected: Any
) -> str | None:
    """Return why the peer cannot be timed, or None."""
    if case.expressions[name] is None:
        return "has no such op"
    try:
        worker.ask("load", case.op, case.expressions[name], inputs)
        actual = worker.ask("result")
    except WorkerError as error:
        return str(error).splitlines()[0]
    if case.is_comparable and not _agrees(
        actual, expected, _PEER_TOLERANCE, _error_growth(case, expected.size)
    ):
        return "gives another result"
    return None


def measure(case: Case, workers: Mapping[str, Worker], rounds: int) -> Result:
    inputs = case.make_inputs()
    expected = _check_ours(case, workers[OURS], inputs)
    backends, fallback = workers[OURS].ask("kernels")
    problems = {
        name: _check_peer(case, name, worker, inputs, expected)
        for name, worker in workers.items()
        if name != OURS
    }
    times: dict[str, list[float]] = {name: [] for name in workers if not problems.get(name)}
    for _ in range(rounds):
        for name, runs in times.items():
            runs += [run / case.calls for run in workers[name].ask("time", _SECONDS_PER_ROUND)]

    best = {name: min(runs) for name, runs in times.items()}
    seconds = best[OURS]
    is_product = case.op in _PRODUCTS
    moves_data = backends and not is_product and case.calls == 1
    traffic = sum(map(_bytes_in, [*inputs.values(), expected]))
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
        gflop_per_s=2 * expected.size * case.shape[-1] / seconds / 1e9 if is_product else None,
        peers={
            name: PeerResult(problem=problem)
            if problem
            else PeerResult(best[name], best[name] / seconds)
            for name, problem in problems.items()
        },
    )
