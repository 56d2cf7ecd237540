"""`oarlock ops` and `oarlock backends`."""

from dataclasses import asdict

import click

import oarlock
from oarlock import introspect
from oarlock_cli._terminal import json_option, print_json, print_table

_GROUPS = {"integers": ("int", "uint"), "complex": ("complex",)}


def _summarise(dtypes: list[oarlock.DType], info: introspect.OpInfo) -> str:
    if not info.needs_kernel:
        return "(core)"
    if not dtypes:
        return "(decomposition)" if info.decomposition else "-"
    words = {dtype: dtype.name for dtype in dtypes}
    for word, kinds in _GROUPS.items():
        members = [dtype for dtype in info.dtypes if dtype.kind in kinds]
        if all(dtype in words for dtype in members):
            words |= dict.fromkeys(members, word)
    return " ".join(dict.fromkeys(words.values()))


@click.command()
@click.argument("names", metavar="[OP]...", nargs=-1)
@click.option("--backend", metavar="NAME", help="Keep only its ops, and show what a device lacks.")
@json_option
def ops(names: tuple[str, ...], backend: str | None, as_json: bool) -> None:
    """Show which backend has which op, or each OP, in which dtypes."""
    backends = [item for item in introspect.backends() if item.place is not None]
    infos = list(dict.fromkeys(map(introspect.find_op, names))) or introspect.ops()
    if backend is not None:
        backends = [introspect.find_backend(backend)]
        infos = [info for info in infos if names or info.name in backends[0].kernels]
    if as_json:
        print_json(
            [
                {
                    "name": info.name,
                    "kernels": {
                        item.name: [dtype.name for dtype in item.kernels[info.name]]
                        for item in backends
                        if info.name in item.kernels
                    },
                }
                for info in infos
            ]
        )
        return
    rows = [
        [info.name, *(_summarise(item.kernels.get(info.name, []), info) for item in backends)]
        for info in infos
    ]
    print_table(["op", *(item.name for item in backends)], rows, text_columns=1 + len(backends))
    if backend is not None and backends[0].place != "cpu" and not names:
        _print_missing_primitives(backends[0])


def _missing_primitives(backend: introspect.BackendInfo) -> dict[str, list[str]]:
    return {op: [item.name for item in dtypes] for op, dtypes in backend.missing_primitives.items()}


def _print_missing_primitives(backend: introspect.BackendInfo) -> None:
    click.echo()
    if rows := [[op, " ".join(names)] for op, names in _missing_primitives(backend).items()]:
        print_table(["missing primitive", "dtypes"], rows, text_columns=2)
    else:
        click.echo("It has every primitive op.")


def _details(backend: introspect.BackendInfo) -> str:
    facts = [f"{key}: {value}" for key, value in backend.details.items()]
    return "; ".join(
        filter(None, ["compiles graphs" * backend.has_compiler, *facts, str(backend.limits)])
    )


@click.command()
@json_option
def backends(as_json: bool) -> None:
    """Show each backend's state, and the plugins that are not loaded."""
    found = introspect.backends()
    threads = oarlock.get_num_threads()
    if as_json:
        print_json(
            [
                {
                    "name": item.name,
                    "state": item.state,
                    "reason": item.reason,
                    "place": item.place,
                    "role": item.role,
                    "ops": len(item.kernels),
                    "has_compiler": item.has_compiler,
                    "missing_primitives": _missing_primitives(item),
                    "limits": asdict(item.limits),
                    "threads": threads,
                    "details": item.details,
                }
                for item in found
            ]
        )
        return
    rows = [
        [
            item.name,
            item.state,
            item.place or "",
            item.role or "",
            str(len(item.kernels)),
            item.reason or _details(item),
        ]
        for item in found
    ]
    print_table(["backend", "state", "place", "role", "ops", "details"], rows, text_columns=6)
    click.echo(f"\nthreads: {threads}")
