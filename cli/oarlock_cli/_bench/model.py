"""Checking a model's outputs, and then timing it beside other engines."""

import importlib.util
import itertools
import re
import statistics
import textwrap
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import oarlock
from oarlock_cli._bench.agreement import Outputs, difference
from oarlock_cli._bench.engines import ENGINES, ModelSession
from oarlock_cli._bench.libraries import OURS
from oarlock_cli._bench.measure import alternate
from oarlock_cli._bench.worker import Worker, WorkerError
from oarlock_cli._models.description import Description
from oarlock_cli._models.feeds import Input, accepted
from oarlock_cli._models.kernels import Kernel, walk
from oarlock_cli._models.options import Request, open_session
from oarlock_cli._models.outputs import flattened
from oarlock_cli._terminal import BASELINE, format_shape, has_baseline

_SECONDS_PER_ROUND = 0.3
_REFERENCE = "numpy_ref"
_QUANTIZING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention")


@dataclass(frozen=True)
class EngineResult:
    """One entry of `peers` in the JSON. docs/cli.md describes the fields."""

    version: str | None = None
    seconds: float | None = None
    ratio: float | None = None
    spread: float | None = None
    first_seconds: float | None = None
    outputs: str | None = None
    difference: float | None = None
    problem: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class ModelResult:
    """The entry of the JSON output. docs/cli.md describes the fields."""

    name: str
    model: str
    dtype: str
    inputs: tuple[Input, ...]
    backend: str
    place: str
    fallback: bool
    threads: int
    seconds: float
    spread: float
    first_seconds: float
    busy: float | None
    peers: dict[str, EngineResult]
    notes: list[str]
    kernels: list[Kernel]


class _Loaded(NamedTuple):
    worker: Worker
    first_seconds: float
    outputs: Outputs
    is_random: bool


def installed_engines() -> list[str]:
    return [name for name in ENGINES if importlib.util.find_spec(name)]


def measure_model(request: Request, rounds: int) -> ModelResult:
    with request.chosen() as (backend, place):
        session, model = request.opened(open_session)
        found = accepted(request, model, partial(session.run, None))
        del session
    with ExitStack() as stack:

        def load(library: str, backend: str = BASELINE, place: str = "cpu") -> _Loaded:
            worker = stack.enter_context(closing(Worker(library, backend, place, ModelSession)))
            seconds, *runs = worker.ask("load", request.path, found.feed)
            first, second = (_named(model, outputs) for outputs in runs)
            return _Loaded(worker, seconds, first, not difference(first, second).agrees)

        ours = load(OURS, backend, place)
        wanted = {BASELINE: (OURS, BASELINE)} if has_baseline(backend) else {}
        wanted |= {name: (name, BASELINE) for name in installed_engines()}
        others, peers = {}, {}
        for name, arguments in wanted.items():
            try:
                others[name] = load(*arguments)
            except WorkerError as error:
                peers[name] = EngineResult(problem=_gist(str(error)))
        timed = {OURS: ours} | others
        if not others and backend != _REFERENCE:
            others[_REFERENCE] = load(OURS, _REFERENCE)  # Only to check the outputs.
        workers = {name: item.worker for name, item in timed.items()}
        times, busy = alternate(workers, rounds, _SECONDS_PER_ROUND)
        kernels = ours.worker.ask("kernels")
        seconds = min(times[OURS])
        for name, item in others.items():
            peers[name] = _compared(ours, item, seconds, times.get(name))
    shapes = (format_shape(item.shape) for item in found.inputs if item.shape is not None)
    return ModelResult(
        name=f"{request.path.name} {', '.join(shapes)}".strip(),
        model=str(request.path),
        dtype=next((array.dtype.name for _, array in ours.outputs), "none"),
        inputs=found.inputs,
        backend=backend,
        place=place,
        fallback=any(item.fallbacks for item in walk(kernels)),
        threads=oarlock.get_num_threads(),
        seconds=seconds,
        spread=statistics.median(times[OURS]) / seconds - 1,
        first_seconds=ours.first_seconds,
        busy=busy,
        peers=dict(sorted(peers.items())),
        notes=_notes(model, ours, others, peers),
        kernels=kernels,
    )


def _gist(error: str) -> str:
    """OpenVINO puts the places in its source before the cause."""
    cause = re.sub(r"(?m)^(Exception from|Check '.*' failed at) \S+$", "", error)
    return textwrap.shorten(cause, 300, placeholder=" ...") or error


def _named(model: Description, outputs: list[object]) -> Outputs:
    names = [item.name for item in model.outputs]
    if len(outputs) != len(names):
        raise WorkerError(f"it gives {len(outputs)} outputs, not {len(names)}")
    return list(flattened(names, outputs))


def _compared(
    ours: _Loaded, other: _Loaded, seconds: float, times: list[float] | None
) -> EngineResult:
    found = difference(ours.outputs, other.outputs)
    # A backend that alone varies between runs is at fault: the model is not.
    is_random = ours.is_random and other.is_random
    result = EngineResult(
        version=other.worker.ask("version"),
        outputs="agree" if found.agrees else "random" if is_random else "differ",
        difference=found.size,
        note=None if found.agrees else found.words,
    )
    if times is None:
        return replace(result, problem="it is only the reference for the outputs")
    best = min(times)
    spread = statistics.median(times) / best - 1
    return replace(
        result, seconds=best, ratio=best / seconds, spread=spread, first_seconds=other.first_seconds
    )


def _notes(
    model: Description, ours: _Loaded, others: dict[str, _Loaded], peers: dict[str, EngineResult]
) -> list[str]:
    """Say what is known of why outputs differ, or are unchecked."""
    verdicts = {item.outputs for item in peers.values()}
    notes = [] if others else ["No other engine ran it, so the outputs are unchecked."]
    if "random" in verdicts:
        notes.append(
            "The outputs change from run to run, as when a model draws random numbers, so they are "
            "unchecked, and the runs may differ in work. Inputs that turn the noise off would help."
        )
    elif varying := [name for name, item in ({OURS: ours} | others).items() if item.is_random]:
        notes.append(f"The outputs of {' and '.join(varying)} change from run to run.")
    if "differ" not in verdicts:
        return notes
    if any(word in name for name in model.operators for word in _QUANTIZING):
        notes.append(
            "The model rounds its activations to integers, so a difference in the last bit can "
            "become a whole step, and grow from there."
        )
    for (first, a), (second, b) in itertools.combinations(others.items(), 2):
        found = difference(a.outputs, b.outputs)
        verdict = "agree with each other" if found.agrees else f"differ too: {found.words}"
        notes.append(f"{first} and {second} {verdict}.")
    return notes
