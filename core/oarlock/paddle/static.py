"""Static programs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import oarlock as ol
from oarlock.metric import _roc_area, accuracy
from oarlock.paddle._arguments import export, module_of, widened
from oarlock.paddle._framework import create_parameter

__all__ = [
    "accuracy",
    "append_backward",
    "auc",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "cuda_places",
    "gradients",
    "name_scope",
]

append_backward = widened(ol.static.append_backward, 2, "no_grad_set", only={"no_grad_set": None})
gradients = widened(ol.static.gradients, 3, "no_grad_set", only={"no_grad_set": None})


def cpu_places(device_count: int | None = None) -> list[ol.Place]:
    return [ol.CPUPlace()] * (device_count or 1)


def cuda_places(device_ids: Any = None) -> list[ol.Place]:
    return [ol.CUDAPlace(index) for index in device_ids or [0]]


def create_global_var(
    shape: Any, value: float, dtype: Any, persistable: bool = False, *, name: str | None = None
) -> Any:
    attr = ol.ParamAttr(name, ol.nn.initializer.Constant(value), trainable=False)
    return create_parameter(shape, dtype, attr=attr)


def auc(input: Any, label: Any, *, num_thresholds: int = 4095) -> tuple[Any, Any, list[Any]]:
    """Return the ROC's area over all runs so far, that of this batch, and the counts they use.

    The last column of `input` has the chances that `label` is 1.
    """
    bins, is_positive = ol.astype(input[:, -1] * num_thresholds, ol.int64), ol.flatten(label) > 0
    kept = [create_global_var([1, num_thresholds + 1], 0, ol.int64) for _ in range(4)]
    for latest, total, is_counted in zip(
        kept[:2], kept[2:], [is_positive, ~is_positive], strict=True
    ):
        latest[...] = ol.index_add(
            ol.zeros_like(total), bins, 1, ol.astype(is_counted, ol.int64)[None]
        )
        total[...] = total + latest
    counts = [ol.astype(item[0], ol.float64) for item in kept]
    return _roc_area(*counts[2:]), _roc_area(*counts[:2]), kept


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """In Paddle it labels a drawing of the program."""
    yield


def _fc(
    x: Any,
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Any:
    """A new linear layer on the axes from `num_flatten_dims` on, summed over several inputs."""
    products: list[Any] = []
    for item in x if isinstance(x, list | tuple) else [x]:
        width = math.prod(item.shape[num_flatten_dims:])
        layer = ol.nn.Linear(width, size, weight_attr, False if products else bias_attr)
        products.append(layer(ol.flatten(item, num_flatten_dims)))
    total = ol.add_n(products)
    return total if activation is None else getattr(ol.nn.functional, activation)(total)


def _embedding(
    input: Any,
    size: tuple[int, int],
    is_sparse: bool = False,
    *,
    padding_idx: int | None = None,
    param_attr: Any = None,
) -> Any:
    return ol.nn.Embedding(*size, padding_idx, sparse=is_sparse, weight_attr=param_attr)(input)


export(globals(), ol.static)
nn = module_of(
    cond=ol.static.nn.cond, embedding=_embedding, fc=_fc, while_loop=ol.static.nn.while_loop
)
amp = module_of(fp16_guard=name_scope)  # It marks a part for a decorator that is not provided.
