"""Refusing bad values in a composed function, which in a graph cannot read them."""

from oarlock._base.dtypes import int64
from oarlock._native import Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.indexing.gathering import take
from oarlock._ops.indexing.searching import is_dry_run


def unless(is_bad: Tensor, message: str, result: Tensor) -> Tensor:
    """Return `result`, or raise ValueError. A run refuses instead an index that is out of range."""
    if type(is_bad) is not Tensor:
        return result + take(zeros([1], result.dtype), is_bad.astype(int64))
    if not is_dry_run() and is_bad:
        raise ValueError(message)
    return result
