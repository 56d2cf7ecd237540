"""Variable: what stands for a tensor while a program is built."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from oarlock._autograd.tape import carries_gradient
from oarlock._base import grad_mode
from oarlock._base.dtypes import DType
from oarlock._base.places import current_place
from oarlock._declare.catalog import OPERATORS
from oarlock._native import Op, Shape, Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._ops.indexing.advanced import read_advanced, write_advanced
from oarlock._ops.shape.queries import numel, shape
from oarlock._ops.shape.views import matrix_transpose
from oarlock._static.indexing import indexed_shape, is_advanced
from oarlock._static.program import Node, Value, append, captured, default_main_program, substituted

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UNARY = ("neg", "pos", "abs", "invert")


class Variable(Value):
    """A tensor of a static program. It has Tensor's members, and -1 for an unknown length."""

    __slots__ = ("_as_made", "_chosen_stop", "_known", "_needs_gradient", "dtype", "shape")
    __array_priority__ = 101  # Above Tensor's and NumPy's.

    def __new__(cls, *args: object) -> "Variable":
        return super().__new__(default_main_program()._variable_type or cls)

    def __init__(self, lengths: Sequence[int], dtype: DType, name: str | None = None) -> None:
        super().__init__(name)
        self.shape = Shape(lengths)
        self.dtype = dtype
        self._needs_gradient = False
        self._chosen_stop: bool | None = None  # Set by the user, rather than inherited.
        self._as_made = self.shape, dtype  # `assign` may change both.
        # For `shape(x)` and its entries: the values, as far as they are known while building.
        self._known: tuple[int, ...] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> "Variable":
        """The number of elements, as a 0-D int64 Variable. `x.size()` gives the same."""
        count: Any = numel(self)
        count.__class__ = _Size
        return count  # type: ignore[no-any-return]

    @property
    def stop_gradient(self) -> bool:
        return not self._needs_gradient

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        if not isinstance(stops, bool):
            raise TypeError(f"stop_gradient must be a bool, got {stops!r}")
        self._set_stop_gradient(stops)

    def _set_stop_gradient(self, stops: bool) -> None:
        if stops and self._is_written:  # The plan stops it where it is made, which is too early.
            append(Node("stop_gradient", _stop_gradient, {"x": self}, [], writes=[self]))
        self._choose_stop(stops)

    def _choose_stop(self, stops: bool) -> None:
        self._needs_gradient, self._chosen_stop = not stops, stops
        self._program._plans.clear()

    @property
    def T(self) -> Any:
        if self.ndim != 2:
            raise ValueError(
                f".T needs two axes, got shape {self.shape}; use .mT for the last two, or transpose"
            )
        return matrix_transpose(self)  # type: ignore[arg-type]

    def detach(self) -> "Variable":
        """Return a Variable with the same memory that blocks gradients."""
        alias = self._view("detach", lambda x: x.detach(), {"x": self}, self.shape)
        alias._needs_gradient, alias._chosen_stop = False, True
        return alias

    def __getitem__(self, key: Any) -> "Variable":
        key = captured(key)
        if is_advanced(key):
            return read_advanced(self, key)  # type: ignore[arg-type, return-value]
        key = substituted(key, lambda item: item)
        lengths = indexed_shape(self.shape, key)
        view = self._view("getitem", operator.getitem, {"x": self, "key": key}, lengths)
        if self._known is not None and self.ndim == 1 and type(key) is int:
            view._known = (self._known[key],)
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = captured((key, value))
        if is_advanced(key):
            write_advanced(self, key, value)  # type: ignore[arg-type]
            return
        key = substituted(key, lambda item: item)
        indexed_shape(self.shape, key)
        if not isinstance(value, Variable | int | float | complex):
            value = to_tensor(value, self.dtype)
        self._write("setitem", operator.setitem, {"x": self, "key": key, "value": value})

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Set the sequence offsets, which each run checks."""
        levels = [list(map(operator.index, level)) for level in lod]
        self._write("set_lod", lambda x, value: x.set_lod(value), {"x": self, "value": levels})

    def __len__(self) -> int:
        if not self.shape or self.shape[0] < 0:
            raise TypeError(f"a Variable of shape {self.shape} has no known length; use shape(x)")
        return self.shape[0]

    def __iter__(self) -> Iterator["Variable"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Variable({self._description()}, stop_gradient={self.stop_gradient})"

    def _description(self) -> str:
        return f"{self.name}: {self.dtype.name}{list(self.shape)}"

    def _lengths(self) -> tuple[Any, ...]:
        """Return the shape, with a 0-D Variable for each unknown length."""
        if -1 not in self.shape:
            return self.shape
        actual = shape(self)
        return tuple(actual[axis] if size < 0 else size for axis, size in enumerate(self.shape))

    def _view(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: dict[str, Any],
        lengths: Sequence[int],
    ) -> "Variable":
        view = Variable(lengths, self.dtype)
        view._needs_gradient = self._needs_gradient
        append(Node(name, function, arguments, [view]))
        view._may_share_with(self)
        return view

    def _write(self, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        if not grad_mode.enabled.get() and name != "set_lod":
            # Under `no_grad`, a write passes the graph by.
            arguments = {key: substituted(item, Variable.detach) for key, item in arguments.items()}
        append(Node(name, function, arguments, [], writes=[self]))
        self._known = None
        if carries_gradient(self.dtype) and getattr(arguments["value"], "_needs_gradient", False):
            self._needs_gradient = True


def _stop_gradient(x: Tensor) -> None:
    x.stop_gradient = True


class _Size(Variable):
    __slots__ = ()

    def __call__(self) -> Variable:
        return self


class ArrayVariable(Value):
    """A tensor array of a static program. `_element` is None until something is written to it."""

    __slots__ = ("_element", "_needs_gradient", "dtype")

    def __init__(self, dtype: DType, element: Shape | None) -> None:
        super().__init__()
        self.dtype = dtype
        self._element = element
        self._needs_gradient = False

    def __repr__(self) -> str:
        return f"Variable({self._description()})"

    def _description(self) -> str:
        return f"{self.name}: array of {self.dtype.name}"


def merged_shape(caller: str, first: Sequence[int], second: Sequence[int]) -> Shape:
    """Return the shape of a value that may be either."""
    if len(first) != len(second):
        raise ValueError(f"{caller}: the shapes must have one rank, got {first} and {second}")
    return Shape(a if a == b else -1 for a, b in zip(first, second, strict=True))


def _refuse_reading(self: Variable, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError(f"{self.name} has no value while {self._program._reading_advice}")


def _add_operator(name: str, op: Op) -> None:
    def is_operand(other: object) -> bool:
        return isinstance(other, Variable | int | float | complex) or hasattr(other, "__array__")

    def forward(self: Variable, other: object) -> Any:
        return op(self, other) if is_operand(other) else NotImplemented

    def reflected(self: Variable, other: object) -> Any:
        return op(other, self) if is_operand(other) else NotImplemented

    def in_place(self: Variable, other: object) -> Variable:
        other = captured(other)
        result = op(self, other)
        if result.dtype.kind != self.dtype.kind:
            raise TypeError(
                f"{op.__name__}: in place, the result must be of the same kind as "
                f"{self.dtype.name}, got {result.dtype.name}; assign it to a name instead"
            )
        value = other if isinstance(other, Variable | int | float | complex) else to_tensor(other)
        self._write(f"i{name}", apply, {"x": self, "value": value})
        return self

    if name in _UNARY:
        setattr(Variable, f"__{name}__", op)
        return
    setattr(Variable, f"__{name}__", forward)
    if name not in _COMPARISONS:
        apply = getattr(operator, f"__i{name}__")
        setattr(Variable, f"__r{name}__", reflected)
        setattr(Variable, f"__i{name}__", in_place)


def _method(self: Variable, name: str) -> Any:
    """Every op that is a method of Tensor is one of Variable, those declared later included."""
    member = vars(Tensor).get(name)
    if not isinstance(member, Op):
        raise AttributeError(f"a Variable has no attribute {name!r}")
    return member.__get__(self)  # type: ignore[attr-defined]


def add_members() -> None:
    for name, op in OPERATORS.items():
        _add_operator(name, op)
    for name in (
        "to",
        "to_device",
        "dim",
        "ndimension",
        "add_",
        "mT",
        "set_recursive_sequence_lengths",
    ):
        setattr(Variable, name, vars(Tensor)[name])
    for name in (
        "numpy",
        "item",
        "tolist",
        "lod",
        "recursive_sequence_lengths",
        "__bool__",
        "__int__",
        "__float__",
        "__complex__",
        "__index__",
        "__array__",
    ):
        setattr(Variable, name, _refuse_reading)
    for name in ("place", "device"):
        setattr(Variable, name, property(lambda self: self._place or current_place()))
    Variable.__getattr__ = _method  # type: ignore[attr-defined]
