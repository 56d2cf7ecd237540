"""A MkDocs hook that makes the API reference from the docstrings of the installed oarlock."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from click.testing import CliRunner
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import oarlock
import oarlock_cli

OPS = CliRunner().invoke(oarlock_cli.main, ["reference"], catch_exceptions=False).output
IN_OPS = {f"oarlock.{name}" for name in re.findall(r"^### (\S+)$", OPS, re.MULTILINE)}


def _text(value: Any) -> str:
    """Return a docstring as Markdown: `name: text` lines become a list, and examples code."""
    is_inherited = inspect.isclass(value) and not value.__doc__
    text = "" if is_inherited else inspect.getdoc(value) or ""
    text = re.sub(r"docs/([\w-]+\.md)", r"[\1](../\1)", text)
    text = re.sub(r"^(\w+(?:, \w+)*): ", r"\n- `\1`: ", text, flags=re.M)
    return re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.M)


def _call(name: str, value: Any) -> str:
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):  # A property, or a class that only the runtime makes.
        return ""
    bare = [item.replace(annotation=item.empty) for item in parameters if item.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def _members(cls: type, listed: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the public members, less those that a base class or a function already shows."""
    shown = {name for base in cls.__mro__[1:] if base in listed for name in dir(base)}
    if cls is oarlock.Tensor:
        shown = {name for name in dir(cls) if f"oarlock.{name}" in IN_OPS}
    for base in cls.__mro__:
        if base.__module__.startswith("oarlock"):
            for name in vars(base).keys() - shown:
                shown.add(name)
                member = getattr(cls, name)
                is_code = inspect.isroutine(member) or inspect.isdatadescriptor(member)
                if is_code and not name.startswith("_"):
                    yield name, member


def _entries(module: ModuleType, listed: list[Any]) -> Iterator[str]:
    for name in sorted(module.__all__, key=str.lower):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if path in IN_OPS or not (inspect.isclass(value) or inspect.isroutine(value)):
            continue
        yield from (f"## `{name}`", _call(path, value), _text(value))
        if inspect.isclass(value):
            bases = [f"`{base.__name__}`" for base in value.__mro__[1:] if base in listed]
            yield f"It has the members of {bases[0]}." if bases else ""
            for inner, member in sorted(_members(value, listed), key=lambda pair: pair[0]):
                yield from (f"#### {_call(inner, member) or f'`{inner}`'}", _text(member))


def _pages() -> dict[str, str]:
    found = (item.name for item in pkgutil.walk_packages(oarlock.__path__, "oarlock."))
    names = [name for name in found if not re.search(r"\._|^oarlock\.paddle", name)]
    modules = [oarlock, *map(import_module, names)]
    classes = [getattr(module, name) for module in modules for name in module.__all__]
    listed = list(filter(inspect.isclass, classes))
    pages = {"Op reference": OPS}
    for module in modules:
        if entries := list(_entries(module, listed)):
            pages[module.__name__] = "\n\n".join([f"# {module.__name__}", _text(module), *entries])
    return pages


def on_files(files: Files, config: MkDocsConfig) -> None:
    (section,) = (item["Reference"] for item in config.nav if "Reference" in item)
    for position, (title, text) in enumerate(_pages().items(), 1):
        uri = f"api/{title.lower().replace(' ', '-')}.md"
        files.append(File.generated(config, uri, content=text))
        section.insert(position, {title: uri})
