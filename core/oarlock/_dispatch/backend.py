"""What a plugin's `oarlock_register` hook works with."""

import inspect
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args

from oarlock import _native
from oarlock._declare.catalog import OpInfo, find_op
from oarlock._dtypes import DType, DTypeLike, as_dtype
from oarlock._native import Device, Kernel, PlaceKind, Tensor
from oarlock._places import HOST_KIND, canonical_kind

Function = TypeVar("Function", bound=Callable[..., Any])
Role: TypeAlias = Literal["default", "reference"]


Setup: TypeAlias = Callable[["Backend"], str | None]


class TensorSpec(NamedTuple):
    """What a predicate sees of an operand. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


class Backend:
    """A named set of kernels for one kind of place. `Registry.backend` makes one."""

    def __init__(
        self,
        name: str,
        place: str,
        role: Role | None,
        unavailable: str | None,
        details: Mapping[str, str],
        setup: Setup | None,
    ) -> None:
        self.name = name
        self.place = place
        self.role = role
        self._unavailable = unavailable
        self._setup = setup
        self._is_set_up = setup is None
        self._setting_up = threading.RLock()
        self._place_kind: PlaceKind | None = None
        self.details = dict(details)
        self._kernels: dict[tuple[str, DType], Kernel] = {}
        self._sources: dict[tuple[str, DType], str] = {}

    @property
    def unavailable(self) -> str | None:
        """Why it cannot run on this machine, or None. The first to ask runs its `setup`."""
        if not self._is_set_up:
            with self._setting_up:
                self._run_setup()
        return self._unavailable

    def kernel(
        self,
        op: str,
        *,
        dtypes: Iterable[DTypeLike] | None = None,
        strided: bool = False,
        decline: Callable[..., str | None] | None = None,
    ) -> Callable[[Function], Function]:
        """Return a decorator that registers a Python function as a kernel.

        The function gets the op's operands by position, as read-only NumPy arrays, and its
        attributes by keyword. It returns an array of the result's shape and dtype. On a device it
        gets read-only tensors, and returns a tensor.

        dtypes: those of the promoted operands. By default, all that the op takes.
        strided: whether operands may come as they are, rather than C-contiguous.
        decline: takes the same arguments, with a TensorSpec for each operand, and returns the
            reason to leave the call to the next candidate, or None.
        """
        info = find_op(op)
        if isinstance(dtypes, str | DType):
            dtypes = [dtypes]
        wanted = info.dtypes if dtypes is None else [as_dtype(item, op) for item in dtypes]

        def register(function: Function) -> Function:
            _check_signature(function, info)
            if decline is not None:
                _check_signature(decline, info)
            predicate = None if decline is None else _on_specs(decline)
            kernel = Kernel(self.name, self.place == HOST_KIND, function, predicate, strided)
            self._add([(info, dtype, kernel) for dtype in wanted], _source_of(function))
            return function

        return register

    def load_library(self, path: str | os.PathLike[str]) -> None:
        """Register the kernels, and any place, of a library that was built against `oarlock.h`."""
        source = os.path.abspath(path)
        entries, kind = _native.load_kernel_library(source, self.name, self.place == HOST_KIND)
        if kind is not None and (self.place == HOST_KIND or self.role != "default"):
            raise ValueError(f"{source} provides a place, so it must be a device's default backend")
        self._add([(find_op(op), as_dtype(name, op), item) for op, name, item in entries], source)
        self._place_kind = kind or self._place_kind

    def _run_setup(self) -> None:
        setup, self._setup = self._setup, None
        if setup is None:
            return
        kernels = self._kernels
        try:
            self._unavailable = setup(self) or self._unavailable
        except (Exception, SystemExit) as error:
            self._unavailable = f"{type(error).__name__}: {error}"
        except BaseException:  # After Ctrl-C, the next to ask starts again.
            self._setup, self._kernels = setup, kernels
            raise
        self._is_set_up = True

    def _open(self, index: int) -> Device:
        if self.unavailable or self._place_kind is None:
            raise ValueError(self.unavailable or f"backend {self.name!r} does not provide it")
        return self._place_kind.open(index, f"{self.place}:{index}")

    def _add(self, entries: list[tuple[OpInfo, DType, Kernel]], source: str) -> None:
        added: dict[tuple[str, DType], Kernel] = {}
        for info, dtype, kernel in entries:
            key = (info.name, dtype)
            if not info.needs_kernel:
                raise ValueError(f"{info.name} takes no kernels: the core answers it itself")
            if dtype not in info.dtypes:
                raise ValueError(
                    f"{info.name} has no {dtype.name} kernels: it computes in "
                    + ", ".join(item.name for item in info.dtypes)
                )
            if key in self._kernels or key in added:
                raise ValueError(
                    f"backend {self.name!r} has two {dtype.name} kernels for {info.name}: "
                    f"from {self._sources.get(key, source)} and from {source}"
                )
            added[key] = kernel
        self._kernels = self._kernels | added  # A new dict: other threads may be reading.
        self._sources |= dict.fromkeys(added, source)
        _native.invalidate_routes()


class Registry:
    """Collects one plugin's backends. None of them takes effect unless its hook returns."""

    def __init__(self, taken: Iterable[Backend]) -> None:
        self._taken = list(taken)
        self._added: list[Backend] = []

    def backend(
        self,
        name: str,
        *,
        place: str = HOST_KIND,
        role: Role | None = None,
        unavailable: str | None = None,
        details: Mapping[str, str] = {},
        setup: Setup | None = None,
    ) -> Backend:
        """Add a backend.

        role: "default" runs when the user chose none and is the first fallback; "reference" is
            the last. Each place has at most one of each.
        unavailable: why it cannot run on this machine. It should still declare its kernels.
        details: facts for `oarlock backends`, such as an instruction set.
        setup: for what is too slow to do in every process. It gets the backend when that is first
            chosen, listed or needed; it may add kernels and details, and returns why the backend
            is unavailable, or None.
        """
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII):
            raise ValueError(f"a backend's name must be a word such as 'my_backend', got {name!r}")
        if role is not None and role not in get_args(Role):
            raise ValueError(f"role must be 'default', 'reference' or None, got {role!r}")
        place = canonical_kind(place)
        if not re.fullmatch(r"[a-z]\w*", place, re.ASCII):
            raise ValueError(f"place must be a word such as 'cpu' or 'gpu', got {place!r}")
        for other in self._taken + self._added:
            if other.name == name:
                raise ValueError(f"there is already a backend named {name!r}")
            if role is not None and (other.place, other.role) == (place, role):
                raise ValueError(f"{other.name!r} is already the {role} backend for {place!r}")
        self._added.append(Backend(name, place, role, unavailable, details, setup))
        return self._added[-1]


def _check_signature(function: Callable[..., Any], info: OpInfo) -> None:
    if not callable(function):
        raise TypeError(f"a kernel for {info.name} must be callable, got {function!r}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some compiled functions do not say what they take.
        return
    try:
        signature.bind(*info.operands, **dict.fromkeys(info.attributes))
    except TypeError:
        wanted = ", ".join([*info.operands, *(["*"] if info.attributes else []), *info.attributes])
        raise TypeError(
            f"a function for {info.name} must take ({wanted}), "
            f"but {_source_of(function)} takes {signature}"
        ) from None


def _source_of(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    if code is None:
        return repr(function)
    return f"{function.__name__} ({code.co_filename}:{code.co_firstlineno})"


def _on_specs(decline: Callable[..., str | None]) -> Callable[..., str | None]:
    def spec(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return TensorSpec(operand.shape, operand.strides, operand.dtype)
        return None if operand is None else list(map(spec, operand))

    def predicate(*operands: Any, **attributes: Any) -> str | None:
        reason = decline(*map(spec, operands), **attributes)
        if reason is not None and not isinstance(reason, str):
            raise TypeError(f"{_source_of(decline)} must return a reason or None, got {reason!r}")
        return reason

    return predicate
