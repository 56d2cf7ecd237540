"""Matrix products and dense layers. Convolutions use their kernel too."""

import math
from typing import Any

import oarlock as ol
from oarlock import Tensor, plugin
from oarlock.plugin import Backend
from oarlock_opencl.device import WIDTH, run, vectors_in

_ROWS = 6  # As in product.cl.


def _as_stack(x: Tensor) -> Tensor:
    """Return it with one batch axis, which has a single matrix if they are all the same one."""
    stack = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    return stack[:1] if stack.strides[0] == 0 else stack


def _packed(y: Tensor) -> Tensor:
    count, depth, columns = (y := _as_stack(y)).shape
    panels = ol.empty([count, vectors_in(columns), depth, WIDTH])
    if items := count * panels.shape[1] * vectors_in(depth):
        run("product.pack", items, [y, panels], [depth, columns, panels.shape[1], *y.strides])
    return panels


def product(
    x: Tensor,
    panels: Tensor,
    out: Tensor,
    columns: int,
    extras: list[Tensor | None],
    is_by_row: bool = False,
    activation: int = 0,
) -> None:
    """`x` is a stack of matrices, and `extras` are the scale, the bias and the residual."""
    count, rows, depth = x.shape
    items = out.size // (rows * columns) * panels.shape[1] * -(-rows // _ROWS)
    sizes = [rows, depth, columns, panels.shape[1], count, len(panels), *x.strides]
    run("product.product", items, [x, panels, *extras, out], [*sizes, is_by_row, activation])


def fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: int = 0,
    out: Tensor,
) -> None:
    """This is `matmul` and `linear` too. In a plan, a weight is packed once."""
    panels = plugin.kept(weight, "panels", lambda: _packed(weight))
    panels = _packed(weight) if panels is None else panels
    if x.ndim == 1 or weight.ndim == 2:
        x = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    extras = [None, _contiguous(bias, out.shape[-1:]), _contiguous(residual, out.shape)]
    product(_as_stack(x), panels, out, weight.shape[-1], extras, activation=activation)


def _contiguous(x: Tensor | None, shape: Any) -> Tensor | None:
    if x is None:
        return None
    flat = x.broadcast_to(shape).flatten()
    return flat if flat.strides == (1,) else flat.clone()


def add_kernels(backend: Backend) -> None:
    for op in ("matmul", "linear", "fused_linear"):
        backend.kernel(op, dtypes="float32", strided=True)(fused_linear)
