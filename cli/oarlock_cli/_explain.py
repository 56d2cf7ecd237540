"""`oarlock explain`."""

from dataclasses import asdict
from pathlib import Path

import click

import oarlock
from oarlock import introspect
from oarlock_cli._models.explain import explain_model
from oarlock_cli._models.options import Request, model_options, names_a_model, refuse_options
from oarlock_cli._samples import shape_warning, typical_call
from oarlock_cli._terminal import (
    backend_and_place,
    dtype_option,
    json_option,
    parse_shape,
    print_json,
    shape_option,
    warn,
)


def _without_graph(fields: list[tuple[str, object]]) -> dict[str, object]:
    """A single op has none."""
    return {name: value for name, value in fields if name != "graph"}


@click.command()
@click.argument("op", default="add", metavar="[OP | MODEL]")
@shape_option
@dtype_option
@click.option("--backend", metavar="NAME", help="The backend to try first.")
@model_options
@json_option
def explain(
    op: str,
    shapes: tuple[str, ...],
    dtype: oarlock.DType | None,
    backend: str | None,
    inputs: tuple[str, ...],
    lengths: tuple[str, ...],
    device: str | None,
    as_json: bool,
) -> None:
    """Show which backend would run OP (by default add) on a sample, and why.

    For an ONNX MODEL, show its inputs, its ops, who runs each, and the kernels that are missing.
    """
    if names_a_model(op):
        refuse_options("is for an op, not for a model", dtype=dtype)
        explain_model(Request(Path(op), inputs, shapes, lengths, backend, device), as_json)
        return
    shape = parse_shape(shapes[-1]) if shapes else None
    info = introspect.find_op(op)
    refuse_options("is for a model, not for an op", input=inputs, length=lengths, device=device)
    backend, place = backend_and_place(backend)
    _, sample, used = typical_call(info, dtype, [(4, 4) if shape is None else shape], place)
    if shape is not None and used != shape:
        warn(shape_warning(info.name, shape, used))
    with oarlock.use_backend(backend):
        explanation = oarlock.explain(info.function, *sample.args, **sample.kwargs)
    if as_json:
        print_json(asdict(explanation, dict_factory=_without_graph))
    else:
        click.echo(explanation)
