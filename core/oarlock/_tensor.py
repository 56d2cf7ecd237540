"""The members of Tensor that are neither ops nor hot enough to be native."""

from collections.abc import Iterator
from typing import Any

from oarlock import _dtypes, _lod, _native
from oarlock._autograd.members import MEMBERS as GRADIENT_MEMBERS
from oarlock._interchange import DLPACK_HOST, asarray
from oarlock._native import Tensor
from oarlock._ops.views import matrix_transpose
from oarlock._places import HOST, Place, PlaceLike, as_place


def numpy(self: Tensor) -> Any:
    """Return a copy as a NumPy array. `np.asarray(tensor)` shares the memory instead."""
    return _native.to_numpy(_native.copy_as(self, self.dtype))


def tolist(self: Tensor) -> Any:
    """Return the elements as nested lists of Python scalars, or one scalar if the tensor is 0-D."""
    return _native.to_numpy(self).tolist()


def dim(self: Tensor) -> int:
    """Return `ndim`."""
    return self.ndim


def add_(self: Tensor, y: Tensor | complex) -> Tensor:
    """Do `self += y`, and return `self`."""
    self += y
    return self


def to(self: Tensor, place: PlaceLike) -> Tensor:
    """Return the tensor in `place`: itself, if it is there already."""
    as_place(place)
    return self


def _place(self: Tensor) -> Place:
    """Where the tensor's memory lives."""
    return HOST


def _array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy as np

    return np.asarray(_native.to_numpy(self), dtype=dtype, copy=copy)


def _dlpack(
    self: Tensor,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    if stream is not None:
        raise ValueError(f"__dlpack__: stream must be None on the CPU, got {stream!r}")
    if dl_device not in (None, DLPACK_HOST):
        raise BufferError(f"__dlpack__: dl_device must be {DLPACK_HOST}, got {dl_device!r}")
    exported = _native.copy_as(self, self.dtype) if copy else self
    return _native.to_dlpack(exported, max_version is not None and max_version[0] >= 1, bool(copy))


def _iterate(self: Tensor) -> Iterator[Tensor]:
    return map(self.__getitem__, range(len(self)))


def _repr(self: Tensor) -> str:
    import numpy as np

    indent = " " * len("Tensor(")
    formatter: Any = {"all": str} if self.dtype is _dtypes.bfloat16 else None
    values = np.array2string(
        _native.to_numpy(self), separator=", ", prefix=indent, suffix=")", formatter=formatter
    )
    header = f"shape={list(self.shape)}, dtype={self.dtype.name}, place={self.place}"
    if not self.stop_gradient:
        header += ", stop_gradient=False"
    return f"Tensor({header},\n{indent}{values})"


def _format(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if spec and self.ndim == 0 else object.__format__(self, spec)


def _reduce(self: Tensor) -> tuple[Any, ...]:
    return (
        asarray,
        (self.numpy(),),
        (None, {"stop_gradient": self.stop_gradient, "_lod": self._lod}),
    )


def add_members() -> None:
    members = {
        "numpy": numpy,
        "tolist": tolist,
        "to": to,
        "_lengths": lambda self: self.shape,  # A Variable has Variables for unknown ones.
        "dim": dim,
        "ndimension": dim,
        "add_": add_,
        "place": property(_place),
        "device": property(_place),
        "mT": property(matrix_transpose, doc="A view with the last two axes swapped."),
        "__array__": _array,
        "__array_priority__": 100,  # So that `ndarray + tensor` comes to us.
        "__dlpack__": _dlpack,
        "__dlpack_device__": lambda self: DLPACK_HOST,
        "__iter__": _iterate,
        "__repr__": _repr,
        "__format__": _format,
        "__reduce__": _reduce,
    }
    for name, member in (members | GRADIENT_MEMBERS | _lod.MEMBERS).items():
        setattr(Tensor, name, member)
