"""Convolution and pooling. Their gradients are left to their decompositions."""

import math
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock.plugin import Backend
from oarlock_opencl.device import WIDTH, run, vectors_in
from oarlock_opencl.products import product


def _geometry(
    x: Tensor, taps: Any, out: Tensor, stride: Any, padding: Any, dilation: Any
) -> list[int]:
    """Return images.cl's Geometry, but for its first field."""
    if padding is None:  # "SAME", in which an odd element goes at the end.
        axes = zip(x.shape[2:], out.shape[2:], taps, stride, dilation, strict=True)
        before = [max((m - 1) * s + (k - 1) * d + 1 - n, 0) // 2 for n, m, k, s, d in axes]
    else:
        before = padding[::2]
    return [*x.shape[2:], *out.shape[2:], *taps, *stride, *before, *dilation]


def fused_conv2d(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    groups: int,
    relu: bool,
    out: Tensor,
    **steps: Any,
) -> None:
    filters, channels, *taps = weight.shape
    geometry, extras = _geometry(x, taps, out, **steps), [scale, bias, residual]
    if channels == 1 and groups > 1:
        vectors = vectors_in(out.shape[3])
        items, sizes = out.size // out.shape[3] * vectors, [filters, vectors, relu, groups]
        run("images.depthwise", items, [x, weight, *extras, out], [*sizes, *geometry])
        return
    depth, pixels = channels * math.prod(taps), math.prod(out.shape[2:])
    panels = ol.empty([len(x) * groups, vectors_in(pixels), depth, WIDTH])
    if items := math.prod(panels.shape[:2]) * channels:
        run("images.patches", items, [x, panels], [panels.shape[1], channels, *geometry])
    matrices = weight.reshape(groups, filters // groups, depth)
    product(matrices, panels, out, pixels, extras, is_by_row=True, activation=relu)


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, *, out: Tensor, **geometry: Any) -> None:
    fused_conv2d(x, weight, None, bias, None, relu=False, out=out, **geometry)


def max_pool2d(x: Tensor, *, kernel_size: Any, ceil_mode: bool, out: Tensor, **steps: Any) -> None:
    geometry = _geometry(x, kernel_size, out, dilation=(1, 1), **steps)
    vectors = vectors_in(out.shape[3])
    run("images.max_pool", out.size // out.shape[3] * vectors, [x, out], [vectors, 1, *geometry])


def add_kernels(backend: Backend) -> None:
    for kernel in (conv2d, fused_conv2d, max_pool2d):
        backend.kernel(kernel.__name__, dtypes="float32")(kernel)
