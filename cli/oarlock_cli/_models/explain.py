"""`oarlock explain MODEL`."""

import textwrap
from dataclasses import asdict, dataclass, replace
from typing import Any

import click

import oarlock
from oarlock import introspect
from oarlock_cli._models.feeds import accepted, print_inputs
from oarlock_cli._models.kernels import Kernel, print_kernels, profiled, seconds_in, walk
from oarlock_cli._models.options import Request, on_device
from oarlock_cli._terminal import (
    BASELINE,
    duration,
    has_baseline,
    one_line,
    plain,
    print_json,
    print_table,
)


@dataclass(frozen=True)
class Lack:
    """One entry of `missing` in the JSON. docs/cli.md describes the fields."""

    op: str
    instead: str
    reason: str | None
    calls: int = 0
    seconds: float = 0.0


def explain_model(request: Request, as_json: bool) -> None:
    # Under any other policy, it could not run what it is to measure.
    with request.chosen(fallback="allow") as (backend, place), oarlock.no_grad():
        layer, model = request.opened(lambda path: oarlock.onnx.load(path))
        found = accepted(request, model, lambda feed: layer(**feed))
        explanation = oarlock.explain(layer, **found.feed)
        kernels = profiled(lambda: layer(**found.feed))
        missing = _missing(kernels, explanation)
        unused = _unused_fusions(request, backend, kernels, found.feed)
    if as_json:
        print_json(
            {
                "model": str(request.path),
                "backend": backend,
                "place": place,
                "inputs": list(map(asdict, found.inputs)),
                "outputs": [{"name": item.name, "declared": str(item)} for item in model.outputs],
                "operators": model.operators,
                "kernels": list(map(asdict, kernels)),
                "missing": list(map(asdict, missing)),
                "unfused": unused,
                "graph": explanation.graph,
            }
        )
        return
    click.echo(f"{one_line(str(request.path))} on {place} runs on {backend}\n")
    print_inputs(found.inputs)
    print_table(["output", "declared"], [[item.name, str(item)] for item in model.outputs], 2)
    counts = ", ".join(f"{one_line(name)}={count}" for name, count in model.operators.items())
    _paragraph(f"Its {sum(model.operators.values())} nodes: {counts or 'none'}.")
    if (graph := explanation.graph or "").startswith("# "):  # Why it has no single plan.
        _paragraph(graph[2:].partition("\n")[0] + ".")
    click.echo()
    print_kernels(kernels)
    _print_missing(backend, missing, seconds_in(kernels) or 1)
    if unused:
        _paragraph(
            f"On {BASELINE} its plan also has {', '.join(unused)}. "
            f"Plans for {backend} would too, if it had kernels for them."
        )


def _paragraph(text: str) -> None:
    click.echo("\n" + textwrap.fill(plain(text), 100))


def _missing(kernels: list[Kernel], explanation: oarlock.Explanation) -> list[Lack]:
    """Return the ops that ran without a kernel of the chosen backend's, the costliest first."""
    lacks: dict[tuple[str, str], Lack] = {}
    for call in explanation.fallbacks:  # Those that are folded never show in a later run.
        reason = None if call.candidates[0].wins else call.candidates[0].reason
        lacks.setdefault((call.op, "fallback"), Lack(call.op, "fallback", reason))
    for item in walk(kernels):
        if item.parts or item.fallbacks:
            key = item.op, "decomposition" if item.parts else "fallback"
            calls = item.calls if item.parts else item.fallbacks
            lack = lacks.get(key) or Lack(*key, None)
            seconds = lack.seconds + item.seconds * calls / item.calls
            lacks[key] = replace(lack, calls=lack.calls + calls, seconds=seconds)
    return sorted(lacks.values(), key=lambda lack: -lack.seconds)


def _unused_fusions(
    request: Request, backend: str, kernels: list[Kernel], feed: dict[str, Any]
) -> list[str]:
    """Return the ops that plans form only for a backend that has them, as this one does not."""
    ops = {item.op for item in walk(kernels)}
    is_compiled = not ops <= {info.name for info in introspect.ops()}
    if is_compiled or not has_baseline(backend):
        return []
    with on_device("cpu"), oarlock.use_backend(BASELINE):
        calls = oarlock.explain(oarlock.onnx.load(request.path), **feed).others
    ops |= introspect.find_backend(backend).kernels.keys()
    theirs = {call.op for call in calls} - ops
    return sorted(op for op in theirs if introspect.find_op(op).decomposition)


def _print_missing(backend: str, missing: list[Lack], total: float) -> None:
    if not missing:
        _paragraph(f"{backend} runs all of it: nothing falls back, and nothing is decomposed.")
        return
    click.echo(f"\nThe kernels that {backend} lacks, the costliest first:\n")
    rows = [
        [
            item.op,
            item.instead + f": {backend} {item.reason}" * (item.reason is not None),
            str(item.calls),
            duration(item.seconds) if item.calls else "-",
            f"{item.seconds / total:.1%}",
        ]
        for item in missing
    ]
    print_table(["op", "runs by", "calls", "time", "share"], rows, text_columns=2)
