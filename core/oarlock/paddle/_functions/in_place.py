"""Functions such as `exp_`, which write their result to their first argument and return it."""

from collections.abc import Mapping
from functools import wraps
from typing import Any

import oarlock as ol
from oarlock import Tensor
from oarlock._autograd.tape import Leaf
from oarlock._ops.shape.lengths import with_shape
from oarlock.paddle._arguments import Function
from oarlock.paddle._functions import creation, meanings

_KEEPING_THE_FORM = """abs acos acosh add addmm asin asinh atan atanh baddbmm bitwise_and
bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp
clip copysign cos cosh cumprod cumsum div divide erf erfinv exp expm1 floor floor_divide floor_mod
frac gcd hypot index_add index_fill index_put lcm ldexp lerp log log10 log1p log2 logit masked_fill
masked_scatter mod mul multiply nan_to_num neg pow put_along_axis reciprocal remainder renorm round
rsqrt scale scatter scatter_add sigmoid sin sinc sinh sqrt square sub subtract tan tanh tril triu
trunc""".split()
_CHANGING_THE_FORM = """cast equal flatten greater_equal greater_than less less_equal less_than
logical_and logical_not logical_or logical_xor not_equal reshape squeeze t transpose
unsqueeze""".split()


def _named(call: Function, function: Function) -> Function:
    call = wraps(function, updated=())(call)
    call.__name__ = f"{function.__name__}_"
    return call


def writing(function: Function) -> Function:
    def call(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        operands = x, *args, *kwargs.values()
        if ol.is_grad_enabled() and any(getattr(y, "stop_gradient", 1) is False for y in operands):
            old = ol.clone(x)  # The gradient may need the values that are about to go.
            args = tuple(old if item is x else item for item in args)
            result = function(old, *args, **kwargs)
        else:
            result = function(x, *args, **kwargs)
        if result.dtype.kind not in (x.dtype.kind, "bool"):
            raise TypeError(f"{call.__name__}: {x.dtype.name} cannot hold {result.dtype.name}")
        x[...] = ol.astype(with_shape(call.__name__, "the result", result, x.shape), x.dtype)
        return x

    return _named(call, function)


def _replacing(function: Function) -> Function:
    def call(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if ol.is_grad_enabled() and isinstance(getattr(x, "_node", None), Leaf):
            raise ValueError(f"{call.__name__}: x is a leaf that needs gradients")
        return ol.assign(function(x, *args, **kwargs), x)

    return _named(call, function)


def _normal(x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return ol.normal(mean, std, x.shape, dtype=x.dtype, device=x.place)


def _log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return ol.exp(_normal(x, mean, std))


def _uniform(x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Tensor:
    return meanings.uniform(x.shape, x.dtype, min, max, seed, device=x.place)


def _bernoulli(x: Tensor, p: Any = 0.5) -> Any:
    return creation.rand_like(x, dtype=ol.float32) < p


def _exponential(x: Tensor, lam: float = 1.0) -> Tensor:
    return ol.log1p(-creation.rand_like(x)) / -lam


def _increment(x: Tensor, value: float = 1.0) -> Tensor:
    return x + (value if x.dtype.kind == "float" else int(value))


def variants_of(functions: Mapping[str, Function]) -> dict[str, Function]:
    drawn = _normal, _log_normal, _uniform, _bernoulli, _exponential
    return {
        **{f"{name}_": writing(functions[name]) for name in _KEEPING_THE_FORM},
        **{f"{name}_": _replacing(functions[name]) for name in _CHANGING_THE_FORM},
        **{f"{item.__name__[1:]}_": writing(item) for item in drawn},
        "increment": writing(_increment),
    }
