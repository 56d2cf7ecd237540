"""`oarlock new-backend`."""

import re
import shutil
from pathlib import Path
from string import Template

import click

import oarlock
from oarlock import introspect

# A new backend gets the files of `common` and of these folders, less their suffix. The folder
# `module` takes the name of its Python package.
_TEMPLATES = Path(__file__).with_name("_templates")
_FOLDERS = {
    ("kernels", "python"): ["kernels", "python", "python_kernels"],
    ("kernels", "c"): ["kernels", "c"],
    ("device", "python"): ["python", "device"],
    ("compiler", "python"): ["python", "compiler"],
}
# Valid as a folder, a backend and part of a package's name.
_NAME = r"[A-Za-z]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?"


def _word(name: str) -> str:
    return name.lower().replace("-", "_")


def _files(name: str, kind: str, lang: str) -> dict[Path, str]:
    module = f"oarlock_backend_{_word(name)}"
    words = {
        "name": name,
        "module": module,
        "package": module.replace("_", "-"),
        "place": _word(name),
    }
    files = {}
    for folder in (_TEMPLATES / item for item in ("common", *_FOLDERS[kind, lang])):
        for template in folder.rglob("*.template"):
            parts = template.relative_to(folder).with_suffix("").parts
            path = Path(*(module if part == "module" else part for part in parts))
            files[path] = Template(template.read_text("utf-8")).substitute(words)
    if lang == "c":
        files[Path("src/oarlock.h")] = Path(oarlock.get_include(), "oarlock.h").read_text("utf-8")
    return files


def _write(folder: Path, files: dict[Path, str]) -> None:
    """Write all the files to a new folder, or none if that fails."""
    folder.mkdir()
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise


@click.command("new-backend")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["kernels", "device", "compiler"], case_sensitive=False),
    default="kernels",
    show_default=True,
    help="Kernels for the CPU, a device with its own memory, or a compiler of whole graphs.",
)
@click.option(
    "--lang",
    type=click.Choice(["python", "c"], case_sensitive=False),
    default="python",
    show_default=True,
    help="The language of its kernels.",
)
def new_backend(name: str, kind: str, lang: str) -> None:
    """Write the folder NAME: a backend's package, which works as it is and has tests."""
    if (kind, lang) not in _FOLDERS:
        raise ValueError(f"--kind {kind} is written in Python, so it takes no --lang {lang}")
    if not re.fullmatch(_NAME, name):
        raise ValueError(f"NAME must be a word such as my_backend, and no path; got {name!r}")
    installed = introspect.backends()
    if any(item.name.lower() == name.lower() for item in installed):
        raise ValueError(f"a backend named {name!r} is already installed")
    if kind == "device" and any(item.place == _word(name) for item in installed):
        raise ValueError(f"a device takes its place's name, and {_word(name)!r} is a place already")
    try:
        _write(Path(name), _files(name, kind, lang))
    except FileExistsError:
        raise ValueError(f"{name} already exists here, and is left as it is") from None
    except OSError as error:
        raise ValueError(f"cannot write {name}: {error.strerror}") from None
    click.echo(f"Wrote {name}/. Install it and check it:\n")
    click.echo(f"  pip install ./{name}\n  oarlock check {name}")
