"""The table that `oarlock bench` prints, and its notes."""

import statistics
from collections.abc import Sequence

import click

from oarlock_cli._bench.load import TOO_BUSY
from oarlock_cli._bench.measure import Result
from oarlock_cli._terminal import duration, format_shape, plain, print_table

_MOST_CREDIT = 4


def _rate(result: Result) -> str:
    for rate, unit in ((result.gflop_per_s, "GFLOP/s"), (result.gb_per_s, "GB/s")):
        if rate is not None:
            return f"{rate:{'.1f' if rate >= 1 else '.2g'}} {unit}"
    return ""


def shapes_of(result: Result) -> str:
    operands, results = (
        ", ".join(map(format_shape, shapes))
        for shapes in (result.operand_shapes, result.result_shapes)
    )
    return "up to " * (result.calls > 1) + f"{operands} -> {results}".lstrip()


def busy_warning(results: Sequence[Result]) -> str | None:
    shares = [item.busy for item in results if item.busy and item.busy > TOO_BUSY]
    if not shares:
        return None
    return (
        f"the machine is too busy to time: in {len(shares)} of {len(results)} cases, other "
        f"processes took up to {max(shares):.0%} of the cores that oarlock uses"
    )


def print_report(results: Sequence[Result], versions: dict[str, str], threads: int) -> None:
    peers = list(results[0].peers)
    rows = [
        [
            result.name,
            shapes_of(result),
            result.dtype,
            result.backend + " (fallback)" * result.fallback,
            duration(result.seconds),
            f"+{result.spread:.0%}",
            _rate(result),
            *(f"{peer.ratio:.2f}x" if peer.ratio else "-" for peer in result.peers.values()),
        ]
        for result in results
    ]
    print_table(
        ["case", "shapes", "dtype", "backend", "time", "spread", "rate", *peers],
        rows,
        text_columns=4,
    )
    click.echo("\nA ratio is the peer's best time over ours: above 1, oarlock is faster.")
    ratios = [ratio for result in results if (ratio := result.ratio_to_fastest)]
    if len(ratios) > 1:
        mean, lowest = statistics.geometric_mean(ratios), min(ratios)
        click.echo(
            f"Beside each case's fastest peer: geometric mean {mean:.2f}x, lowest {lowest:.2f}x."
        )
        if max(ratios) > _MOST_CREDIT:
            capped = statistics.geometric_mean(min(ratio, _MOST_CREDIT) for ratio in ratios)
            click.echo(f"With no case counting for more than {_MOST_CREDIT}x, it is {capped:.2f}x.")
    click.echo(", ".join(map(" ".join, versions.items())) + f"; oarlock used {threads} threads.")
    for result in results:
        for name, peer in result.peers.items():
            if peer.problem:
                click.echo(f"{name} was not timed on {result.name}: {plain(peer.problem)}")
            elif peer.note:
                click.echo(f"On {result.name}, {name} {peer.note}")
