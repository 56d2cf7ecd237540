"""Functions that are declared on first use, so that `import oarlock` does not pay for them."""

from importlib import import_module
from typing import Any

from oarlock._native import Tensor


def _module_of(names_in: dict[str, str]) -> dict[str, str]:
    return {name: module for module, names in names_in.items() for name in names.split()}


_FUNCTIONS_AND_METHODS = _module_of(
    {
        "_ops.creation.sampling": "bernoulli multinomial",
        "_ops.elementwise.closeness": "isclose",
        "_ops.elementwise.scaling": "scale",
        "_ops.indexing.ranking": "topk unique",
        "_ops.indexing.scattering": """index_fill index_put masked_fill masked_scatter
            put_along_axis scatter scatter_nd scatter_nd_add""",
        "_ops.indexing.selecting": """gather gather_nd index_sample index_select masked_select
            repeat_interleave""",
        "_ops.linalg.named_products": "addmm bmm dot mm mv",
        "_ops.linalg.norms": "dist inverse norm",
        "_ops.reductions.summaries": "add_n allclose equal_all logsumexp",
        "_ops.shape.reshaping": "expand expand_as permute slice strided_slice t unflatten",
        "_ops.shape.splitting": "chunk split unbind",
    }
)
# Those of `oarlock`.
FUNCTIONS = _FUNCTIONS_AND_METHODS | {
    "cat": "_ops.indexing.selecting",
    "einsum": "_ops.linalg.contraction",
    "randperm": "_ops.creation.sampling",
}
METHODS = _FUNCTIONS_AND_METHODS | _module_of(
    {
        "_tensor.conversions": "contiguous cpu cuda float long new_full new_ones new_zeros type_as",
        "_tensor.in_place": "clip_ fill_ masked_fill_ scatter_ unsqueeze_ zero_",
    }
)


class DeferredMethod:
    """Stands in Tensor for a method, until importing its module puts that there."""

    def __init__(self, name: str, module: str) -> None:
        self._name, self._module = name, module

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        function = getattr(import_module(f"oarlock.{self._module}"), self._name)
        return function if tensor is None else function.__get__(tensor)


MEMBERS = {name: DeferredMethod(name, module) for name, module in METHODS.items()}
