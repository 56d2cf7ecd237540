"""Public names that are imported on first use, so that `import oarlock` stays quick."""

from importlib import import_module
from typing import Any

import oarlock
from oarlock._tensor import deferred

_SUBMODULES = (
    "amp",
    "autograd",
    "distributed",
    "fft",
    "introspect",
    "io",
    "jit",
    "linalg",
    "metric",
    "nn",
    "onnx",
    "optimizer",
    "plugin",
    "regularizer",
    "signal",
    "static",
    "testing",
)
_MODULE_OF = {
    **deferred.FUNCTIONS,
    "DataParallel": "distributed._data_parallel",
    "Explanation": "_dispatch.explain",
    "Operator": "_static.operator",
    "ParamAttr": "nn._parameters",
    "Profile": "_dispatch.profile",
    "create_parameter": "nn._parameters",
    "disable_static": "_static.program",
    "enable_static": "_static.program",
    "explain": "_dispatch.explain",
    "in_dynamic_mode": "_base.modes",
    "load": "_formats.checkpoints",
    "profile": "_dispatch.profile",
    "save": "_formats.checkpoints",
}


def find(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"oarlock.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}", name=name, obj=oarlock)
    setattr(oarlock, name, value := getattr(import_module(f"oarlock.{_MODULE_OF[name]}"), name))
    return value


def names() -> list[str]:
    return sorted({*vars(oarlock), *oarlock.__all__, *_SUBMODULES})
