"""`oarlock run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import oarlock
from oarlock_cli._models.feeds import accepted, print_inputs
from oarlock_cli._models.options import Request, model_options, open_session
from oarlock_cli._models.outputs import Summary, flattened, save, summary
from oarlock_cli._terminal import format_shape, json_option, one_line, print_json, print_table, warn


@click.command()
@click.argument("model", type=click.Path(path_type=Path, readable=False))
@click.argument("files", nargs=-1, metavar="[[NAME=]FILE]...")
@model_options
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]SHAPE",
    help="The shape of a made-up input, such as x=1x3x640x640.",
)
@click.option("--backend", metavar="NAME", help="The backend to try first.")
@click.option(
    "--output",
    "--save",
    "-o",
    "target",
    type=click.Path(path_type=Path, readable=False),
    help="Save the outputs: in a .npz file, in a .npy file if there is one, or else in a folder.",
)
@json_option
def run(
    model: Path,
    files: tuple[str, ...],
    inputs: tuple[str, ...],
    lengths: tuple[str, ...],
    device: str | None,
    shapes: tuple[str, ...],
    backend: str | None,
    target: Path | None,
    as_json: bool,
) -> None:
    """Run an ONNX MODEL once, and sum up its outputs. Inputs that are not given are made up."""
    request = Request(model, inputs + files, shapes, lengths, backend, device)
    with request.chosen() as (backend, place):
        session, description = request.opened(open_session)

        def outputs_and_fallbacks(feed: dict[str, Any]) -> tuple[list[Any], list[str]]:
            with oarlock.profile() as recording:
                outputs = session.run(None, feed)
            return outputs, sorted({row.op for row in recording.rows if row.fallbacks})

        found = accepted(request, description, outputs_and_fallbacks)
    outputs, fallbacks = found.outputs
    arrays = list(flattened((item.name for item in description.outputs), outputs))
    read = [str(model), *(item.source for item in found.inputs if not item.made_up)]
    places = [None] * len(arrays) if target is None else save(arrays, target, keep=read)
    summaries = [summary(*pair, where) for pair, where in zip(arrays, places, strict=True)]
    if as_json:
        print_json(
            {
                "model": str(model),
                "backend": backend,
                "place": place,
                "fallbacks": fallbacks,
                "inputs": list(map(asdict, found.inputs)),
                "outputs": list(map(asdict, summaries)),
            }
        )
    else:
        except_for = f", with fallbacks for {', '.join(fallbacks)}" * bool(fallbacks)
        click.echo(one_line(f"{model} on {place} ran on {backend}{except_for}") + "\n")
        print_inputs(found.inputs)
        _print_outputs(summaries, target is not None)
    for item in summaries:
        if item.not_finite:
            warn(f"{item.not_finite} values of the output {item.name!r} are NaN or infinite")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _print_outputs(summaries: list[Summary], are_saved: bool) -> None:
    rows = [
        [
            item.name,
            item.dtype,
            format_shape(item.shape),
            *[item.saved_as or ""] * are_saved,
            " ".join(map(_number, item.first)),
            *map(_number, (item.min, item.max, item.mean)),
        ]
        for item in summaries
    ]
    texts = ["output", "dtype", "shape", *["saved as"] * are_saved, "first values"]
    print_table([*texts, "min", "max", "mean"], rows, text_columns=len(texts))
