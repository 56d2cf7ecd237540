"""Optimizers."""

from oarlock import optimizer as _own
from oarlock.paddle._arguments import widened as _widened
from oarlock.paddle.optimizer import lr
from oarlock.paddle.optimizer._base import Optimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]


class SGD(_own.SGD, Optimizer):
    __init__ = _widened(_own.SGD.__init__, 6, "name")


class Momentum(_own.Momentum, Optimizer):
    __init__ = _widened(
        _own.Momentum.__init__,
        8,
        "rescale_grad use_multi_tensor name",
        only={"rescale_grad": 1.0},
        hints="use_multi_tensor",
    )


class Adam(_own.Adam, Optimizer):
    __init__ = _widened(
        _own.Adam.__init__,
        8,
        "lazy_mode multi_precision use_multi_tensor amsgrad name",
        only={"amsgrad": False},
        hints="use_multi_tensor",
        defaults={"lazy_mode": False},
    )


class AdamW(_own.AdamW, Adam):
    __init__ = _widened(
        _own.AdamW.__init__,
        7,
        """use_lowprecision_moment lr_ratio apply_decay_param_fun grad_clip lazy_mode
        multi_precision amsgrad name""",
        only={"amsgrad": False, "use_lowprecision_moment": False},
        defaults={"lazy_mode": False},
    )


class Adagrad(_own.Adagrad, Optimizer):
    pass


class RMSProp(_own.RMSProp, Optimizer):
    __init__ = _widened(_own.RMSProp.__init__, 9, "name")
