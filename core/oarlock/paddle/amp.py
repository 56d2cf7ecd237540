"""Mixed precision."""

from typing import Any

import oarlock as ol
from oarlock._declare.catalog import FUNCTIONS, declare_all
from oarlock.paddle._arguments import export, widened

__all__ = [
    "GradScaler",
    "auto_cast",
    "autocast",
    "decorate",
    "is_bfloat16_supported",
    "is_float16_supported",
]

# Paddle's lists name its kernels.
_FUNCTIONS_OF = {
    "depthwise_conv2d": ["conv2d"],
    "elementwise_add": ["add"],
    "elementwise_div": ["divide"],
    "elementwise_mul": ["multiply"],
    "elementwise_sub": ["subtract"],
    "matmul_v2": ["matmul", "linear"],
    "reduce_mean": ["mean"],
    "reduce_sum": ["sum"],
    "softmax_with_cross_entropy": ["cross_entropy"],
}


def _functions(kernels: Any) -> list[str]:
    """As in Paddle, a name that no call has is no error."""
    declare_all()
    names = (name for kernel in kernels or () for name in _FUNCTIONS_OF.get(kernel, [kernel]))
    return [name for name in names if name in FUNCTIONS]


def auto_cast(
    enable: bool = True,
    custom_white_list: Any = None,
    custom_black_list: Any = None,
    level: str = "O1",
    dtype: Any = "float16",
    use_promote: bool = True,
) -> Any:
    """As in Paddle, it has no effect while the device is the CPU."""
    lists = _functions(custom_white_list), _functions(custom_black_list)
    return ol.amp.auto_cast(enable and is_float16_supported(), *lists, level, dtype)


def is_float16_supported(device: str | None = None) -> bool:
    return str(device or ol.get_device()) != "cpu"


class GradScaler(ol.amp.GradScaler):
    """As in Paddle, one that is made while the device is the CPU scales nothing."""

    def __init__(self, enable: bool = True, *args: Any, **kwargs: Any) -> None:
        super().__init__(enable and is_float16_supported(), *args, **kwargs)


autocast, is_bfloat16_supported = auto_cast, is_float16_supported
decorate = widened(
    ol.amp.decorate,
    5,
    "save_dtype master_grad excluded_layers",
    only={"save_dtype": None, "master_grad": False},
)
export(globals(), ol.amp)
