"""What a plugin's `oarlock_register` hook works with."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast, get_args

from oarlock import _native
from oarlock._base.dtypes import BY_NAME, DType, DTypeLike, as_dtype
from oarlock._base.messages import lowercased
from oarlock._base.places import HOST_KIND, canonical_kind, kinds_without_int64
from oarlock._declare.catalog import OpInfo, find_op
from oarlock._declare.gradients import Gradient
from oarlock._declare.plugin_samples import Arguments, Samples
from oarlock._dispatch import new_ops
from oarlock._dispatch.compilers import Compiler, Engine, checked_compiler
from oarlock._dispatch.limits import Limits
from oarlock._dispatch.new_ops import ResultDType, ShapeRule
from oarlock._dispatch.python_kernels import kernel_flags, python_kernel, source_of
from oarlock._dispatch.python_places import Device, PythonPlaceKind
from oarlock._native import Kernel, PlaceKind, Tensor

if TYPE_CHECKING:
    from oarlock._dispatch.graph_view import Graph, Node

Function = TypeVar("Function", bound=Callable[..., Any])
Build = TypeVar("Build", bound=Callable[["Graph"], Engine])
Role: TypeAlias = Literal["default", "reference"]
Setup: TypeAlias = Callable[["Backend"], str | None]
_Key: TypeAlias = tuple[str, DType]  # Of a kernel: the name of its op, and its dtype.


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
        self._backs_a_device = place != HOST_KIND and role == "default"
        self._unavailable = unavailable
        self._setup = setup
        self._is_set_up = setup is None
        self._setting_up = threading.RLock()
        self._place_kind: PlaceKind | PythonPlaceKind | None = None
        self._limits, self._has_opened = Limits(), False
        self.details = dict(details)
        # What `oarlock check --compile-only` runs, by label. Each raises if it fails.
        self.compilations: dict[str, Callable[[], object]] = {}
        self._kernels: dict[_Key, Kernel] = {}
        self._compiler: Compiler | None = None
        self._sources: dict[_Key, str] = {}

    @property
    def unavailable(self) -> str | None:
        """Why it cannot run on this machine, or None. The first to ask runs its `setup`."""
        if not self._is_set_up:
            with self._setting_up:
                self._run_setup()
        return str(self._unavailable) if self._unavailable else None

    @property
    def limits(self) -> Limits:
        """What its hardware cannot do. Set it in the hook or in `setup`."""
        return self._limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        with self._named_in_errors():
            if not isinstance(limits, Limits):
                raise TypeError(f"limits must be a plugin.Limits, got {limits!r}")
            if limits.index_bits != self._limits.index_bits:
                if not self._backs_a_device:
                    raise ValueError("only a device's backend with role='default' sets index_bits")
                if self._has_opened:
                    raise ValueError("index_bits cannot change once a device is in use")
        self._limits = limits

    def kernel(
        self,
        op: str,
        *,
        dtypes: Iterable[DTypeLike] | None = None,
        strided: bool = False,
        in_place: bool = False,
        host_scalars: bool = False,
        decline: Callable[..., str | None] | None = None,
    ) -> Callable[[Function], Function]:
        """Return a decorator that registers a Python function as a kernel.

        The function gets the op's operands by position, as read-only NumPy arrays, and its
        attributes by keyword. It returns an array of the result's shape and dtype; or, if it
        requires the keyword `out`, fills that. For several results, either is a tuple. On a
        device, all of these are tensors.

        dtypes: those of the promoted operands. By default, all that the op takes.
        strided: whether operands may come as they are, rather than C-contiguous.
        in_place: whether `out` may be the very memory of an operand, element for element, as in
            `x += y`. Such a kernel must not fail once it has begun to write.
        host_scalars: for a device, whether a Python scalar may come as a number, with no upload.
        decline: takes the same arguments, with a TensorSpec for each operand, and returns the
            reason to leave the call to the next candidate, or None.

        >>> backend = ol.plugin.registry.backend("mine")
        >>> @backend.kernel("relu", dtypes=["float32"])
        ... def relu(x):
        ...     return np.maximum(x, 0)
        >>> with ol.use_backend("mine", fallback="error"):
        ...     F.relu(ol.asarray([-1.0, 2.0])).tolist()
        [0.0, 2.0]
        """
        with self._named_in_errors():
            info = find_op(op)
            wanted = info.dtypes if dtypes is None else _dtypes_in(dtypes, op)

        def register(function: Function) -> Function:
            with self._named_in_errors():
                on_host = self.place == HOST_KIND
                flags = kernel_flags(strided, in_place, host_scalars)
                kernel = python_kernel(
                    self.name, on_host, info, function, flags, decline, self._backs_a_device
                )
                self._add([(_key(info, dtype), kernel) for dtype in wanted], source_of(function))
            return function

        return register

    def op(
        self,
        *,
        dtypes: Iterable[DTypeLike],
        shape: ShapeRule = "elementwise",
        result_dtype: ResultDType | None = None,
        kernel: Callable[..., Any] | None = None,
        gradient: Gradient | None = None,
        decomposition: Callable[..., Tensor] | None = None,
        samples: Samples | None = None,
        reference: Callable[..., Any] | None = None,
        expected: Iterable[tuple[Arguments, Any]] = (),
        error_scale: float = 1,
    ) -> Callable[[Function], Function]:
        """Return a decorator that makes an op of a function's signature and docstring.

        The op is named BACKEND.FUNCTION, and this backend runs it whether or not it is chosen.

        dtypes: those that it takes, after promotion. Operands marked with OwnDType are left out.
        shape: "elementwise", which broadcasts; or a function that takes what a kernel takes, with
            shapes for operands. A length that a program does not know yet is hugely negative.
        result_dtype: a dtype, or a function of the operands'. By default, the operands'.
        kernel: as for `Backend.kernel`, which can add it later with more options.
        gradient: a formula in other ops for each operand's name, or one for the first operand. It
            takes `grad`, then any of `out` and the op's parameters, by name.
        decomposition: the op in terms of others, for places where it has no kernel.
        samples: takes `make` and a shape, and yields valid arguments as dicts; `make(shape, low,
            high)` gives a tensor, and `make.in_dtype(dtype)` a `make` for another dtype. By
            default, tensors of that shape; or the calls in `expected`, if the op is not elementwise
            or requires more.
        reference: takes what a host kernel takes, in double precision, and gives the right result.
        expected: pairs of a dict of arguments and the right result, with lists for tensors.
        error_scale: `oarlock check` allows rounding errors relative to the result plus this.
        """

        def declare(function: Function) -> Function:
            with self._named_in_errors():
                info = new_ops.declare(
                    self.name,
                    function,
                    dtypes=_dtypes_in(dtypes),
                    shape=shape,
                    result_dtype=result_dtype,
                    gradient=gradient,
                    decomposition=decomposition,
                    samples=samples,
                    reference=reference,
                    expected=expected,
                    error_scale=error_scale,
                )
            try:
                if kernel is not None:
                    self.kernel(info.name)(kernel)
            except BaseException:
                new_ops.withdraw(info.name)
                raise
            return cast(Function, info.function)

        return declare

    def compiler(
        self,
        *,
        supports: Callable[["Node"], bool],
        open_lengths: bool = False,
        most_builds: int = 8,
    ) -> Callable[[Build], Build]:
        """Return a decorator that registers a function as this backend's compiler.

        The function gets a Graph, and returns its engine: a function from the graph's inputs to a
        sequence of its outputs. Those are NumPy arrays, or on a device tensors.

        supports: says whether a node may be in a graph.
        open_lengths: whether one build serves all lengths. If not, each graph has exact shapes.
        most_builds: how many engines for exact shapes to keep for one part of a plan.
        """

        def register(function: Build) -> Build:
            with self._named_in_errors():
                if self._compiler is not None:
                    raise ValueError("it already has a compiler")
                self._compiler = checked_compiler(
                    Compiler(self.name, function, supports, open_lengths, most_builds)
                )
            _native.invalidate_routes()
            return function

        return register

    def provide_place(self, open_device: Callable[[int], Device]) -> None:
        """Provide the memory of this backend's kind of place.

        `open_device` is called once for each device number that is used, and raises ValueError if
        there is no such device.
        """
        with self._named_in_errors():
            self._check_can_provide_place()
            self._place_kind = PythonPlaceKind(open_device)

    def load_library(self, path: str | os.PathLike[str], *, check: bool = True) -> None:
        """Register the kernels, and any place, of a library that was built against `oarlock.h`.

        check: whether to refuse a kernel for an unknown op, or for a dtype that its op does not
            compute in. That loads every op's declaration, which slows the start of each process.
            Without it such a kernel never runs, nor may one that names its op by an alias, or
            that is for a composed function.
        """
        with self._named_in_errors():
            source = os.path.abspath(path)
            entries, kind = _native.load_kernel_library(source, self.name, self.place == HOST_KIND)
            if kind is not None:
                self._check_can_provide_place()
            kernels = []
            for op, name, kernel in entries:
                dtype = BY_NAME.get(name) or as_dtype(name, op)
                kernels.append((_key(find_op(op), dtype) if check else (op, dtype), kernel))
            self._add(kernels, source)
            self._place_kind = kind or self._place_kind

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            error.args = (f"backend {self.name!r}: {error}",)
            raise

    def _check_can_provide_place(self) -> None:
        if not self._backs_a_device:
            raise ValueError("only a device's backend with role='default' can provide its place")
        if self._place_kind is not None:
            raise ValueError(f"it already provides the place {self.place!r}")

    def _run_setup(self) -> None:
        setup, self._setup = self._setup, None
        if setup is None:
            return
        before = self._kernels, self._place_kind, self._compiler
        try:
            self._unavailable = setup(self) or self._unavailable
        except (Exception, SystemExit) as error:
            self._unavailable = f"{type(error).__name__}: {error}"
        except BaseException:  # After Ctrl-C, the next to ask starts again.
            self._setup, (self._kernels, self._place_kind, self._compiler) = setup, before
            raise
        self._is_set_up = True

    def _open(self, index: int) -> _native.Device:
        if self.unavailable or self._place_kind is None:
            raise ValueError(self.unavailable or f"backend {self.name!r} does not provide it")
        device = self._place_kind.open(index, f"{self.place}:{index}")
        self._has_opened = True
        if self._limits.index_bits == 32:
            device.has_int64 = False
            kinds_without_int64.add(self.place)
        return device

    def _add(self, entries: list[tuple[_Key, Kernel]], source: str) -> None:
        added: dict[_Key, Kernel] = {}
        for key, kernel in entries:
            if key in self._kernels or key in added:
                op, dtype = key
                raise ValueError(
                    f"there are two {dtype.name} kernels for {op}: "
                    f"from {self._sources.get(key, source)} and from {source}"
                )
            added[key] = kernel
        self._kernels = self._kernels | added  # A new dict: other threads may be reading.
        self._sources |= dict.fromkeys(added, source)
        _native.invalidate_routes()


class Registry:
    """Makes backends. A plugin's hook is given it, and a script finds it as `plugin.registry`."""

    def __init__(
        self, existing: Callable[[], Iterable[Backend]], add: Callable[[Backend], None]
    ) -> None:
        self._existing = existing
        self._add = add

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
        for other in self._existing():
            if lowercased(other.name) == lowercased(name):
                raise ValueError(f"there is already a backend named {other.name!r}")
            if role is not None and (other.place, other.role) == (place, role):
                raise ValueError(f"{other.name!r} is already the {role} backend for {place!r}")
        backend = Backend(name, place, role, unavailable, details, setup)
        self._add(backend)
        return backend


def _key(info: OpInfo, dtype: DType) -> _Key:
    if not info.needs_kernel:
        raise ValueError(f"{info.name} takes no kernels: the core answers it itself")
    if dtype not in info.dtypes:
        raise ValueError(
            f"{info.name} has no {dtype.name} kernels: it computes in "
            + ", ".join(item.name for item in info.dtypes)
        )
    return info.name, dtype


def _dtypes_in(given: Iterable[DTypeLike], caller: str = "") -> list[DType]:
    is_one = isinstance(given, str | DType | type)
    return [as_dtype(item, caller) for item in ([given] if is_one else given)]
