"""Which dtypes an op takes, and which it gives."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NamedTuple

from oarlock._base import dtypes
from oarlock._base.dtypes import DType


class Cast(IntEnum):
    """What becomes of the promoted operands before a kernel sees them."""

    KEEP = 0
    INTEGERS_TO_FLOAT = 1  # bool too.
    TO_BOOL = 2


class Result(IntEnum):
    """The result's dtype. Where a `dtype` argument is given, the op computes in that instead."""

    SAME = 0
    BOOL = 1
    INDEX = 2  # int64.
    REAL = 3  # The dtype of a complex number's parts.
    WIDENED = 4  # int64 or uint64 for bool and integers.
    FLOAT = 5  # float32 for bool and integers.
    GIVEN = 6  # The `dtype` argument, with the operand left as it is.
    LISTED = 7  # As the rule's `listed` says.
    COMPLEX = 8  # The complex dtype of the same precision.


class DTypeRule(NamedTuple):
    accepts: tuple[DType, ...]  # After the cast: these are the dtypes that kernels exist for.
    in_words: str
    cast: Cast = Cast.KEEP
    result: Result = Result.SAME
    default: DType = dtypes.float32  # For a call with neither operands nor a `dtype`.
    listed: Mapping[DType, DType] = {}  # The result's dtype for each that is accepted.
    results: tuple[Result, ...] = ()  # One for each, if the op has several.
    # Takes what a kernel takes, with dtypes for operands, and raises if they do not go together.
    check: Callable[..., None] | None = None

    def giving(self, *results: Result) -> "DTypeRule":
        return self._replace(result=results[0], results=results if len(results) > 1 else ())


def _of_kinds(*kinds: dtypes.DTypeKind) -> tuple[DType, ...]:
    return tuple(dtype for dtype in dtypes.ALL if dtype.kind in kinds)


ANY = DTypeRule(dtypes.ALL, "of any dtype")
WIDENING = ANY.giving(Result.WIDENED)
NUMERIC = DTypeRule(_of_kinds("int", "uint", "float", "complex"), "numeric")
ORDERED = DTypeRule(_of_kinds("bool", "int", "uint", "float"), "real or bool")
REAL = DTypeRule(_of_kinds("int", "uint", "float"), "integer or floating point")
INTEGER = DTypeRule(_of_kinds("int", "uint"), "integer", default=dtypes.int64)
BITS = DTypeRule(_of_kinds("bool", "int", "uint"), "integer or bool")
FLOAT = DTypeRule(_of_kinds("float"), "real floating point")
COMPLEX = DTypeRule(_of_kinds("complex"), "complex")
AS_FLOAT = DTypeRule(_of_kinds("float"), "real", Cast.INTEGERS_TO_FLOAT)
AS_INEXACT = DTypeRule(_of_kinds("float", "complex"), "numeric", Cast.INTEGERS_TO_FLOAT)
AS_SINGLE_OR_DOUBLE = DTypeRule(
    (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128),
    "of single or double precision",
    Cast.INTEGERS_TO_FLOAT,
)
AS_BOOL = DTypeRule(_of_kinds("bool"), "of any dtype", Cast.TO_BOOL)
