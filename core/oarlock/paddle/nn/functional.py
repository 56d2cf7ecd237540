"""The functions of neural networks."""

import inspect
import math
from functools import wraps
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._base.arguments import checked_number, require_choice
from oarlock._ops.nn.windows import per_axis
from oarlock.nn import functional as F
from oarlock.paddle._arguments import Function, export, publish, widened
from oarlock.paddle._functions.in_place import writing
from oarlock.paddle._functions.meanings import where
from oarlock.paddle.nn import _losses

__all__ = """alpha_dropout bilinear dropout dropout1d embedding gelu log_softmax logsigmoid
lp_pool1d lp_pool2d one_hot rrelu scaled_dot_product_attention silu softmax swiglu
temporal_shift""".split()

logsigmoid = F.log_sigmoid
scaled_dot_product_attention = widened(
    F.scaled_dot_product_attention, 7, "backend scale enable_gqa", hints="backend"
)
_SELU_FLOOR = -1.7580993408473766  # What `selu` tends to below zero.


def _called(function: Function, inplace: bool, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return (writing(function) if inplace else function)(x, *args, **kwargs)


def silu(x: Tensor, inplace: bool = False) -> Any:
    return _called(F.silu, inplace, x)


def dropout(
    x: Tensor,
    p: Any = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Any:
    return _called(F.dropout, inplace, x, p, axis, training, mode=mode)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout that keeps the mean and the variance of what `selu` gives."""
    if not training or checked_number("alpha_dropout", "p", p, 0, 1) == 1:
        return x * 0 if training else x
    kept = where(ol.rand(x.shape, device=x.place) >= p, x, _SELU_FLOOR)
    return (kept - _SELU_FLOOR * p) / math.sqrt((1 - p) * (1 + p * _SELU_FLOOR**2))


def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Tensor:
    if not training:
        return F.leaky_relu(x, (lower + upper) / 2)
    return where(x < 0, x * ol.uniform(x.shape, x.dtype, lower, upper, device=x.place), x)


def softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    return F.softmax(x if dtype is None else ol.astype(x, dtype), axis)


def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    return F.log_softmax(x if dtype is None else ol.astype(x, dtype), axis)


def gelu(x: Tensor, approximate: bool | str = False) -> Tensor:
    if isinstance(approximate, str):
        require_choice("gelu", "approximate", approximate, "none", "tanh")
    return F.gelu(x, approximate not in (False, "none"))


def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    gates, values = ol.split(x, 2, -1) if y is None else (x, y)
    return F.silu(gates) * values


def one_hot(x: Tensor, num_classes: Any = -1) -> Tensor:
    is_left_open = type(num_classes) is int and num_classes == -1
    return F.one_hot(x, int(ol.max(x)) + 1 if is_left_open else num_classes)


def _embedding(
    x: Tensor, weight: Tensor, padding_idx: int | None = None, *, sparse: bool = False
) -> Tensor:
    found = F.embedding(x, weight, sparse=sparse)
    if padding_idx is None:
        return found
    return where((x == range(len(weight))[padding_idx])[..., None], 0, found)


embedding = widened(
    _embedding,
    3,
    "max_norm norm_type sparse scale_grad_by_freq",
    only={"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False},
)


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    products = ol.einsum("bi,oij,bj->bo", x1, weight, x2)
    return products if bias is None else products + bias


def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    if norm_type == math.inf:
        return F.max_pool2d(x, kernel_size, stride, padding, False, ceil_mode, data_format)  # type: ignore[no-any-return]
    sums = F.avg_pool2d(
        x**norm_type, kernel_size, stride, padding, ceil_mode, False, 1, data_format
    )
    return sums ** (1 / norm_type)


def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
) -> Tensor:
    require_choice("lp_pool1d", "data_format", data_format, "NCL", "NLC")
    axis, layout = (2, "NCHW") if data_format == "NCL" else (1, "NHWC")
    window, step = (
        [1, *per_axis("lp_pool1d", "a length", n, 1)] for n in (kernel_size, stride or kernel_size)
    )
    padding = (
        padding if isinstance(padding, str) else [0, *per_axis("lp_pool1d", "padding", padding, 1)]
    )
    pooled = lp_pool2d(ol.unsqueeze(x, axis), norm_type, window, step, padding, ceil_mode, layout)
    return ol.squeeze(pooled, axis)


def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Tensor:
    """In clips of `seg_num` frames, take some channels from the frame before, and some after."""
    require_choice("temporal_shift", "data_format", data_format, "NCHW", "NHWC")
    axis = 1 if data_format == "NCHW" else 3
    clips = ol.unflatten(ol.moveaxis(x, axis, -1), 0, [-1, seg_num])
    first, second = (int(x.shape[axis] * shift_ratio * count) for count in (1, 2))
    padded = F.pad(clips, [0, 0, 1, 1, 0, 0, 0, 0, 0, 0])
    parts = padded[:, :-2, ..., :first], padded[:, 2:, ..., first:second], clips[..., second:]
    return ol.moveaxis(ol.flatten(ol.concat(parts, -1), 0, 1), -1, axis)


def _with_narrow_mask(pool: Function) -> Function:
    @wraps(pool, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        result = pool(*args, **kwargs)
        return (result[0], ol.astype(result[1], ol.int32)) if isinstance(result, tuple) else result

    return call


def _undilated_if_same(convolve: Function) -> Function:
    """Paddle drops the dilation when the padding is "SAME", and its weights were trained so."""
    position = list(inspect.signature(convolve).parameters).index("dilation")

    @wraps(convolve, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        padding = args[4] if len(args) > 4 else kwargs.get("padding")
        if isinstance(padding, str) and padding.upper() == "SAME":
            kwargs.pop("dilation", None)
            args = tuple(1 if at == position else item for at, item in enumerate(args))
        return convolve(*args, **kwargs)

    return call


export(globals(), F, _losses)
_CONVOLUTIONS = [name for name in F.__all__ if name.startswith("conv")]
publish(globals(), {name: _undilated_if_same(getattr(F, name)) for name in _CONVOLUTIONS})
_MAX_POOLS = [name for name in F.__all__ if "max_pool" in name]
publish(globals(), {name: _with_narrow_mask(getattr(F, name)) for name in _MAX_POOLS})
_IN_PLACE = "elu hardtanh leaky_relu relu softmax tanh thresholded_relu".split()
publish(globals(), {f"{name}_": writing(globals()[name]) for name in _IN_PLACE})
