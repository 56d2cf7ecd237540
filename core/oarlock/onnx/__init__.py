"""Running and writing ONNX models. docs/onnx.md is the guide.

Each name is imported on first use, and most need the extra `onnx`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oarlock.onnx import backend
    from oarlock.onnx._export.exporting import export
    from oarlock.onnx._layer import load
    from oarlock.onnx._registry import operator
    from oarlock.onnx._session import InferenceSession
del TYPE_CHECKING

_MODULE_OF = {
    "InferenceSession": "_session",
    "export": "_export.exporting",
    "load": "_layer",
    "operator": "_registry",
}
__all__ = ["InferenceSession", "backend", "export", "load", "operator"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{_MODULE_OF.get(name, name)}")
    except ModuleNotFoundError as error:
        if error.name == "onnx":
            error.msg = f"oarlock.onnx.{name} needs the onnx package: pip install 'oarlock[onnx]'"
        raise
    return getattr(module, name) if name in _MODULE_OF else module


def __dir__() -> list[str]:
    return __all__
