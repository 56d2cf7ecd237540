"""What the commands share: errors, options and output."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

import oarlock
from oarlock import introspect

# What the library raises for bad input.
USER_ERRORS = (ValueError, TypeError, IndexError, ArithmeticError, MemoryError, RuntimeError)
# The backend that others are compared with.
BASELINE = "cpu_cpp"


def plain(text: str) -> str:
    """Escape terminal control characters in text that may come from a plugin or a file."""
    return re.sub(r"[^ -~\n]", lambda found: repr(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return plain(text).replace("\n", r"\n")


class Commands(click.Group):
    """Reports the library's errors as one message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort):  # Both are RuntimeErrors.
            raise
        except USER_ERRORS as error:
            raise click.ClickException(plain(str(error) or type(error).__name__)) from None


def parse_shape(text: str) -> tuple[int, ...]:
    """Read 2x3, 2,3 or (2, 3). `()` is the shape of a 0-D tensor."""
    inner = re.sub(r"^\((.*?),?\s*\)$|^\[(.*)\]$", r"\1\2", text.strip()).strip()
    # One kind of separator and no leading zeros, since 2,500x3 and 1,024 have two readings.
    separator = "," if "," in inner else r"[xX\u00d7*\s]"
    lengths = re.split(rf"\s*{separator}\s*", inner) if inner else []
    if not text.strip() or not all(re.fullmatch(r"0|[1-9](_?[0-9])*", item) for item in lengths):
        raise ValueError(f"--shape must be lengths such as 1024x1024, 2,3 or (2, 3), got {text!r}")
    shape = tuple(map(int, lengths))
    try:
        oarlock.broadcast_to(oarlock.empty((), oarlock.complex128), shape)
    except ValueError as error:
        raise ValueError(f"--shape: {str(error).partition(': ')[2]}") from None
    return shape


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "()"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:#.4g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def backend_and_place(name: str | None) -> tuple[str, str]:
    """Return a usable backend, by default the one in use, and its kind of place."""
    with oarlock.use_backend(name):
        backend = introspect.find_backend(name or oarlock.get_backend())
    return backend.name, backend.place or "cpu"


def has_baseline(backend: str) -> bool:
    """Whether BASELINE is another backend, and can be used."""
    try:
        return backend != BASELINE and introspect.find_backend(BASELINE).state == "available"
    except ValueError:
        return False


def warn(text: str) -> None:
    click.echo(f"Warning: {plain(text)}", err=True)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]SHAPE",
    help="The shape of the main operand, such as 1024x1024, or of a model's input.",
)
dtype_option = click.option(
    "--dtype",
    metavar="DTYPE",
    callback=lambda _context, _option, name: None if name is None else introspect.find_dtype(name),
    help="The operands' dtype. By default float32, where the op takes it.",
)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> None:
    """Print cells as they are, never as markup. Columns after the text ones hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(
            Text(header), justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # Each row stays on one line, for grep.
    with console.capture() as captured:
        console.print(table)
    click.echo(
        "\n".join(line.rstrip() for line in captured.get().splitlines()), color=console.is_terminal
    )
