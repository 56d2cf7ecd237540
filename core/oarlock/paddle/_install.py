"""Paddle's import paths, and the answer to those that oarlock leaves out."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

ROOT = "oarlock.paddle"


class _Forward(ModuleType):
    """A path in Paddle's source tree, which gives the names of the modules that it stands for."""

    def __init__(self, name: str, sources: list[ModuleType]) -> None:
        super().__init__(name)
        self.__spec__, self.__path__ = ModuleSpec(name, None, is_package=True), []
        found = {item: getattr(source, item) for source in sources for item in source.__all__}
        vars(self).update(found, __all__=list(found))


def _message(path: str) -> str:
    return f"{path.removeprefix('oarlock.')} is not provided by oarlock"


def add_paths(paths: Mapping[str, list[ModuleType]]) -> None:
    """Each key is a path, or several as in "nn.layer conv norm". A parent must come first."""
    for key, sources in paths.items():
        first, *children = key.split()
        for path in (first, *(f"{first}.{child}" for child in children)):
            if (name := f"{ROOT}.{path}") not in sys.modules:
                sys.modules[name] = _Forward(name, sources)
                parent, _, child = name.rpartition(".")
                held = vars(sys.modules[parent])
                if not callable(held.get(child)):
                    held[child] = sys.modules[name]
    for name, module in _modules().items():
        vars(module).setdefault("__path__", [])  # So that `_Refuser` is asked for its parts.
        vars(module).setdefault("__getattr__", partial(_refuse, name))
    sys.meta_path.insert(0, _Refuser())


def _refuse(module: str, name: str) -> None:
    raise AttributeError(_message(f"{module}.{name}"))


def _modules() -> dict[str, ModuleType]:
    return {name: item for name, item in sys.modules.items() if f"{name}.".startswith(f"{ROOT}.")}


class _Refuser:
    """All that is provided has been imported, so Python looks only for what is not."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        is_ours = name.startswith(f"{ROOT}.") and name != f"{ROOT}.__main__"
        if is_ours or (name.startswith("paddle.") and is_installed()):
            raise ModuleNotFoundError(_message(name))


def is_installed() -> bool:
    return sys.modules.get("paddle") is sys.modules[ROOT]


def take_paddles_name() -> None:
    if sys.modules.get("paddle") is not None:
        raise RuntimeError("install: Paddle itself has been imported already; call this first")
    sys.modules.update({name.removeprefix("oarlock."): item for name, item in _modules().items()})
