"""`oarlock reference`."""

import inspect
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import click

import oarlock
from oarlock import introspect

_FAMILIES = ("oarlock._ops.", "oarlock._interchange.", "oarlock.fft")


def _functions(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name in sorted(module.__all__):
        member = getattr(module, name)
        if isinstance(member, ModuleType):
            yield from ((f"{name}.{inner}", item) for inner, item in _functions(member))
        elif inspect.isroutine(member) and member.__module__.startswith(_FAMILIES):
            yield name, member


def _entry(name: str, function: Any, ops: dict[str, introspect.OpInfo]) -> str:
    declared = inspect.signature(function)
    parameters = [item.replace(annotation=item.empty) for item in declared.parameters.values()]
    text = inspect.getdoc(function) or ""
    paragraphs = [
        f"### {name}",
        f"`{name}{inspect.Signature(parameters)}`",
        re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE),
    ]
    if (info := ops.get(function.__name__)) and info.function is function and info.needs_kernel:
        paragraphs.append(f"Computes in {', '.join(dtype.name for dtype in info.dtypes)}.")
    return "\n\n".join(paragraphs)


@click.command()
def reference() -> None:
    """Print every tensor function's signature and description, as Markdown."""
    ops = {info.name: info for info in introspect.ops()}
    families: dict[str, list[str]] = {}
    for name, function in _functions(oarlock):
        families.setdefault(function.__module__, []).append(_entry(name, function, ops))
    click.echo("# Op reference")
    for module, entries in sorted(families.items()):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        summary = inspect.getdoc(sys.modules[module]) or ""
        click.echo("\n\n".join([f"\n## {title}", summary, *entries]))
