"""Choosing the precision of each call, and of a model's weights."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from oarlock import _native
from oarlock._base.arguments import require_choice
from oarlock._base.dtypes import DType, DTypeLike, as_dtype, bfloat16, float16, float32, float64
from oarlock._base.messages import unknown_name
from oarlock._base.modes import Override, in_given_precision, precision
from oarlock._base.nested import leaves, mapped
from oarlock._declare.catalog import FUNCTIONS, declare_all
from oarlock._native import Tensor
from oarlock._recording.calls import call_with
from oarlock._recording.variable import Variable
from oarlock.nn import Layer
from oarlock.nn._layer import convert_in_place, floats_as
from oarlock.nn._normalisation import NORMS
from oarlock.optimizer import Optimizer

_TENSORS = (Tensor, Variable)
# Nearly all of their time goes to products, which lose little in half precision.
_LOWERED = """addmm bmm conv1d conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose
einsum linear matmul mm mv scaled_dot_product_attention""".split()
# Their results may leave the range of float16, or are sums of many small terms.
_WIDENED = """binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity cross_entropy
cumprod cumsum cumulative_prod cumulative_sum dist exp expm1 kl_div l1_loss log log10 log1p log2
log_softmax logsumexp mean mse_loss nll_loss norm pow prod reciprocal rsqrt sigmoid_focal_loss
smooth_l1_loss softmax softplus square std sum var""".split()


class _Policy:
    """The runtime shows it each of the user's calls. What those call in turn is left alone."""

    def __init__(self, dtypes: dict[str, DType]) -> None:
        self._dtypes = dtypes

    def __call__(self, op: Any, values: list[Any]) -> Any:
        with in_given_precision():
            dtype = self._dtypes.get(op.__name__)
            # One float64 operand asks for more precision than this can give.
            if dtype is not None and all(x.dtype is not float64 for x in leaves(values, _TENSORS)):
                values = mapped(values, _TENSORS, lambda x: floats_as(x, dtype))
            return call_with(op, op, values)


@cache  # Traces tell policies apart by identity.
def _policy(dtype: DType, lowered: frozenset[str], widened: frozenset[str]) -> _Policy:
    dtypes = dict.fromkeys(_LOWERED, dtype) | dict.fromkeys([*_WIDENED, *widened], float32)
    return _Policy(dtypes | dict.fromkeys(lowered, dtype))


def _functions(given: Iterable[str] | None) -> frozenset[str]:
    if isinstance(given, str):
        raise TypeError(f"auto_cast: expected a list of functions' names, got {given!r}")
    if names := frozenset(given or ()):
        declare_all()
    for name in names - FUNCTIONS.keys():
        raise ValueError(f"auto_cast: {unknown_name('function', name, FUNCTIONS)}")
    return frozenset(FUNCTIONS[name].__name__ for name in names)


def _half(caller: str, level: str, dtype: DTypeLike) -> DType:
    require_choice(caller, "level", level, "O0", "O1", "O2")
    if (half := as_dtype(dtype, caller)) not in (float16, bfloat16):
        raise ValueError(f"{caller}: dtype must be float16 or bfloat16, got {half.name}")
    return half


def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
) -> Override:
    """Run products and convolutions in `dtype`, and sums, powers and losses in float32.

    It is a `with` block or a decorator, for this thread or task. Other calls promote as usual. The
    lists name more functions for `dtype` and for float32. Level "O0" is as `enable=False`, and
    "O2" is for a model that `decorate` has converted.

    >>> with ol.amp.auto_cast(dtype="bfloat16"):
    ...     product = ol.ones([2, 2]) @ ol.ones([2, 2])
    ...     product.dtype, product.sum().dtype
    (oarlock.bfloat16, oarlock.float32)
    """
    half, lowered, widened = (
        _half("auto_cast", level, dtype),
        *map(_functions, (custom_white_list, custom_black_list)),
    )
    if both := lowered & widened:
        raise ValueError(f"auto_cast: {min(both)} is in both lists")
    if not enable or level == "O0":
        return in_given_precision()
    _native.allow_mixed_precision()
    return Override({precision: _policy(half, lowered, widened)})


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    *,
    excluded_layers: Any = None,
) -> Any:
    """At level "O2", convert the float32 parameters to `dtype`, and set `multi_precision`.

    Norms keep float32, and so do `excluded_layers`, which are layers or their classes.
    `master_weight=False` leaves the optimizers as they are. It returns the first two arguments,
    or the first alone if there is no optimizer. Each is one object or a list.
    """
    half = _half("decorate", level, dtype)
    layers, rules = _listed("models", models, Layer), _listed("optimizers", optimizers, Optimizer)
    excluded = _listed("excluded_layers", excluded_layers, (Layer, type))
    if level == "O2":
        kinds = (*NORMS, *(item for item in excluded if isinstance(item, type)))
        every = [layer for model in layers for layer in model.sublayers(include_self=True)]
        spared = [x for x in every if isinstance(x, kinds) or any(x is item for item in excluded)]
        kept = {parameter for layer in spared for parameter in layer.parameters()}
        for parameter in (item for model in layers for item in model.parameters()):
            if type(parameter) is not Tensor:
                raise RuntimeError("decorate: a static layer keeps its dtype; use level O1")
            if parameter.dtype is float32 and parameter not in kept:
                convert_in_place(parameter, None, half)
        for rule in rules:
            rule._multi_precision |= master_weight is not False
    return models if optimizers is None else (models, optimizers)


def _listed(name: str, given: Any, kind: Any) -> list[Any]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"decorate: {name} cannot hold a {type(item).__name__}")
    return items
