"""`oarlock explain`."""

from dataclasses import asdict

import click

import oarlock
from oarlock import introspect
from oarlock_cli._samples import shape_warning, typical_call
from oarlock_cli._terminal import (
    backend_and_place,
    dtype_option,
    json_option,
    print_json,
    shape_option,
    warn,
)


def _without_graph(fields: list[tuple[str, object]]) -> dict[str, object]:
    """A single op has none."""
    return {name: value for name, value in fields if name != "graph"}


@click.command()
@click.argument("op", default="add")
@shape_option
@dtype_option
@click.option("--backend", metavar="NAME", help="The backend to try first.")
@json_option
def explain(
    op: str,
    shape: tuple[int, ...] | None,
    dtype: oarlock.DType | None,
    backend: str | None,
    as_json: bool,
) -> None:
    """Show which backend would run OP (by default add) on a sample, and why."""
    info = introspect.find_op(op)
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
