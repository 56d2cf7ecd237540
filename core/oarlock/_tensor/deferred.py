"""Functions that are declared on first use, so that `import oarlock` does not pay for them."""

from importlib import import_module
from typing import Any

from oarlock._native import Tensor


def _module_of(names_in: dict[str, str]) -> dict[str, str]:
    return {name: module for module, names in names_in.items() for name in names.split()}


# Each is both in `oarlock` and a method of Tensor.
FUNCTIONS = _module_of(
    {
        "_ops.shape.reshaping": "expand expand_as permute slice strided_slice t unflatten",
        "_ops.shape.splitting": "chunk split unbind",
    }
)


class DeferredMethod:
    """Stands in Tensor for a method, until importing its module puts that there."""

    def __init__(self, name: str, module: str) -> None:
        self._name, self._module = name, module

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        function = getattr(import_module(f"oarlock.{self._module}"), self._name)
        return function if tensor is None else function.__get__(tensor)


MEMBERS = {name: DeferredMethod(name, module) for name, module in FUNCTIONS.items()}
