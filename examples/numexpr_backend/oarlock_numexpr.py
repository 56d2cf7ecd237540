"""A backend that hands elementwise ops to numexpr, and adds one op of its own.

pip install examples/numexpr_backend
oarlock check numexpr
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock.plugin import Backend, Registry, TensorSpec, hookimpl

FLOATS = ["float32", "float64"]
# The operands are x and y.
EXPRESSIONS = {
    "add": "x + y",
    "subtract": "x - y",
    "multiply": "x * y",
    "divide": "x / y",
    "atan2": "arctan2(x, y)",
    "sigmoid": "1 / (1 + exp(-x))",
    "rsqrt": "1 / sqrt(x)",
    **{op: f"{op}(x)" for op in "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh".split()},
}
MOST_AXES = 32


def evaluating(expression: str) -> Callable[..., None]:
    def kernel(*operands: Any, out: Any, **attributes: float) -> None:
        import numexpr  # Here, so that installing this backend slows no import.

        names = dict(zip("xy", operands, strict=False)) | attributes
        numexpr.evaluate(expression, names, {}, out=out, casting="same_kind")

    return kernel


def too_many_axes(x: TensorSpec, *others: TensorSpec, **attributes: float) -> str | None:
    return f"numexpr takes at most {MOST_AXES} axes" if len(x.shape) > MOST_AXES else None


@hookimpl
def oarlock_register(registry: Registry) -> None:
    problem = None if find_spec("numexpr") else "numexpr is not installed"
    backend = registry.backend("numexpr", unavailable=problem)
    declare_softplus(backend)
    softplus = "where(x * beta > 0, x, 0) + log1p(exp(-abs(x * beta))) / beta"
    for op, expression in (EXPRESSIONS | {"numexpr.softplus": softplus}).items():
        register = backend.kernel(op, dtypes=FLOATS, strided=True, decline=too_many_axes)
        register(evaluating(expression))


def declare_softplus(backend: Backend) -> None:
    def reference(x: Any, *, beta: float) -> Any:
        import numpy as np

        return np.logaddexp(0, beta * x) / beta

    @backend.op(
        dtypes=FLOATS,
        gradient=lambda grad, x, beta: grad * ol.sigmoid(beta * x),
        samples=lambda make, shape: [{"x": make(shape)}, {"x": make(shape), "beta": 2.5}],
        reference=reference,
    )
    def softplus(x: Tensor, beta: float = 1.0) -> Tensor:
        """Return `log(1 + exp(beta * x)) / beta`, without overflow."""
