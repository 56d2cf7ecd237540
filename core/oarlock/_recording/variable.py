"""Variable: what stands for a tensor while a graph is recorded."""

import copy
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from oarlock._autograd.tape import carries_gradient
from oarlock._base import grad_mode, modes
from oarlock._base.dtypes import DType, int64
from oarlock._base.nested import leaves, mapped
from oarlock._base.places import Place, current_place, placed_on
from oarlock._declare.catalog import OPERATORS
from oarlock._declare.shapes import cannot_follow
from oarlock._graph import intrinsics
from oarlock._graph.inference import indexed_shape
from oarlock._graph.ir import Block, Intrinsic, Value, ValueKind
from oarlock._graph.lengths import Dims, are_known, as_ints
from oarlock._graph.printer import type_text
from oarlock._native import TENSOR_WORDS, Op, Shape, Tensor
from oarlock._ops.creation.assignment import assign, to_tensor
from oarlock._ops.indexing.advanced import read_advanced, recordable_write, value_for
from oarlock._ops.shape.queries import numel
from oarlock._ops.shape.views import matrix_transpose
from oarlock._recording.builder import Symbolic, current_builder
from oarlock._recording.hooks import record_hook
from oarlock._recording.lengths import Length, LengthAsInt

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UNARY = ("neg", "pos", "abs", "invert")


class Recorded(Symbolic):
    """A tensor or a tensor array of the graph that is being recorded."""

    # So that setting what it lacks, such as Paddle's `trainable`, is an error, as on a Tensor.
    __slots__ = ("__weakref__", "_block", "_builder", "_value")

    def __init__(self, value: Value) -> None:
        self._value = value
        self._builder = current_builder()
        self._block = self._builder.block

    @property
    def name(self) -> str:
        return self._value.label

    @name.setter
    def name(self, name: str) -> None:
        self._value.name = name

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def _label(self) -> str:
        return self._value.label

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """One that is copied along with its program serves that copy as it is."""
        return self if id(self._builder) in memo else copy.copy(self)

    def _as_value(self) -> Value:
        return self._value

    def _description(self) -> str:
        return f"{self.name}: {type_text(self._value)}"


class Variable(Recorded):
    """A tensor of a static program. It has Tensor's members, and -1 for an unknown length."""

    __slots__ = ("_shapes",)
    __array_priority__ = 101  # Above Tensor's and NumPy's.
    _is_tensor = True

    def __init__(self, value: Value) -> None:
        super().__init__(value)
        self._shapes: dict[Block, Shape] = {}  # With open lengths, by the block that read it.

    @property
    def shape(self) -> Shape:
        """An open length equals -1, but ops and arithmetic take it as the length in each run."""
        if are_known(dims := self._dims):
            return Shape(as_ints(dims))
        if (builder := self._builder.in_use()).is_recording:
            return self._shape_in(builder.block)
        entries: Any = self._shape_in(self._block)
        if self._builder.is_trace:
            return entries  # type: ignore[no-any-return]
        return Shape(LengthAsInt(item) if type(item) is Length else item for item in entries)

    @property
    def ndim(self) -> int:
        return len(self._dims)

    @property
    def size(self) -> Any:
        """The number of elements, as a 0-D int64 Variable. `x.size()` gives the same."""
        count: Any = numel(self)
        return _Size(count._value)

    @property
    def place(self) -> Place:
        return self._value.place or current_place()

    device = place

    @property
    def stop_gradient(self) -> bool:
        return not self._value.needs_gradient

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        if not isinstance(stops, bool):
            raise TypeError(f"stop_gradient must be a bool, got {stops!r}")
        self._set_stop_gradient(stops)

    @property
    def T(self) -> Any:
        if self.ndim != 2:
            raise ValueError(
                f".T needs two axes, got shape {self.shape}; use .mT for the last two, or transpose"
            )
        return matrix_transpose(self)  # type: ignore[arg-type]

    def detach(self) -> "Variable":
        """Return a Variable with the same memory that blocks gradients."""
        alias = self._view(intrinsics.DETACH, {"x": self}, self._dims)
        alias._choose_stop(True)
        return alias

    def register_hook(self, hook: Any) -> Any:
        """As on a Tensor, for the gradients of each run."""
        return record_hook(self, hook)

    def __getitem__(self, key: Any) -> "Variable":
        key = _recordable_key(key)
        if _is_advanced(key):
            return read_advanced(self, key)  # type: ignore[arg-type, return-value]
        key = current_builder().values_for("getitem", key)
        lengths = indexed_shape(self._dims, key)
        view = self._view(intrinsics.GETITEM, {"x": self, "key": key}, lengths)
        if (elements := self._value.elements) is not None and self.ndim == 1 and type(key) is int:
            view._value.elements = (elements[key],)
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = _recordable_key(key), captured(value)
        if _is_advanced(key):
            key, value = _advanced_write(self, key, value)
        else:
            indexed_shape(self._dims, current_builder().values_for("setitem", key))
        key = current_builder().values_for("setitem", key)
        if not isinstance(value, Variable | int | float | complex):
            value = to_tensor(value, self.dtype)
        self._write(intrinsics.SETITEM, {"x": self, "key": key, "value": value})

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Set the sequence offsets, which each run checks."""
        levels = [list(map(operator.index, level)) for level in lod]
        current_builder().append(intrinsics.SET_LOD, {"x": self, "value": levels})

    def __copy__(self) -> Any:
        if not self._builder.in_use().is_recording:  # Nothing can be written to it now.
            return self
        copy = assign(self.detach())
        copy.stop_gradient = self.stop_gradient
        return copy

    def __len__(self) -> int:
        if not self._dims:
            raise TypeError("a Variable of shape () has no known length; use shape(x)")
        if not isinstance(length := self._dims[0], int):
            raise cannot_follow(
                f"a Variable of shape {self.shape} has no known length; use x.shape[0]"
            )
        return length

    def __iter__(self) -> Iterator["Variable"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Variable({self._description()}, stop_gradient={self.stop_gradient})"

    def __getattr__(self, name: str) -> Any:
        """Every op that is a method of Tensor is one of Variable, those declared later included."""
        member = getattr(Tensor, name, None)
        if not isinstance(member, Op):
            raise AttributeError(f"a Variable has no attribute {name!r}")
        return member.__get__(self)  # type: ignore[attr-defined]

    @property
    def _dims(self) -> Dims:
        return self._value.shape or ()

    def _shape_in(self, block: Block) -> Shape:
        def entry(axis: int, form: Any) -> Any:
            arguments = {"x": self._value, "axis": axis}
            return Length(self._builder.in_use(), block, intrinsics.LENGTH, arguments, int64, form)

        if block not in self._shapes:
            entries = enumerate(self._dims)
            self._shapes[block] = Shape(n if type(n) is int else entry(i, n) for i, n in entries)
        return self._shapes[block]

    def _settle_lengths(self) -> None:
        """Give each length that has been read its node now, before the shape changes."""
        builder = self._builder.in_use()
        for block, shape in self._shapes.items():
            if block in builder.open_blocks:
                builder.values_for("shape", tuple(shape))

    def _set_stop_gradient(self, stops: bool) -> None:
        if stops and self._value.memory.is_written:
            # A plan stops it where it is made, which would be too early.
            current_builder().append(intrinsics.STOP_GRADIENT, {"x": self})
        self._choose_stop(stops)

    def _choose_stop(self, stops: bool) -> None:
        self._value.needs_gradient, self._value.stop_gradient = not stops, stops
        self._builder.changed()

    def _view(self, op: Intrinsic, arguments: dict[str, Any], lengths: Dims) -> "Variable":
        view = record(op, arguments, lengths, self.dtype, self._value.needs_gradient)
        view._value.may_alias(self._value)
        return view

    def _write(self, op: Intrinsic, arguments: dict[str, Any]) -> None:
        if not grad_mode.enabled.get():  # Writes under `no_grad` are not recorded on the tape.
            arguments = mapped(arguments, Variable, Variable.detach)
        current_builder().append(op, arguments)
        self._value.elements = None
        given = arguments["value"]
        if carries_gradient(self.dtype) and isinstance(given, Variable):
            for value in _viewed_by(self._value):
                value.needs_gradient |= given._value.needs_gradient & self._builder.has_gradients


def _viewed_by(value: Value) -> Iterator[Value]:
    """Yield a value, and each whose gradient a write to it changes."""
    yield value
    while (node := value.producer) and node.is_view and node.op is not intrinsics.DETACH:
        yield (value := node.operands[0])


class _Size(Variable):
    __slots__ = ()

    def __call__(self) -> Variable:
        return self


class Traced(Variable):
    """A Variable of a trace, which passes for the Tensor that it stands for.

    Code that must tell the two apart asks `type(x)`.
    """

    # Room to become a Tensor, if it outlives the trace. See _jit/escapes.py.
    __slots__ = tuple(f"_room_{word}" for word in range(TENSOR_WORDS - Variable.__basicsize__ // 8))

    def __init__(self, value: Value) -> None:
        super().__init__(value)
        self._builder.note(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Tensor

    @property
    def size(self) -> Any:
        count: Any = 1
        for length in self.shape:
            count = count * length
        return count

    def _set_stop_gradient(self, stops: bool) -> None:
        op = intrinsics.STOP_GRADIENT if stops else intrinsics.NEED_GRADIENT
        current_builder().append(op, {"x": self})
        self._value.needs_gradient = not stops

    def backward(self, *args: object, **kwargs: object) -> None:
        modes.refuse_in_trace("backward")
        raise RuntimeError(f"backward: {self._builder.stray_error(self)}")

    def set_value(self, value: object) -> None:
        self.detach()[...] = value

    def __array_namespace__(self, **version: Any) -> Any:
        return Tensor.__array_namespace__(self, **version)  # type: ignore[arg-type]


class ArrayVariable(Recorded):
    """A tensor array of a static program."""

    __slots__ = ("_element",)

    def __init__(self, dtype: DType, element: tuple[int, ...] | None) -> None:
        super().__init__(current_builder().value(None, dtype, ValueKind.ARRAY))
        # The shape of its tensors, with -1 where they may differ. None until one is written.
        self._element = element

    def __repr__(self) -> str:
        return f"Variable({self._description()})"


def variable_for(value: Value) -> Variable:
    return (Traced if current_builder().is_trace else Variable)(value)


def new_variable(shape: Dims, dtype: DType, needs_gradient: bool = False) -> Variable:
    """Return a Variable for the output of a node that is about to be appended."""
    value = current_builder().value(shape, dtype)
    value.needs_gradient = needs_gradient
    return variable_for(value)


def record(
    op: Intrinsic,
    arguments: dict[str, Any],
    shape: Dims,
    dtype: DType,
    needs_gradient: bool = False,
) -> Variable:
    """Append a node that gives one tensor."""
    output = new_variable(shape, dtype, needs_gradient)
    current_builder().append(op, arguments, [output._value])
    return output


def captured(arguments: Any) -> Any:
    """In a trace, return a copy of nested arguments with a Variable for each Tensor."""
    builder: Any = current_builder()
    return mapped(arguments, Tensor, builder) if builder.is_trace else arguments


def _recordable_key(key: Any) -> Any:
    def item(given: Any) -> Any:
        holds_lengths = isinstance(given, list) and leaves(given, (Length, LengthAsInt))
        return to_tensor(given) if holds_lengths else captured(given)

    return tuple(map(item, key)) if isinstance(key, tuple) else item(key)


def _advanced_write(x: Any, key: Any, value: Any) -> tuple[Any, Any]:
    """Return the key and the value with a Variable for each list, array and eager tensor."""
    with placed_on(x.place):
        return mapped(recordable_write(x, key, value_for(x, value)), Tensor, to_tensor)  # type: ignore[no-any-return]


def _is_advanced(key: Any) -> bool:
    """Return whether a key holds a mask or integers with axes, and so selects no view."""
    return any(
        isinstance(item, bool | list | tuple | range)
        or getattr(item, "ndim", 0) > 0
        or getattr(getattr(item, "dtype", None), "name", None) == "bool"
        for item in (key if isinstance(key, tuple) else [key])
    )


def _refuse_reading(self: Variable, *args: object, **kwargs: object) -> NoReturn:
    self._require_trace()
    raise TypeError(f"{self.name} has no value while {self._builder.reading_advice}")


def _add_operator(name: str, op: Op) -> None:
    def is_plain(other: object) -> bool:
        return isinstance(other, Variable | int | float | complex)

    def forward(self: Variable, other: object) -> Any:
        return op(self, other) if is_plain(other) or hasattr(other, "__array__") else NotImplemented

    def reflected(self: Variable, other: object) -> Any:
        return op(other, self) if is_plain(other) or hasattr(other, "__array__") else NotImplemented

    def in_place(self: Variable, other: object) -> Variable:
        other = captured(other)
        result = op(self, other)
        if result.dtype.kind != self.dtype.kind:
            raise TypeError(
                f"{op.__name__}: in place, the result must be of the same kind as "
                f"{self.dtype.name}, got {result.dtype.name}; assign it to a name instead"
            )
        value = other if is_plain(other) else to_tensor(other)
        self._write(intrinsics.IN_PLACE[name], {"x": self, "value": value})
        return self

    if name in _UNARY:
        setattr(Variable, f"__{name}__", op)
        return
    setattr(Variable, f"__{name}__", forward)
    if name not in _COMPARISONS:
        setattr(Variable, f"__r{name}__", reflected)
        setattr(Variable, f"__i{name}__", in_place)


def _add_members() -> None:
    for name, op in OPERATORS.items():
        _add_operator(name, op)
    for name in "to to_device dim ndimension add_ mT set_recursive_sequence_lengths".split():
        setattr(Variable, name, vars(Tensor)[name])
    readers = """numpy item tolist lod recursive_sequence_lengths
    __bool__ __int__ __float__ __complex__ __index__ __array__"""
    for name in readers.split():
        setattr(Variable, name, _refuse_reading)


_add_members()
