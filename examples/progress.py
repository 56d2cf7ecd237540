"""A progress bar and a plot for a training loop."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn


def run_steps(step: Callable[[], float], count: int) -> list[float]:
    """Call `step` that many times under a progress bar, and return the losses that it gave."""
    losses = []
    columns = (
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[loss]}"),
    )
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Training", total=count, loss="")
        for _ in range(count):
            losses.append(step())
            progress.update(task, advance=1, loss=f"loss {losses[-1]:.3f}")
    return losses


def _checked_plot(context: click.Context, option: click.Parameter, path: Path) -> Path:
    """Refuse before training what would otherwise fail after it."""
    if find_spec("matplotlib") is None:
        raise click.ClickException('the plot needs matplotlib: pip install ".[examples]"')
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter(f"{path} must end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    return path


plot_option = click.option(
    "--plot",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    default="loss.png",
    show_default=True,
    callback=_checked_plot,
    help="Where to draw the losses.",
)


def plot_losses(losses: list[float], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="Step", ylabel="Cross entropy")
    axes.plot(range(1, len(losses) + 1), losses, linewidth=1)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    try:
        figure.savefig(path)
    except OSError as error:
        raise click.ClickException(f"cannot write the plot: {error}") from None
    click.echo(f"The losses are drawn in {path}")
