"""Letting the classes that Paddle code shares with oarlock take Paddle's arguments."""

import inspect
from functools import wraps
from typing import Any

import oarlock as ol
from oarlock import nn
from oarlock.nn._functions import _Function
from oarlock.paddle._arguments import Function, widened

_NOT_IN_PLACE = {"inplace": False}
# For each class, the arguments of `widened`. The count includes `self`.
_SIGNATURES: dict[type, tuple[int, str, dict[str, Any]]] = {
    nn.BatchNorm: (
        10,
        """in_place moving_mean_name moving_variance_name do_model_average_for_mean_and_var
        use_global_stats trainable_statistics""",
        {"hints": "in_place do_model_average_for_mean_and_var"},
    ),
    nn.ClipGradByGlobalNorm: (
        2,
        "group_name auto_skip_clip",
        {"only": {"group_name": "default_group"}, "hints": "auto_skip_clip"},
    ),
    nn.Dropout: (2, "inplace axis mode name", {"only": _NOT_IN_PLACE}),
    nn.Embedding: (
        4,
        "max_norm norm_type",
        {"only": {"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}},
    ),
    nn.Silu: (1, "inplace name", {"only": _NOT_IN_PLACE}),
    ol.ParamAttr: (6, "do_model_average need_clip", {"hints": "do_model_average"}),
    ol.DataParallel: (
        2,
        "strategy comm_buffer_size last_comm_buffer_size find_unused_parameters group",
        {"only": {"strategy": None}, "hints": "last_comm_buffer_size"},
    ),
    ol.io.DataLoader: (
        11,
        """use_buffer_reader reader_buffer_size prefetch_factor use_shared_memory timeout
        worker_init_fn persistent_workers""",
        {"hints": "use_buffer_reader reader_buffer_size"},
    ),
    ol.static.InputSpec: (4, "stop_gradient", {"hints": "stop_gradient"}),
}


def _with_weights(init: Function) -> Function:
    """Take PyTorch's keywords too, and keep the attributes that the weights were made with."""
    own = inspect.signature(init).parameters

    @wraps(init)
    def call(layer: nn.Layer, *args: Any, **given: Any) -> None:
        other = {
            name: given.pop(name)
            for name in ("affine", "bias", "device", "dtype", "elementwise_affine", "eps")
            if name in given and name not in own
        }
        if "eps" in other:
            given["epsilon"] = other["eps"]
        if not (other.get("affine", True) and other.get("elementwise_affine", True)):
            given |= {"weight_attr": False, "bias_attr": False}
        if not other.get("bias", True):
            given["bias_attr"] = False
        init(layer, *args, **given)
        by_name = dict(zip(list(own)[1:], args, strict=False)) | given
        for name in own.keys() & {"weight_attr", "param_attr", "bias_attr"}:
            vars(layer)[f"_{name}"] = by_name.get(name)
        if other.get("device") or other.get("dtype"):
            layer.to(other.get("device"), other.get("dtype"))

    return call


def _with_use_softmax(init: Function) -> Function:
    @wraps(init)
    def call(layer: _Function, *args: Any, use_softmax: bool = True, **given: Any) -> None:
        init(layer, *args, **given)
        layer._settings["use_softmax"] = use_softmax

    return call


def install() -> None:
    # Published models make wrong ones that they never use. A parameter checks what it is given.
    ol.ParamAttr.__post_init__ = lambda self: None  # type: ignore[method-assign]
    nn.CrossEntropyLoss.__init__ = widened(  # type: ignore[method-assign]
        _with_use_softmax(nn.CrossEntropyLoss.__init__), 6, "use_softmax label_smoothing name"
    )
    for cls in (getattr(nn, name) for name in nn.__all__):
        has_weights = isinstance(cls, type) and "bias_attr" in inspect.signature(cls).parameters
        if has_weights or cls is nn.Embedding:
            cls.__init__ = _with_weights(cls.__init__)
    for cls, (shared, rest, options) in _SIGNATURES.items():
        cls.__init__ = widened(cls.__init__, shared, rest, **options)  # type: ignore[misc]
