"""The `oarlock` command."""

import click

import oarlock
from oarlock_cli import _bench, _check, _explain, _listing, _new_backend, _reference, _run
from oarlock_cli._terminal import Commands

__all__ = ["main"]


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(oarlock.__version__, prog_name="oarlock")
def main() -> None:
    """Run, explain and benchmark ONNX models and ops. List and check backends, or start one."""


for _command in (
    _listing.ops,
    _reference.reference,
    _listing.backends,
    _run.run,
    _explain.explain,
    _check.check,
    _bench.bench,
    _new_backend.new_backend,
):
    main.add_command(_command)
