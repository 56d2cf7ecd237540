"""The fifteen dtypes, and their spellings."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal, TypeAlias

from oarlock._base.messages import lowercased, unknown_name

DTypeKind: TypeAlias = Literal["bool", "int", "uint", "float", "complex"]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of a tensor's elements. There is one object for each, such as `oarlock.float32`."""

    name: str
    kind: DTypeKind
    itemsize: int

    def __repr__(self) -> str:
        return f"oarlock.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


# NumPy's dtypes and scalar types are accepted too.
DTypeLike: TypeAlias = DType | str | type

# In the order of the native enum.
ALL = (
    bool_ := DType("bool", "bool", 1),
    int8 := DType("int8", "int", 1),
    int16 := DType("int16", "int", 2),
    int32 := DType("int32", "int", 4),
    int64 := DType("int64", "int", 8),
    uint8 := DType("uint8", "uint", 1),
    uint16 := DType("uint16", "uint", 2),
    uint32 := DType("uint32", "uint", 4),
    uint64 := DType("uint64", "uint", 8),
    float16 := DType("float16", "float", 2),
    bfloat16 := DType("bfloat16", "float", 2),
    float32 := DType("float32", "float", 4),
    float64 := DType("float64", "float", 8),
    complex64 := DType("complex64", "complex", 8),
    complex128 := DType("complex128", "complex", 16),
)
BY_NAME = {dtype.name: dtype for dtype in ALL}
PYTHON_DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}


def as_dtype(spelling: object, caller: str = "") -> DType:
    """Return the dtype for a DType, a name in any case, a NumPy dtype or a Python scalar type."""
    if isinstance(spelling, DType):
        return spelling
    if isinstance(spelling, type) and spelling in PYTHON_DEFAULTS:
        return PYTHON_DEFAULTS[spelling]
    prefix = f"{caller}: " if caller else ""
    name = lowercased(spelling) if isinstance(spelling, str) else _numpy_name(spelling)
    if name is None:
        raise TypeError(f"{prefix}dtype must be a dtype or its name, got {spelling!r}")
    if name not in BY_NAME:
        raise TypeError(prefix + unknown_name("dtype", name, BY_NAME))
    return BY_NAME[name]


def _numpy_name(spelling: object) -> str | None:
    np = sys.modules.get("numpy")
    if np is None:
        return None
    is_scalar_type = isinstance(spelling, type) and issubclass(spelling, np.generic)
    is_numpys = is_scalar_type or isinstance(spelling, np.dtype)
    return _name_of(np.dtype(spelling)) if is_numpys else None


# NumPy takes microseconds to spell a dtype's name, which is most of `asarray`'s time.
_name_of = lru_cache(64)(attrgetter("name"))


def numpy_dtype(dtype: DType) -> Any:
    import numpy as np

    if dtype is bfloat16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype.name)


def integer_range(dtype: DType) -> range:
    span = 1 << 8 * dtype.itemsize
    lowest = -span // 2 if dtype.kind == "int" else 0
    return range(lowest, lowest + span)


def get_default_dtype() -> str:
    """Return the name of the dtype that Python floats become."""
    return as_dtype(float).name


def require_in_range(caller: str, dtype: DType, *values: int) -> None:
    """Raise OverflowError if `dtype` is an integer dtype that cannot hold one of `values`."""
    held = integer_range(dtype)
    for value in values:
        if dtype.kind in ("int", "uint") and not held.start <= value < held.stop:
            raise OverflowError(f"{caller}: values must fit in {dtype.name}, got {value}")


def as_int64(value: int) -> int:
    """Return the int64 with the same low 64 bits, which is how attributes carry a uint64."""
    return (value + 2**63) % 2**64 - 2**63
