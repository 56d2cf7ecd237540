"""Neural networks. The layers that oarlock has too are the very same classes."""

import oarlock as _ol
from oarlock.paddle._arguments import export as _export
from oarlock.paddle._arguments import publish as _publish
from oarlock.paddle._framework import Parameter
from oarlock.paddle.nn import _layers, functional, init, initializer

__all__ = ["Parameter", "functional", "init", "initializer"]

_export(globals(), _ol.nn, _layers)
_IN_EVERY_RANK = "AdaptiveMaxPool CircularPad ConstantPad Conv ReflectionPad ReplicationPad".split()
_PYTORCHS = {
    "Module": "Layer",
    "ModuleDict": "LayerDict",
    "ModuleList": "LayerList",
    "SiLU": "Silu",
    **{f"{kind}{rank}d": f"{kind}{rank}D" for kind in _IN_EVERY_RANK for rank in (1, 2, 3)},
}
_publish(globals(), {name: globals()[own] for name, own in _PYTORCHS.items()})
