"""How an op declares its rounding errors. `_kit/tolerance.py` turns that into a bound."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from oarlock._declare.dtype_rules import DTypeRule, Result
from oarlock._native import Tensor


class Accuracy(NamedTuple):
    """What a kernel's floating-point result must have in common with the reference's.

    is_exact: real results must be equal.
    signs_zeros: zeros must agree in sign.
    chain: through how many roundings in a row a result may pass, where it has that many terms.
    size: what errors are relative to besides the result, for ops in which terms cancel. "terms"
        suits an op that adds up its operands' elements, or products of them. A formula asks by
        name for `out` and any parameters, and gets operands in double precision.
    invariants: for results that are unique only up to signs or order. It takes the first operand
        and then the results, and gives the tensors that are compared in their place.
    terms: how many terms a result has, from the shapes of the tensor operands, where that is more
        than the longest axis and than an operand's elements for each of the result's.
    """

    is_exact: bool = False
    signs_zeros: bool = False
    chain: float = 0
    size: Literal["terms"] | Callable[..., Tensor | float] | None = None
    invariants: Callable[..., Sequence[Tensor]] | None = None
    terms: Callable[..., int] | None = None


# A longer sum must be split into blocks, or kept in a wider dtype.
_LONGEST_BLOCK = 1024

EXACT = Accuracy(is_exact=True, signs_zeros=True)
# Picks among values by comparing them, and 0.0 ties with -0.0.
SELECTED = Accuracy(is_exact=True)
# As a maths library's functions.
ROUNDED = Accuracy(signs_zeros=True)
SUMMED = Accuracy(chain=_LONGEST_BLOCK, size="terms")
# As BLAS or atomic additions would do it.
SUMMED_IN_ANY_ORDER = Accuracy(chain=math.inf, size="terms")
MULTIPLIED = Accuracy(chain=math.inf)


def rounded_beside(size: Callable[..., Tensor | float]) -> Accuracy:
    return Accuracy(size=size)


def summed_beside(size: Callable[..., Tensor | float]) -> Accuracy:
    """For an op that has a sum among its steps."""
    return Accuracy(chain=_LONGEST_BLOCK, size=size)


def summed_in_any_order(terms: Callable[..., int]) -> Accuracy:
    return SUMMED_IN_ANY_ORDER._replace(terms=terms)


def normwise(invariants: Callable[..., Sequence[Tensor]] | None = None) -> Accuracy:
    """For a factorisation or a transform, each of whose elements errs as much as the largest."""
    return Accuracy(chain=math.inf, size=_largest, invariants=invariants)


def _largest(out: Tensor) -> Tensor:
    return out.isfinite().where(out.abs(), 0).max() + 1


# The entries that Gaussian elimination makes, and so its errors, grow with the rows of `x`.
ELIMINATED = Accuracy(chain=math.inf, size=lambda x, out: _largest(out) * max(1, x.shape[-1] / 100))


def default_accuracy(dtypes: DTypeRule) -> Accuracy:
    """An op that keeps integers as integers is taken to copy, compare or round just once."""
    takes_integers = any(dtype.kind == "int" for dtype in dtypes.accepts)
    return EXACT if takes_integers and dtypes.result is not Result.FLOAT else ROUNDED
