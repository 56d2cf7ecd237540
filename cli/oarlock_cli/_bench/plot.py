"""Plots time against size, with the machine's roofline (bandwidth and FLOP rate)."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

import oarlock
from oarlock_cli._bench.cases import Case, op_case
from oarlock_cli._bench.measure import Result
from oarlock_cli._bench.report import busy_warning, shapes_of
from oarlock_cli._terminal import format_shape

_MOST_SIZES = 7
_SMALLEST = 16  # Elements.
_BEYOND_CACHES = (2**24,)
_SQUARE = (1536, 1536)
_COLUMNS = 3


class Limits(NamedTuple):
    """The best rates that any library reached."""

    gb_per_s: float
    gflop_per_s: float


def check_target(path: Path) -> None:
    """Validate the plot's path before any time is spent on benchmarks."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise click.ClickException("--plot needs matplotlib: pip install 'oarlock[plot]'") from None
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot must end in .png, .svg, .pdf or the like, got {str(path)!r}")
    if not path.parent.is_dir():
        raise ValueError(f"--plot: there is no folder {str(path.parent)!r}")


def shapes_up_to(largest: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return shapes of the same proportions, evenly spaced on a logarithmic axis."""
    size = math.prod(largest)
    if size <= _SMALLEST:
        raise ValueError(
            f"--plot needs a --shape of over {_SMALLEST} elements, the largest to time"
        )
    long_axes = sum(length > 1 for length in largest)
    shrink = (_SMALLEST / size) ** (1 / long_axes / (_MOST_SIZES - 1))
    steps = reversed(range(_MOST_SIZES))
    shapes = (tuple(max(1, round(length * shrink**step)) for length in largest) for step in steps)
    return list(dict.fromkeys(shapes))


def limit_cases(dtype: oarlock.DType | None) -> list[Case]:
    return [
        op_case("add", [_BEYOND_CACHES], None),
        op_case("sum", [_BEYOND_CACHES], None),
        op_case("matmul", [_SQUARE], dtype if dtype is oarlock.float64 else None),
    ]


def limits_from(probes: Sequence[Result], plotted: Sequence[Result]) -> Limits:
    """Take only the FLOP rate from the plotted cases, since their data may fit in a cache."""

    def best(field: str, results: Sequence[Result]) -> float:
        rates = ((getattr(item, field) or 0, item.ratio_to_fastest or 1) for item in results)
        return max(rate / min(ratio, 1) for rate, ratio in rates)

    return Limits(best("gb_per_s", probes), best("gflop_per_s", [*probes, *plotted]))


def draw(results: Sequence[Result], limits: Limits, path: Path) -> None:
    from matplotlib.figure import Figure

    ops = list(dict.fromkeys(result.op for result in results))
    columns, rows = min(len(ops), _COLUMNS), math.ceil(len(ops) / _COLUMNS)
    figure = Figure(figsize=(4.5 * columns, 3.6 * rows), layout="constrained")
    for number, op in enumerate(ops, 1):
        own = sorted((item for item in results if item.op == op), key=_size)
        _draw_op(figure.add_subplot(rows, columns, number), own, limits)
    if warning := busy_warning(results):
        figure.suptitle(f"Warning: {warning}", color="C3", fontsize="small", wrap=True)
    try:
        figure.savefig(path)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None


def _size(result: Result) -> int:
    return math.prod(result.shape)


def _draw_op(axes: Any, results: Sequence[Result], limits: Limits) -> None:
    sizes = list(map(_size, results))
    first = results[0]
    ours = [result.seconds for result in results]
    backends = ", ".join(dict.fromkeys(result.backend for result in results))
    axes.loglog(sizes, ours, "o-", label=f"oarlock ({backends})", linewidth=2, zorder=3)
    for number, name in enumerate(first.peers, 1):
        if any(result.peers[name].seconds for result in results):
            seconds = [result.peers[name].seconds or math.nan for result in results]
            axes.loglog(sizes, seconds, ".-", label=name, color=f"C{number}")
    lowest = axes.get_ylim()[0]  # The roofline falls far below any call's overhead.
    for field, label in [
        ("gb_per_s", "memory beyond the caches, {:.0f} GB/s"),
        ("gflop_per_s", "best matrix product, {:.0f} GFLOP/s"),
    ]:
        if all(getattr(result, field) for result in results):
            limit = getattr(limits, field)
            seconds = [result.seconds * getattr(result, field) / limit for result in results]
            axes.loglog(sizes, seconds, "k--", label=label.format(limit), linewidth=1)
    axes.set(title=f"{first.op}, {first.dtype}", ylabel="seconds")
    axes.set_xlabel(f"shape; the last is {shapes_of(results[-1])}", fontsize="small", wrap=True)
    labels = [format_shape(result.shape) for result in results]
    axes.set_xticks(sizes, labels, rotation=30, horizontalalignment="right", fontsize="small")
    axes.set_xticks([], minor=True)
    axes.set_ylim(bottom=lowest)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", loc="upper left")
