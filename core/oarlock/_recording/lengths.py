"""Length: what `x.shape` holds for an open length, and the numbers that are computed from those."""

import operator
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from oarlock._base import dtypes
from oarlock._base.dtypes import DType
from oarlock._declare.catalog import OPERATORS
from oarlock._declare.shapes import cannot_follow
from oarlock._graph import lengths
from oarlock._graph.intrinsics import ARITHMETIC, LENGTH, NUMBER_OPERATORS
from oarlock._graph.ir import Block, Intrinsic, Value, ValueKind
from oarlock._graph.lengths import Dim
from oarlock._native import Op, Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.shape.queries import is_tensor
from oarlock._recording.builder import Builder, Symbolic

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_PYTHON_TYPES = {"bool": bool, "int": int, "float": float}


class Length(Symbolic):
    """A Python number that only a run knows. Ops take it wherever they can follow it.

    An entry of a shape, and a comparison, get their node when one is needed, so that looking at a
    shape leaves a program as it was.
    """

    __slots__ = ("_arguments", "_block", "_builder", "_form", "_op", "_presumed", "_value", "dtype")
    __array_ufunc__ = None  # So that NumPy's operators defer to ours.

    def __init__(
        self,
        builder: Builder,
        block: Block,
        op: Intrinsic,
        arguments: dict[str, Any],
        dtype: DType,
        form: Dim | None = None,
    ) -> None:
        self._builder, self._block = builder, block
        self._op, self._arguments = op, arguments
        self.dtype = dtype
        self._form = form  # For an int.
        self._presumed: bool | None = None  # For a comparison: what `bool` gives.
        self._value: Value | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _PYTHON_TYPES[self.dtype.kind]

    @property
    def _label(self) -> str:
        return "an open length"

    @property
    def _is_entry(self) -> bool:
        """Whether it is an entry of a shape, and so equals -1."""
        return self._op is LENGTH

    def _as_value(self) -> Value:
        if self._value is None:
            value = self._builder.value(None, self.dtype, ValueKind.NUMBER)
            value.form = self._form
            self._builder.append(self._op, self._arguments, [value], into=self._block)
            self._value = value
        return self._value

    def _as_tensor(self) -> Any:
        return full((), self)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        """An op that is a method of Tensor takes it as a 0-D tensor."""
        if not isinstance(getattr(Tensor, name, None), Op):
            raise AttributeError(f"an open length has no attribute {name!r}")
        return getattr(self._as_tensor(), name)

    def __repr__(self) -> str:
        return "-1" if self._is_entry else f"<{self.dtype.kind} computed from open lengths>"

    def __hash__(self) -> int:
        if self._builder.is_trace and self._builder.is_recording:
            raise cannot_follow("an open length cannot be looked up, since only a run knows it")
        return hash(-1)

    def __copy__(self) -> "Length":
        return self

    def __deepcopy__(self, memo: object) -> "Length":
        return self

    def __index__(self) -> int:
        self._require_trace()
        if self._is_entry and not self._builder.is_recording:
            return -1
        raise cannot_follow("an open length cannot be a Python number, since only a run knows it")

    __int__ = __index__

    def __float__(self) -> float:
        return float(self.__index__())

    def __bool__(self) -> bool:
        if self._presumed is not None:
            return self._presumed
        if self.dtype.kind != "bool":
            return bool(_compared("ne", self, 0))
        raise cannot_follow(
            "an open length cannot decide a Python branch, since only a run knows it; "
            "use static.nn.cond on oarlock.shape(x), or give equal lengths one name"
        )

    def __pos__(self) -> "Length":
        return self

    def __neg__(self) -> Any:
        return _computed("mul", self, -1)

    def __abs__(self) -> Any:
        is_count = self._form is not None and lengths.is_never_negative(self._form)
        return self if is_count and self._builder.is_recording else _computed("abs", self)

    def __invert__(self) -> Any:
        return _computed("eq", self, 0) if self.dtype.kind == "bool" else -self - 1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _computed("floordiv", self, other), _computed("mod", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return _computed("floordiv", other, self), _computed("mod", other, self)


class LengthAsInt(int, Symbolic):
    """An open length of a program that is not being built: -1, until building goes on."""

    _length: Length

    def __new__(cls, length: Length) -> "LengthAsInt":
        self = super().__new__(cls, -1)
        self._length, self._builder, self._block = length, length._builder, length._block
        return self

    @property
    def _label(self) -> str:
        return self._length._label

    def _as_value(self) -> Value:
        return self._length._as_value()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (-1,)

    __hash__ = int.__hash__


def as_length(item: Any) -> Any:
    return item._length if type(item) is LengthAsInt else item


def is_length(item: object) -> bool:
    return type(item) is Length or type(item) is LengthAsInt


def at_least_zero(number: Any) -> Any:
    if type(number) is not Length:
        return max(number, 0)
    is_count = number._form is not None and lengths.is_never_negative(number._form)
    return number if is_count else _computed("max", number, 0)


def replayed(operator: str, operands: list[Any]) -> Any:
    """Return what a saved `arithmetic` node gives."""
    if operator not in NUMBER_OPERATORS or any(_as_number(item) is None for item in operands):
        raise ValueError(f"its arithmetic must be an operator on numbers, got {operator!r}")
    if len(operands) != (1 if operator in (*_ROUNDINGS, "abs") else 2):
        raise ValueError(f"its {operator} has {len(operands)} operands")
    if any(map(is_length, operands)):
        return _computed(operator, *operands)
    return NUMBER_OPERATORS[operator](*operands)


def _as_number(item: Any) -> Any:
    """Return a Length or a plain Python number, or else None."""
    if is_length(item) or type(item) in (bool, int, float):
        return as_length(item)
    if isinstance(item, Real):
        return int(item) if isinstance(item, Integral) else float(item)
    return None


def _kind_of(number: Any) -> str:
    return number.dtype.kind if type(number) is Length else type(number).__name__


def _form_of(number: Any) -> Dim | None:
    return number._form if type(number) is Length else number if type(number) is int else None


def _power(base: Dim, exponent: Dim) -> Dim | None:
    is_small = isinstance(exponent, int) and 0 <= exponent <= 8
    return lengths.product([base] * exponent) if is_small else None  # type: ignore[operator]


_FORMS: dict[str, Callable[[Dim, Dim], Dim | None]] = {
    "add": lengths.add,
    "sub": lengths.subtract,
    "mul": lengths.multiply,
    "floordiv": lengths.floor_divide,
    "mod": lengths.remainder,
    "pow": _power,
    "max": lambda first, second: lengths.at_least_zero(first) if second == 0 else None,
}


def _result_dtype(name: str, kinds: set[str]) -> DType:
    if name in _COMPARISONS or (name in ("and", "or", "xor") and kinds == {"bool"}):
        return dtypes.bool_
    is_float = name == "truediv" or ("float" in kinds and name not in _ROUNDINGS)
    return dtypes.float64 if is_float else dtypes.int64


def _computed(name: str, *operands: Any) -> Any:
    """Return the result of a Python operator, as a plain number if every run gives the same."""
    opens = [item for item in operands if type(item) is Length]
    builder = opens[0]._builder
    if not builder.is_recording:
        plain = (item.__index__() if type(item) is Length else item for item in operands)
        return NUMBER_OPERATORS[name](*plain)
    forms = list(map(_form_of, operands))
    if name == "pow" and _kind_of(operands[1]) == "int" and _kind_of(operands[0]) != "float":
        exponent = forms[1]
        if exponent is None or not lengths.is_never_negative(exponent):
            return _computed(name, operands[0] * 1.0, operands[1])
    if name in ("floordiv", "mod", "truediv") and forms[1] == 0:
        raise ZeroDivisionError("an open length is divided by zero")
    dtype = _result_dtype(name, set(map(_kind_of, operands)))
    form = None
    if dtype is dtypes.int64:
        if name in _FORMS and None not in forms:
            form = _FORMS[name](*forms)  # type: ignore[arg-type]
        if isinstance(form, int):
            return form
        form = form or lengths.unknown()
        for item in opens:
            if item._form == form:
                return item
    arguments = {"operator": name, "operands": list(operands)}
    result = Length(builder, builder.block, ARITHMETIC, arguments, dtype, form)
    if name not in _COMPARISONS:
        result._as_value()
    return result


def _sign_of(difference: Dim) -> set[int]:
    """Return the signs that it may have."""
    signs = {-1, 0, 1}
    for sign, form in ((-1, difference), (1, lengths.multiply(difference, -1))):
        if lengths.is_never_negative(form):
            signs -= {sign} if not lengths.is_never_negative(lengths.add(form, -1)) else {sign, 0}
    return signs


def _compared(name: str, length: Length, other: Any) -> Any:
    compare = getattr(operator, name)
    if length._is_entry and name in ("eq", "ne") and type(other) is int and other == -1:
        return name == "eq"
    if not length._builder.is_recording:
        return _computed(name, length, other)
    result = _computed(name, length, other)
    first, second = _form_of(length), _form_of(other)
    if first is not None and second is not None:
        answers = {compare(sign, 0) for sign in _sign_of(lengths.subtract(first, second))}
        result._presumed = answers.pop() if len(answers) == 1 else None
    if length._is_entry and not length._builder.is_trace:
        # A program's code asks whether a length is known by comparing it as -1.
        if type(other) is Length and other._is_entry and name in ("eq", "ne"):
            result._presumed = name == "eq"
        elif type(other) is int and (name in ("eq", "ne") or other <= (name in ("lt", "ge"))):
            result._presumed = compare(-1, other)
    return result


def _add_binary(name: str, is_reflected: bool) -> None:
    special = f"__{'r' * is_reflected}{name}__"

    def method(self: Length, other: Any) -> Any:
        number = _as_number(other)
        if number is None:
            if not (is_tensor(other) or hasattr(other, "__array__") or type(other) is complex):
                return NotImplemented
            return OPERATORS[name](*((other, self) if is_reflected else (self, other)))
        if name in _COMPARISONS:
            return _compared(name, self, number)
        return _computed(name, *((number, self) if is_reflected else (self, number)))

    def method_of_int(self: LengthAsInt, other: Any) -> Any:
        if self._builder.is_recording:
            return method(self._length, other)
        return getattr(int, special)(self, other)

    setattr(Length, special, method)
    setattr(LengthAsInt, special, method_of_int)


def _add_rounding(name: str) -> None:
    def method(self: Length) -> Any:
        return self if self.dtype.kind == "int" else _computed(name, self)

    setattr(Length, f"__{name}__", method)


for _name in _BINARY:
    _add_binary(_name, is_reflected=False)
    _add_binary(_name, is_reflected=True)
for _name in _COMPARISONS:
    _add_binary(_name, is_reflected=False)
for _name in _ROUNDINGS:
    _add_rounding(_name)
