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
_OTHERS = (
    "The ops that plans, gradients and other functions are made of, and those of plugins. "
    "`oarlock.introspect.find_op(name).function` gives each. Where a function above has the same "
    "name, it works out the op's arguments."
)


def _functions(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name in sorted(module.__all__):
        member = getattr(module, name)
        if isinstance(member, ModuleType):
            yield from ((f"{name}.{inner}", item) for inner, item in _functions(member))
        elif inspect.isroutine(member) and member.__module__.startswith(_FAMILIES):
            yield name, member


def _entry(name: str, function: Any, ops: dict[str, introspect.OpInfo], mark: str = "") -> str:
    declared = inspect.signature(function)
    parameters = [item.replace(annotation=item.empty) for item in declared.parameters.values()]
    text = inspect.getdoc(function) or ""
    paragraphs = [
        f"### {name}{mark}",
        f"`{name}{inspect.Signature(parameters)}`",
        re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE),
    ]
    if (info := ops.get(function.__name__)) and info.function is function and info.needs_kernel:
        paragraphs.append(" ".join(_facts(info)))
    return "\n\n".join(paragraphs)


def _facts(info: introspect.OpInfo) -> Iterator[str]:
    yield f"Computes in {', '.join(dtype.name for dtype in info.dtypes)}."
    keywords = ["*", *info.attributes] if info.attributes else []
    yield f"Its kernels take `({', '.join([*info.operands, *keywords])})`."
    for name, dtypes in info.own_dtypes.items():
        yield f"`{name}` keeps its own dtype: {' or '.join(dtype.name for dtype in dtypes)}."
    for name, choices in info.choices.items():
        yield f"`{name}` is {' or '.join(f'`{choice!r}`' for choice in choices)}."


def _entries_for(
    name: str, functions: dict[str, Any], ops: dict[str, introspect.OpInfo]
) -> list[str]:
    """Return the functions with this name, in any module, and then the op."""
    found = {
        path: function for path, function in functions.items() if f".{path}".endswith(f".{name}")
    }
    entries = [_entry(path, function, ops) for path, function in found.items()]
    behind = (ops.get(function.__name__) for function in found.values())
    for info in dict.fromkeys(filter(None, behind)) if found else [introspect.find_op(name)]:
        if info.function not in found.values():
            entries.append(_entry(info.name, info.function, ops, " (op)" * bool(found)))
    return entries


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
def reference(names: tuple[str, ...]) -> None:
    """Print the signature and description of every tensor function, or each NAME, as Markdown."""
    ops = {info.name: info for info in introspect.ops()}
    families: dict[str, list[str]] = {}
    functions = dict(_functions(oarlock))
    if names:
        entries = [item for name in names for item in _entries_for(name, functions, ops)]
        click.echo("\n\n".join(dict.fromkeys(entries)))
        return
    for name, function in functions.items():
        families.setdefault(function.__module__, []).append(_entry(name, function, ops))
    click.echo("# Op reference")
    for module, entries in sorted(families.items()):
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        summary = inspect.getdoc(sys.modules[module]) or ""
        click.echo("\n\n".join([f"\n## {title}", summary, *entries]))
    listed = set(functions.values())
    others = [
        _entry(name, info.function, ops, " (op)" * (name in functions))
        for name, info in ops.items()
        if info.function not in listed
    ]
    click.echo("\n\n".join(["\n## Other ops", _OTHERS, *others]))
