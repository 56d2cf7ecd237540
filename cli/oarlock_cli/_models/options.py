"""The options that go with a model, and opening it as they say."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import click

import oarlock
from oarlock import introspect
from oarlock_cli._models.description import Description, describe
from oarlock_cli._terminal import backend_and_place, plain, warn

_Command = TypeVar("_Command", bound=Callable[..., Any])
_Loaded = TypeVar("_Loaded")

_OPTIONS = [
    click.option(
        "--input",
        "-i",
        "inputs",
        multiple=True,
        metavar="[NAME=]FILE",
        help="A model's input from a .npy file, several from a .npz, or a value, as in sr=8000.",
    ),
    click.option(
        "--length",
        "--dim",
        "lengths",
        multiple=True,
        metavar="NAME=N",
        help="An open length of a model's inputs, by its name or as INPUT.AXIS.",
    ),
    click.option(
        "--device",
        metavar="PLACE",
        help="Where a model runs, such as gpu:1. By default --backend's.",
    ),
]


def model_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def names_a_model(word: str) -> bool:
    """An op's name wins over a file's."""
    try:
        introspect.find_op(word)
    except ValueError:
        return word.lower().endswith(".onnx") or os.sep in word or os.path.isfile(word)
    return False


def refuse_options(reason: str, **options: object) -> None:
    for name, value in options.items():
        if value not in (None, ()):
            raise click.UsageError(f"--{name} {reason}")


@dataclass(frozen=True)
class Request:
    """A model and its options, as they were typed."""

    path: Path
    inputs: tuple[str, ...]
    shapes: tuple[str, ...]
    lengths: tuple[str, ...]
    backend: str | None
    device: str | None

    @contextmanager
    def chosen(self, fallback: Literal["allow"] | None = None) -> Iterator[tuple[str, str]]:
        """Use the backend and the place within a block, and yield their names."""
        backend, kind = backend_and_place(self.backend)
        with on_device(kind if self.device is None else self.device) as place:
            if self.backend is not None and place.partition(":")[0] != kind:
                raise ValueError(f"the backend {backend} runs on {kind}, but --device is {place}")
            with oarlock.use_backend(backend, fallback=fallback), warnings.catch_warnings():
                warnings.simplefilter("default", oarlock.FallbackWarning)
                warnings.showwarning = lambda message, *_, **__: warn(str(message))
                yield oarlock.get_backend(), place

    def opened(self, loader: Callable[[Path], _Loaded]) -> tuple[_Loaded, Description]:
        try:
            return loader(self.path), describe(self.path)
        except ModuleNotFoundError as error:
            if error.name != "onnx":
                raise
            raise ValueError(
                "a model needs the onnx package: pip install 'oarlock[onnx]'"
            ) from None
        except OSError as error:
            raise click.FileError(plain(str(self.path)), error.strerror) from None


@contextmanager
def on_device(place: str) -> Iterator[str]:
    before = oarlock.get_device()
    oarlock.set_device(place)
    try:
        yield oarlock.get_device()
    finally:
        oarlock.set_device(before)


def open_session(path: Path) -> "oarlock.onnx.InferenceSession":
    return oarlock.onnx.InferenceSession(path)
