from functools import partial

import numpy as np
import pytest

import oarlock as ol
from oarlock import Tensor
from oarlock.static import InputSpec
from tests.support.exported import noise, require_exported

SPECS = [InputSpec(["n", 1]), InputSpec([3])]


def formula(x, y, *, slope):
    return np.maximum(x, slope * y)


def decomposition(x, y, *, slope):
    return ol.stack([x, slope * y]).max(0)  # Its operands have one shape.


class Plugin:
    @ol.plugin.hookimpl
    def oarlock_register(self, registry):
        declare = partial(
            registry.backend("exported", place="cpu").op,
            dtypes=["float32"],
            kernel=formula,
            reference=formula,
        )

        @declare(decomposition=decomposition)
        def larger(x: Tensor, y: Tensor, slope: float = 0.25) -> Tensor:
            """Return the larger of `x` and `slope * y`."""

        @declare()
        def opaque(x: Tensor, y: Tensor, slope: float = 0.25) -> Tensor:
            """As `larger`."""


@pytest.fixture(scope="module")
def ops():
    ol.plugin.register(Plugin())
    return [ol.introspect.find_op(f"exported.{name}").function for name in ("larger", "opaque")]


def test_an_op_goes_by_its_decomposition(path, ops):
    calls = [(noise(count, 1), noise(3)) for count in (1, 4)]
    require_exported(path, lambda x, y: (ops[0](x, y, 2), ops[0](y, x)), SPECS, *calls)


def test_one_without_is_refused(path, ops):
    with pytest.raises(NotImplementedError, match=r"no form for exported\.opaque$"):
        ol.onnx.export(lambda x, y: ops[1](x, y), path, SPECS)
