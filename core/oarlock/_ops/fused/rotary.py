"""Rotary position embedding, as one op."""

from collections.abc import Iterable

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import in_float32
from oarlock._ops.indexing.gathering import concat


def _rotary_shape(x: Shape, cos: Shape, sin: Shape, *, interleaved: bool) -> Shape:
    if not x or (x[-1] >= 0 and x[-1] % 2):
        raise ValueError(f"fused_rotary: x must have a last axis of even length, got shape {x}")
    for name, shape in (("cos", cos), ("sin", sin)):
        pairs = zip(reversed(shape), reversed(x), strict=False)
        if len(shape) > len(x) or not all(a in (1, b) or a < 0 or b < 0 for a, b in pairs):
            raise ValueError(f"fused_rotary: {name} must broadcast to {x}, got {shape}")
    return x


def _rotary_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if not shape:
        return
    shape = (*shape[:-1], shape[-1] + shape[-1] % 2)
    x = make(shape)
    for cos, sin in [(shape[-2:], shape[-2:]), ((*shape[:-1], 1), shape)]:
        for interleaved in (False, True):
            yield call(x, make.within(cos, -1, 1), make.within(sin, -1, 1), interleaved)


def _rotated(x: Tensor, interleaved: bool) -> Tensor:
    if interleaved:
        return concat([-x[..., 1::2, None], x[..., ::2, None]], -1).flatten(-2)
    half = x.shape[-1] // 2
    return concat([-x[..., half:], x[..., :half]], -1)


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    return x * cos + _rotated(x, interleaved) * sin


@op(
    rules.FLOAT,
    _rotary_shape,
    _rotary_samples,
    decomposition=in_float32(_rotary),
    fused=True,
    method=False,
    accuracy=accuracy.rounded_beside(lambda x, cos: x * cos),
)
def fused_rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Return `x * cos + rotated * sin`, where `cos` and `sin` broadcast to `x`.

    `rotated` has `(-b, a)` for each pair `(a, b)` along the last axis of `x`. A pair's elements
    lie half that axis apart, or side by side if `interleaved`.

    >>> x, cos, sin = ol.asarray([1.0, 2, 3, 4]), ol.asarray(10.0), ol.asarray([1.0, 2, 3, 4])
    >>> fused_rotary(x, cos, sin).tolist()
    [7.0, 12.0, 33.0, 48.0]
    >>> fused_rotary(x, cos, sin, interleaved=True).tolist()
    [8.0, 22.0, 18.0, 52.0]
    """
