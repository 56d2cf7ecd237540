"""The `oarlock` command."""

import click

import oarlock
from oarlock_cli import _bench, _check, _explain, _listing, _new_backend, _reference
from oarlock_cli._terminal import Commands

__all__ = ["main"]


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(oarlock.__version__, prog_name="oarlock")
def main() -> None:
    """List, explain, check and benchmark oarlock's ops and backends, or start a new one."""


for _command in (
    _listing.ops,
    _reference.reference,
    _listing.backends,
    _explain.explain,
    _check.check,
    _bench.bench,
    _new_backend.new_backend,
):
    main.add_command(_command)
