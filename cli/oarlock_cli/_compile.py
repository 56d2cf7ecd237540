"""`oarlock check --compile-only`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import click
from rich.console import Console
from rich.progress import track

import oarlock
from oarlock import introspect
from oarlock_cli._terminal import plain, print_json


def compile_kernels(name: str, jobs: int | None, as_json: bool) -> str:
    """Run a backend's compilations, report them, and return the status."""
    backend = introspect.find_backend(name)
    name, work = backend.name, backend.compilations
    console = Console(stderr=True)
    with ThreadPoolExecutor(oarlock.get_num_threads() if jobs is None else max(jobs, 1)) as pool:
        shown = track(
            pool.map(_error_of, work.values()),
            "compiling",
            total=len(work),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        errors = dict(zip(work, shown, strict=True))
    failures = {label: error for label, error in errors.items() if error is not None}
    status = "failed" if failures else "passed" if work else "unchecked"
    reason = None if work else backend.reason or "it compiles no kernels at run time"
    counts = {"passed": len(work) - len(failures), "failed": len(failures)}
    if as_json:
        rows = [{"label": label, "message": error} for label, error in errors.items()]
        print_json(
            {"backend": name, "status": status, "reason": reason, **counts, "compilations": rows}
        )
    elif reason:
        click.echo(f"{name}: nothing was compiled: {plain(reason)}", err=True)
    else:
        for label, error in failures.items():
            click.echo(plain(f"{label}: {error}\n"))
        click.echo(f"{name}: {counts['passed']} compilations passed, {counts['failed']} failed")
    return status


def _error_of(compilation: Callable[[], object]) -> str | None:
    try:
        compilation()
    except Exception as error:
        return str(error) or type(error).__name__
    return None
