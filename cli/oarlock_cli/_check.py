"""`oarlock check`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from rich.console import Console

import oarlock
from oarlock import testing
from oarlock_cli._compile import compile_kernels
from oarlock_cli._terminal import USER_ERRORS, json_option, plain, print_json

if TYPE_CHECKING:
    from oarlock.testing import BackendReport, KernelReport

OnProgress: TypeAlias = Callable[["KernelReport", int, int], None]

_EXIT_STATUS = {"passed": 0, "failed": 1, "unchecked": 2}
_LINES_OF_PROGRESS = 20


class _NothingChecked(click.ClickException):
    exit_code = _EXIT_STATUS["unchecked"]


@contextmanager
def _progress() -> Iterator[OnProgress]:
    """Show a live line on a terminal, and elsewhere a few. Failures are named as they come."""
    console = Console(stderr=True, highlight=False, markup=False)
    with console.status("starting") as status:

        def show(report: "KernelReport", done: int, total: int) -> None:
            line = f"[{done}/{total}] {report.op} {report.dtype}: {report.status}"
            status.update(line)
            is_milestone = done * _LINES_OF_PROGRESS % total < _LINES_OF_PROGRESS
            if report.status == "failed" or (is_milestone and not console.is_terminal):
                console.print(line)

        yield show


def _as_json(report: "BackendReport") -> dict[str, Any]:
    fields = "op dtype status cases declined skipped fault message snippet".split()
    return {
        "backend": report.backend,
        "status": report.status,
        "reason": report.reason,
        **report.counts,
        "limits": asdict(report.limits),
        **{
            key: [{name: getattr(item, name) for name in fields} for item in getattr(report, key)]
            for key in ("kernels", "decompositions", "compiled")
        },
    }


@click.command()
@click.argument("backend", required=False)
@click.option("--op", "ops", metavar="OP", multiple=True, help="Check only this op. Repeatable.")
@click.option(
    "--dtype", "dtypes", metavar="DTYPE", multiple=True, help="Check only this dtype. Repeatable."
)
@click.option("--quick", is_flag=True, help="Take every op and dtype through fewer shapes.")
@click.option("--large", is_flag=True, help="Add cases past 2**31 elements. They take gigabytes.")
@click.option(
    "--jobs",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many worker processes to use, by default 1. 0 runs kernels in this one.",
)
@click.option(
    "--timeout",
    type=float,
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long one case may take before it counts as a hang.",
)
@click.option("--compile-only", is_flag=True, help="Compile every kernel, which needs no device.")
@json_option
def check(
    backend: str | None,
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    quick: bool,
    large: bool,
    jobs: int | None,
    timeout: float,
    compile_only: bool,
    as_json: bool,
) -> None:
    """Compare the kernels of BACKEND (by default the one in use) with the reference.

    Exits with 0 on a pass, 1 on a failure, and 2 if nothing could be checked.
    """
    if compile_only and (ops or dtypes or quick or large):
        raise click.UsageError(
            "--compile-only takes every kernel, so no --op, --dtype, --quick or --large"
        )
    try:
        backend = oarlock.get_backend() if backend is None else backend
        if compile_only:
            sys.exit(_EXIT_STATUS[compile_kernels(backend, jobs, as_json)])
        with _progress() as progress:
            report = testing.check_backend(
                backend,
                ops=ops or None,
                dtypes=dtypes or None,
                quick=quick,
                large=large,
                jobs=1 if jobs is None else jobs,
                timeout=timeout,
                progress=progress,
            )
    except USER_ERRORS as error:
        raise _NothingChecked(plain(str(error))) from None
    if as_json:
        print_json(_as_json(report))
    else:
        click.echo(report, err=report.status == "unchecked")
    sys.exit(_EXIT_STATUS[report.status])
