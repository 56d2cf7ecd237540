"""The members of Tensor that are neither ops nor hot enough to be native."""

import itertools
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from oarlock import _native
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, PlaceLike, as_place
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor
from oarlock._ops.shape.views import matrix_transpose
from oarlock._tensor import deferred, lod, settings
from oarlock._tensor.array_api import namespace_of
from oarlock._tensor.gradients import MEMBERS as GRADIENT_MEMBERS
from oarlock._tensor.printing import elements_as_text

_DEFAULT_STREAM = 1  # In DLPack's numbering of streams.


def numpy(self: Tensor) -> Any:
    """Return a copy as a NumPy array. `np.asarray(tensor)` shares host memory instead."""
    return _native.to_numpy(_native.copy_as("numpy", self, self.dtype, HOST._device))


def _readable(self: Tensor) -> Any:
    """Return a NumPy array that shares the memory if that is the host's."""
    return _native.to_numpy(self) if self.place is HOST else numpy(self)


def tolist(self: Tensor) -> Any:
    """Return the elements as nested lists of Python scalars, or one scalar if the tensor is 0-D."""
    return _native.to_lists(self)


def dim(self: Tensor) -> int:
    """Return `ndim`."""
    return self.ndim


def add_(self: Tensor, y: Tensor | complex) -> Tensor:
    """Do `self += y`, and return `self`."""
    self += y
    return self


def to(self: Tensor, place: PlaceLike) -> Tensor:
    """Return the tensor in `place`: itself, if it is there already. Gradients flow back."""
    return self.astype(self.dtype, copy=False, device=as_place(place))


def to_device(self: Tensor, device: PlaceLike, /, *, stream: object = None) -> Tensor:
    """As `to`. Each place has one stream, so `stream` must be None."""
    if stream is not None:
        raise ValueError(f"to_device: stream must be None, got {stream!r}")
    return to(self, device)


def _as_numpy(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_as_numpy, argument))
    return _readable(argument) if isinstance(argument, Tensor) else argument


def _array_function(self: Tensor, function: Any, types: object, args: Any, kwargs: Any) -> Any:
    """Make NumPy's functions treat tensors as arrays, not call our methods with its keywords."""
    undispatched = getattr(function, "_implementation", function)
    return undispatched(*_as_numpy(args), **{key: _as_numpy(item) for key, item in kwargs.items()})


def _array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy as np

    if copy is False and self.place is not HOST:
        raise ValueError(f"__array__: copy=False, but the tensor must be copied from {self.place}")
    return np.asarray(_readable(self), dtype=dtype, copy=copy if self.place is HOST else None)


def _dlpack(
    self: Tensor,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    source = self.place._device
    places = {HOST._device.dlpack: HOST._device, source.dlpack: source}
    target = source if dl_device is None else places.get(dl_device)
    if target is None:
        wanted = " or ".join(map(str, places))
        raise BufferError(f"__dlpack__: dl_device must be {wanted}, got {dl_device!r}")
    if target is HOST._device and stream is not None:
        raise ValueError(f"__dlpack__: stream must be None on the CPU, got {stream!r}")
    if stream is not None and not (
        isinstance(stream, int) and (stream == -1 or 0 < stream < 2**64)
    ):
        raise ValueError(f"__dlpack__: stream must be None, -1, 1, 2 or a handle, got {stream!r}")
    if copy is False and target is not source:
        raise BufferError(
            f"__dlpack__: copy=False, but the tensor must be copied from {self.place}"
        )
    copies = bool(copy) or target is not source
    exported = _native.copy_as("__dlpack__", self, self.dtype, target) if copies else self
    if target is not HOST._device and stream != -1:
        target.lead(stream or _DEFAULT_STREAM)
    return _native.to_dlpack(exported, max_version is not None and max_version[0] >= 1, copies)


def _iterate(self: Tensor) -> Iterator[Tensor]:
    return map(operator.getitem, itertools.repeat(self), range(len(self)))


def _repr(self: Tensor) -> str:
    indent = " " * len("Tensor(")
    with eagerly():
        is_here = self.place is HOST
        on_host = self if is_here else _native.copy_as("repr", self, self.dtype, HOST._device)
        values = elements_as_text(on_host.detach(), len(indent))
    header = f"shape={list(self.shape)}, dtype={self.dtype.name}, place={self.place}"
    if not self.stop_gradient:
        header += ", stop_gradient=False"
    return f"Tensor({header},\n{indent}{values})"


def _format(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if spec and self.ndim == 0 else object.__format__(self, spec)


def _reduce(self: Tensor) -> tuple[Any, ...]:
    state = {"stop_gradient": self.stop_gradient, "_lod": self._lod}
    return (
        partial(asarray, device=str(self.place)),
        (self.numpy(),),
        (None, state | {"_settings": self._settings.copy()} if self._settings else state),
    )


def add_members() -> None:
    members = {
        "numpy": numpy,
        "tolist": tolist,
        "to": to,
        "to_device": to_device,
        "_is_tensor": True,  # A Variable has this too.
        "dim": dim,
        "ndimension": dim,
        "add_": add_,
        "mT": property(matrix_transpose, doc="A view with the last two axes swapped."),
        "__array__": _array,
        "__array_function__": _array_function,
        "__array_namespace__": namespace_of,
        "__array_priority__": 100,  # So that `ndarray + tensor` defers to Tensor.
        "__dlpack__": _dlpack,
        "__dlpack_device__": lambda self: self.place._device.dlpack,
        "__iter__": _iterate,
        "__repr__": _repr,
        "__format__": _format,
        "__reduce__": _reduce,
    }
    members |= GRADIENT_MEMBERS | lod.MEMBERS | settings.MEMBERS | deferred.MEMBERS
    for name, member in members.items():
        setattr(Tensor, name, member)
