"""Training one model on many ranks."""

import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from oarlock._autograd.engine import AFTER_BACKWARD
from oarlock._autograd.tape import Leaf
from oarlock._base import grad_mode
from oarlock._base.modes import AttributeGuard, Guard
from oarlock._native import Tensor
from oarlock._ops.creation.containers import SelectedRows, as_tensor, selected_rows
from oarlock._ops.creation.filled import zeros
from oarlock._ops.indexing.gathering import concat
from oarlock.distributed._collectives import whole_world
from oarlock.distributed._transfers import ReduceOp, combine, gathered, overwrite_from, reduced
from oarlock.distributed._world import world
from oarlock.nn._layer import Layer

# In order of creation, which is the same on every rank.
_wrappers: "weakref.WeakValueDictionary[int, DataParallel]" = weakref.WeakValueDictionary()
_serials = itertools.count()


class _Form(IntEnum):
    """How a gradient is stored. The average takes the highest form that any rank has."""

    ABSENT = 0
    SPARSE = 1
    DENSE = 2


@dataclass
class _Turn:
    """Per-step state, kept off the layer because setting its attributes invalidates traces."""

    is_syncing: bool = True
    awaits_backward: bool = False


class DataParallel(Layer):
    """Give `layers` rank 0's weights, and make `backward` average its gradients over the ranks.

    comm_buffer_size: the megabytes of gradients that travel together.
    find_unused_parameters: has no effect, since they are always found.
    """

    def __init__(
        self,
        layers: Layer,
        *,
        comm_buffer_size: float = 25,
        find_unused_parameters: bool = False,
        group: None = None,
    ) -> None:
        super().__init__()
        if not isinstance(layers, Layer):
            raise TypeError(f"DataParallel: layers must be a Layer, got {type(layers).__name__}")
        if not isinstance(comm_buffer_size, int | float) or not comm_buffer_size > 0:
            raise ValueError(
                f"DataParallel: comm_buffer_size must be above 0, got {comm_buffer_size!r}"
            )
        tensors = [*layers.parameters(), *layers.buffers()]
        if not all(isinstance(item, Tensor) for item in tensors):
            raise TypeError("DataParallel: layers must be made in eager mode, not in static mode")
        self._layers = layers
        self.training = layers.training
        self._bucket_bytes = comm_buffer_size * 2**20
        self._turn = _Turn()
        ranks = whole_world("DataParallel", group)
        ranks.agree(f"DataParallel on {len(tensors)} tensors", self._layout(tensors))
        for tensor in tensors:
            overwrite_from(0, tensor)
        _watch(self)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # So that a rank whose result depends on no parameter still joins the others.
        self._turn.awaits_backward |= self._layers.training and grad_mode.enabled.get()
        return self._layers(*args, **kwargs)

    def no_sync(self) -> Guard:
        """Within this, `backward` only adds to this rank's gradients. The next averages it all."""
        return AttributeGuard(self._turn, "is_syncing", False)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the wrapped layer's state, so that it loads into that layer alone too."""
        return self._layers.state_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _watch(self)

    def _layout(self, tensors: list[Tensor]) -> object:
        """Return what must be equal on all ranks for their buckets to line up."""
        places = list(dict.fromkeys(item.place for item in tensors))
        shapes = [(item.dtype.name, item.shape, places.index(item.place)) for item in tensors]
        return self._bucket_bytes, shapes

    def _after_backward(self, reached: set[Leaf]) -> None:
        import numpy as np

        was_awaiting, self._turn.awaits_backward = self._turn.awaits_backward, False
        if not self._turn.is_syncing:
            return
        parameters = [item for item in self.parameters() if isinstance(item._node, Leaf)]
        if not (was_awaiting or any(item._node in reached for item in parameters)):
            return
        world().agree(f"backward for {len(parameters)} parameters", self._layout(parameters))
        forms = np.array([_form_of(_gradient(item)) for item in parameters], np.int32)
        combine(forms, ReduceOp.MAX)
        for bucket in self._buckets(list(itertools.compress(parameters, forms == _Form.DENSE))):
            _average_dense(bucket)
        for parameter in itertools.compress(parameters, forms == _Form.SPARSE):
            _average_sparse(parameter)

    def _buckets(self, parameters: list[Tensor]) -> Iterator[list[Tensor]]:
        groups: dict[object, list[Tensor]] = {}
        for parameter in parameters:
            groups.setdefault((parameter.dtype, parameter.place), []).append(parameter)
        for group in groups.values():
            start = filled = 0
            for end, parameter in enumerate(group, 1):
                filled += parameter.size * parameter.dtype.itemsize
                if filled >= self._bucket_bytes or end == len(group):
                    yield group[start:end]
                    start, filled = end, 0


def _watch(wrapper: DataParallel) -> None:
    if world().size > 1:
        _wrappers[next(_serials)] = wrapper
        if _after_backward not in AFTER_BACKWARD:
            AFTER_BACKWARD.append(_after_backward)


def _after_backward(reached: set[Leaf]) -> None:
    for wrapper in list(_wrappers.values()):
        wrapper._after_backward(reached)


def _gradient(parameter: Tensor) -> Any:
    """Return None, and not the zeros that `grad` shows, for one that was cleared."""
    return parameter._node.gradient()


def _form_of(gradient: object) -> _Form:
    if gradient is None:
        return _Form.ABSENT
    return _Form.SPARSE if isinstance(gradient, SelectedRows) else _Form.DENSE


def _average_dense(parameters: list[Tensor]) -> None:
    def flat_gradient(parameter: Tensor) -> Tensor:
        if (gradient := _gradient(parameter)) is None:
            return zeros([parameter.size], parameter.dtype, device=parameter.place)
        return as_tensor(gradient).reshape([parameter.size])

    means = reduced(concat(list(map(flat_gradient, parameters))), ReduceOp.AVG, may_overwrite=True)
    start = 0
    for parameter in parameters:
        parameter.grad = means[start : start + parameter.size].reshape(parameter.shape)
        start += parameter.size


def _average_sparse(parameter: Any) -> None:
    """All-gather every rank's rows, so that the gradient stays sparse."""
    place = parameter.place
    if (gradient := _gradient(parameter)) is None:
        rows = zeros([0], "int64", device=place)
        block = zeros([0, *parameter.shape[1:]], parameter.dtype, device=place)
    else:
        rows, block = gradient._rows.to(place), as_tensor(gradient.get_tensor())
    rows, block = concat(gathered(rows)), concat(gathered(block))
    parameter.grad = selected_rows(rows, len(parameter), block / world().size)
