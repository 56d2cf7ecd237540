"""Writes the stub in which editors and type checkers find the methods of Tensor that are ops."""

from itertools import groupby

from oarlock import Tensor
from oarlock._declare.catalog import FUNCTIONS
from oarlock._tensor import deferred
from tests.support import ROOT

METHODS = ROOT / "core/oarlock/_methods.pyi"

_TEMPLATE = '''\
"""Tensor's methods that are ops, for editors and type checkers. tests/refresh.py writes it."""

# isort: skip_file
from typing import overload

from oarlock._declare.parameters import Ints, Operand
from oarlock._native import Tensor
{imports}

class Methods:
{methods}

    def reshape(self, shape: Ints, *more: int, copy: bool | None = None) -> Tensor: ...
    @overload
    def where(self, x: Operand, y: Operand, /) -> Tensor: ...
    @overload
    def where(self, /) -> tuple[Tensor, ...]: ...
'''


def current():
    """Return the stub's text. It must be found in a process where no test has declared ops."""
    for name in deferred.METHODS:
        getattr(Tensor, name)
    found = sorted(
        (function.__module__, name, function.__name__)
        for name, function in FUNCTIONS.items()
        if vars(Tensor).get(name) is function and f"def {name}(" not in _TEMPLATE
    )
    imports, methods = [], []
    for path, members in groupby(found, key=lambda item: item[0]):
        package, _, module = path.rpartition(".")
        imports.append(f"from {package} import {module}")
        methods += [f"    {name} = {module}.{function}" for _, name, function in members]
    return _TEMPLATE.format(imports="\n".join(imports), methods="\n".join(methods))
