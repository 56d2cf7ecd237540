"""What `oarlock bench MODEL` prints."""

import itertools
from dataclasses import asdict

import click

import oarlock
from oarlock_cli._bench.engines import ENGINES
from oarlock_cli._bench.load import TOO_BUSY
from oarlock_cli._bench.model import EngineResult, ModelResult
from oarlock_cli._models.feeds import print_inputs
from oarlock_cli._models.kernels import print_kernels, seconds_in
from oarlock_cli._terminal import duration, one_line, print_json, print_table, warn


def report_model(result: ModelResult, as_json: bool) -> None:
    if as_json:
        print_json([asdict(result)])
    else:
        _print_tables(result)
    for name in dict.fromkeys([*result.peers, *ENGINES]):
        peer = result.peers.get(name, EngineResult(problem="it is not installed"))
        if peer.problem:
            checked = f" (they {peer.outputs})" * (peer.outputs in ("agree", "differ"))
            click.echo(f"{name} was not timed: {one_line(peer.problem)}{checked}", err=as_json)
        if peer.outputs == "differ":
            warn(f"{name} gives other outputs than {result.backend}: {peer.note}")
    for note in result.notes:
        click.echo(one_line(note), err=True)
    if result.busy and result.busy > TOO_BUSY:
        warn(
            f"the machine is too busy to time: other processes took {result.busy:.0%} "
            "of the cores that oarlock uses"
        )


def _row(name: str, engine: EngineResult) -> list[str]:
    is_measured = engine.difference is not None and engine.outputs != "random"
    return [
        name,
        engine.version or "",
        (engine.outputs or "") + (f" ({engine.difference:.1e})" if is_measured else ""),
        duration(engine.seconds or 0),
        f"+{engine.spread:.0%}",
        f"{engine.ratio:#.3g}x" if engine.ratio else "",
        duration(engine.first_seconds or 0),
    ]


def _print_tables(result: ModelResult) -> None:
    click.echo(f"{one_line(result.model)} on {result.place}, with {result.threads} threads\n")
    print_inputs(result.inputs)
    print_kernels(result.kernels)
    click.echo(f"\nThese kernels took {duration(seconds_in(result.kernels))} in a profiled run.\n")
    ours = EngineResult(
        oarlock.__version__, result.seconds, None, result.spread, result.first_seconds
    )
    engines = {f"oarlock, {result.backend}" + " (with fallbacks)" * result.fallback: ours}
    engines |= {name: item for name, item in result.peers.items() if item.seconds}
    headers = ["engine", "version", "outputs", "time", "spread", "ratio", "first result"]
    print_table(headers, itertools.starmap(_row, engines.items()), text_columns=3)
    click.echo("\nA ratio is the engine's best time over ours: above 1, oarlock is faster.")
    if result.place != "cpu" and len(engines) > 1:
        click.echo("The others ran on the CPU. Our time includes copying inputs and outputs.")
