"""Wires, which are the values of an ONNX graph, and `op`, which writes a node that gives one."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from oarlock._base.dtypes import (
    DType,
    as_dtype,
    bool_,
    complex64,
    complex128,
    float32,
    float64,
    int64,
    numpy_dtype,
)
from oarlock._graph import lengths
from oarlock._graph.lengths import Dim, Dims
from oarlock._native import Tensor
from oarlock.onnx._dtypes import ELEMENT_TYPES
from oarlock.onnx._export.kernels import ON_COMPLEX, Unsupported, working_dtype
from oarlock.onnx._export.steps import Body, Port, Step

_PREDICATES = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN")
_RESULT_DTYPES = dict.fromkeys(_PREDICATES, bool_) | dict.fromkeys(
    ["ArgMax", "ArgMin", "NonZero", "SequenceLength", "Shape"], int64
)
_HALF_OF = {complex64: float32, complex128: float64}
_ON_EACH_HALF = """Add Concat Expand Gather Neg Pad Reshape ScatterElements ScatterND Slice Squeeze
Sub Transpose Unsqueeze Where""".split()


def _operator(name: str, is_reflected: bool = False) -> Callable[["Wire", Any], "Wire"]:
    return lambda x, y: op(name, y, x) if is_reflected else op(name, x, y)


@dataclass(frozen=True, eq=False)
class Wire:
    """Its operators are ONNX's, but for `//`. A Python number takes the dtype of the wire."""

    name: str
    dtype: DType
    shape: Dims | None = None  # Every operand of a rule has one.
    is_sequence: bool = False
    # Runtimes have no complex numbers. So `name` is then that of the real parts, and this is set.
    imaginary: str | None = None
    known: Any = None  # The elements of a small constant, as a NumPy array.
    form: Dim | None = None  # What a number on the host is, in terms of lengths.
    # If it is `x @ weight + bias`: those three.
    projection: "tuple[Wire, Wire, Wire | None] | None" = None
    # Parts that are at hand without the whole, each after the key that selects it.
    parts: "Sequence[tuple[Any, Wire]]" = ()
    selection: "tuple[Wire, list[Any]] | None" = None  # If it is `x[key]`: those two.

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    equals = _operator("Equal")

    def __floordiv__(self, other: Any) -> "Wire":
        """For lengths, which do not overflow."""
        return self if other == 1 else (self - self % other) / other

    def __neg__(self) -> "Wire":
        return op("Neg", self)

    def __abs__(self) -> "Wire":
        return op("Abs", self)

    def __invert__(self) -> "Wire":
        return op("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("only a run knows a wire's value")

    @property
    def dims(self) -> Dims:
        assert self.shape is not None
        return self.shape

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def port(self) -> Port:
        return Port(self.name, self.dtype, self.shape, self.is_sequence)

    @property
    def halves(self) -> "tuple[Wire, Wire]":
        """The real and the imaginary parts of a complex tensor."""
        dtype = _HALF_OF[self.dtype]
        return Wire(self.name, dtype, self.shape), Wire(
            self.imaginary or self.name, dtype, self.shape
        )

    def shaped(self, shape: Iterable[Dim]) -> "Wire":
        """Return it with a shape that the caller knows it to have."""
        return replace(self, shape=tuple(shape))

    def ranked(self, rank: int) -> "Wire":
        return self.shaped(lengths.symbol() for _ in range(rank))

    def to(self, dtype: DType) -> "Wire":
        if dtype is self.dtype:
            return self
        if self.dtype in _HALF_OF and dtype not in _HALF_OF:
            raise Unsupported(ON_COMPLEX)
        if dtype in _HALF_OF:
            zeros = op("Expand", constant(0, _HALF_OF[dtype]), op("Shape", self))
            halves = self.halves if self.dtype in _HALF_OF else (self, zeros)
            return joined(*(half.to(_HALF_OF[dtype]) for half in halves))
        if self.known is not None and self.dtype.kind != "float":
            return constant(self.known.astype(numpy_dtype(dtype)), dtype)
        (name,) = node("Cast", [self], to=ELEMENT_TYPES[dtype])
        return Wire(name, dtype, self.shape)


def joined(real: Wire, imag: Wire) -> Wire:
    dtype = complex128 if real.dtype is float64 else complex64
    return Wire(real.name, dtype, real.shape, imaginary=imag.name)


Number: TypeAlias = int | Wire  # A length or a position. The wire is 0-D, of int64.


class Writer:
    """Holds what one export has written."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.body = Body()
        self.initializers: dict[str, Tensor] = {}
        self.refusals: list[str] = []  # Those that hold whatever the outputs need.
        self.written: ChainMap[Hashable, list[str]] = ChainMap()  # The calls that are in scope.
        # The first tensor in scope with each open length. Reading a length from that one leaves
        # later tensors free to be fused away.
        self.axes: ChainMap[Dim, tuple[Wire, int]] = ChainMap()
        # The open lengths that are never 0, since a convolution gave them, with the body of that.
        self.nonempty: dict[Dim, Body] = {}
        self._taken = set(taken)
        self._numbers = itertools.count()

    def fresh_name(self, stem: str) -> str:
        while (name := f"{stem}_{next(self._numbers)}") in self._taken:
            pass
        return name

    def note_axes(self, wire: Wire) -> None:
        for axis, length in enumerate(wire.shape or ()):
            if not isinstance(length, int):
                self.axes.setdefault(length, (wire, axis))

    @contextmanager
    def writing(self) -> Iterator[None]:
        token = _writer.set(self)
        try:
            yield
        finally:
            _writer.reset(token)

    @contextmanager
    def within(self, body: Body) -> Iterator[None]:
        """Write to a body, for which all that has been written so far is in scope."""
        outer = self.body, self.written, self.axes
        self.body, self.axes = body, self.axes.new_child()
        self.written = self.written.new_child() if body is not outer[0] else self.written
        try:
            yield
        finally:
            self.body, self.written, self.axes = outer


_writer: ContextVar[Writer] = ContextVar("onnx_writer")
writer = _writer.get


def node(
    operator: str,
    inputs: Sequence[Wire | None],
    count: int = 1,
    key: Hashable = None,
    **attributes: Any,
) -> list[str]:
    """Write a node as it is given, unless an equal one is in scope. Return its outputs' names.

    `key` stands for the attributes in that comparison.
    """
    if any(item is not None and item.dtype in _HALF_OF for item in inputs):
        raise Unsupported(ON_COMPLEX)
    names = ["" if item is None else item.name for item in inputs]
    while names and not names[-1]:
        names.pop()
    step, current = Step(operator, names, [], attributes), writer()
    call = step if step.bodies else (operator, *names, count, key or repr(attributes))
    if call not in current.written:
        step.outputs = current.written[call] = [current.fresh_name(operator) for _ in range(count)]
        current.body.steps.append(step)
    return current.written[call]


def op(operator: str, *inputs: Any, **attributes: Any) -> Wire:
    """Write a node with one output, in a wider dtype if it has no kernel for its inputs' own.

    A number stands for a constant of their dtype, and a list for a vector of int64.
    """
    data = inputs[1:] if operator == "Where" else inputs
    dtype = next(item.dtype for item in data if isinstance(item, Wire))
    if dtype in _HALF_OF and operator in (*_ON_EACH_HALF, "Shape"):
        real, imag = (op(operator, *_halved(inputs, half), **attributes) for half in (0, 1))
        return real if operator == "Shape" else joined(real, imag)
    working = working_dtype(operator, dtype)

    def as_input(position: int, item: Any) -> Wire | None:
        if isinstance(item, list):
            return vector(item)
        if not isinstance(item, Wire):
            return None if item is None else constant(item, working)
        is_data = item.dtype is dtype and (operator, position) != ("Where", 0)
        return item.to(working) if is_data else item

    (name,) = node(operator, list(itertools.starmap(as_input, enumerate(inputs))), **attributes)
    if operator in _RESULT_DTYPES:
        return Wire(name, _RESULT_DTYPES[operator])
    return Wire(name, working).to(dtype)


def _halved(inputs: Sequence[Any], half: int) -> Iterator[Any]:
    for item in inputs:
        yield item.halves[half] if isinstance(item, Wire) and item.dtype in _HALF_OF else item


def where(condition: Wire, x: Any, y: Any) -> Wire:
    """At least one of the two is a wire."""
    return op("Where", condition, x, y)


def refused(refusal: str, like: Wire, inputs: Iterable[Wire] = (), stem: str = "refused") -> Wire:
    """Return a wire that fails the export if an output turns out to need it."""
    name = writer().fresh_name(stem)
    writer().body.steps.append(Step("", [x.name for x in inputs], [name], {}, refusal))
    return Wire(name, like.dtype, like.shape, like.is_sequence)


def refuse(refusal: str) -> None:
    """Fail the export, once the rest has been looked at."""
    writer().refusals.append(refusal)


def constant(values: Any, dtype: DType | None = None) -> Wire:
    with np.errstate(over="ignore"):
        array = np.asarray(values, None if dtype is None else numpy_dtype(dtype))
    dtype = dtype or as_dtype(array.dtype)
    if dtype in _HALF_OF:
        return joined(constant(array.real), constant(array.imag))
    # Each body has its own, since runtimes do not all fold one from outside.
    key = dtype, array.shape, array.tobytes(), writer().body
    (name,) = node("Constant", [], key=key, value=array)
    return Wire(name, dtype, array.shape, known=array)


def scalar(number: Any, dtype: DType | None = None) -> Wire:
    """Return a number as a 0-D wire, by default in the dtype that stands for its Python type."""
    if isinstance(number, Wire):
        return number.to(dtype or number.dtype).shaped(())
    return constant(number, dtype or {bool: bool_, float: float64}.get(type(number), int64))


def vector(entries: Sequence[Number]) -> Wire:
    parts = []
    for is_open, run in itertools.groupby(entries, lambda item: isinstance(item, Wire)):
        if is_open:
            parts += [op("Unsqueeze", item, [0]) for item in run]
        else:
            parts.append(constant(list(run), int64))
    if len(parts) > 1:
        return op("Concat", *parts, axis=0)
    return parts[0] if parts else constant([], int64)


def length_of(x: Wire, axis: int) -> Number:
    if isinstance(length := x.dims[axis], int):
        return length
    x, axis = writer().axes.get(length, (x, axis % x.ndim))
    return op("Gather", op("Shape", x), axis).shaped(())


def lengths_of(x: Wire) -> list[Number]:
    return [length_of(x, axis) for axis in range(x.ndim)]


def product(numbers: Iterable[Number]) -> Number:
    result: Number = 1
    for number in numbers:
        result = number if result == 1 else result * number
    return result


def as_dims(numbers: Iterable[Number]) -> Dims:
    return tuple(lengths.symbol() if isinstance(n, Wire) else n for n in numbers)


def reshaped(x: Wire, shape: Sequence[Number]) -> Wire:
    """A 0 in the shape is a length."""
    return op("Reshape", x, list(shape), allowzero=1).shaped(as_dims(shape))


def flattened(x: Wire) -> Wire:
    if x.shape is not None and x.ndim == 1:
        return x
    flat = op("Reshape", x, [-1])
    return flat.ranked(1) if x.shape is None else flat.shaped([lengths.product(x.dims)])


def expanded(x: Wire, shape: Sequence[Number]) -> Wire:
    return op("Expand", x, list(shape)).shaped(as_dims(shape))


def permuted(x: Wire, axes: Sequence[int]) -> Wire:
    if list(axes) == sorted(axes):
        return x
    result = op("Transpose", x, perm=list(axes))
    return result if x.shape is None else result.shaped(x.dims[axis] for axis in axes)


def swapped(x: Wire, first: int = -2, second: int = -1) -> Wire:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return permuted(x, axes)


def unsqueezed(x: Wire, axes: Iterable[int]) -> Wire:
    return op("Unsqueeze", x, chosen) if (chosen := list(axes)) else x


def positions(count: Number) -> Wire:
    """Return the vector from 0 up to `count`."""
    return op("Range", scalar(0), scalar(count), scalar(1)).shaped(as_dims([count]))
