"""Comparing a result with the expected one, and saying where they differ."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock._kit.reference import on_host
from oarlock._kit.tolerance import in_double
from oarlock._native import Tensor

_CHEAP_TO_COPY = 4096  # Bytes.


class Mismatch(AssertionError):
    """A kernel failed a check."""


def have_same_bits(first: Any, second: Any) -> bool:
    """Compare NumPy arrays of one shape and dtype."""
    if first.nbytes < _CHEAP_TO_COPY or first.itemsize > 8:
        return bool(first.tobytes() == second.tobytes())
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def require_close(
    what: str,
    actual: Tensor,
    expected: Tensor,
    bound: Callable[[], Any],
    signs_zeros: bool = False,
    operands: Sequence[Tensor] = (),
) -> None:
    """Raise Mismatch unless each element is within its bound, with the same NaNs and infinities.

    `bound` is called only if needed. Those of `operands` that are shaped as the result are quoted.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Mismatch(
            f"{what} must be {expected.dtype.name} of shape {expected.shape}, "
            f"got {actual.dtype.name} of shape {actual.shape}"
        )
    got, wanted = on_host(actual), on_host(expected)
    if have_same_bits(got, wanted):
        return
    allowed = 0.0
    if actual.dtype.kind == "bool":
        got, wanted = got.view(np.uint8), wanted.view(np.uint8)  # A true bool must be stored as 1.
    if actual.dtype.kind in ("float", "complex"):
        with np.errstate(all="ignore"):
            got, wanted, allowed = in_double(got), in_double(wanted), bound()
            is_wrong = ~agree(got, wanted, allowed, signs_zeros)
    else:
        is_wrong = got != wanted
    if not is_wrong.any():
        return
    first = tuple(np.argwhere(is_wrong)[0].tolist())
    message = f"{what} has {got[first]} at {list(first)}, not {wanted[first]}"
    if (margin := np.broadcast_to(allowed, got.shape)[first]) and np.isfinite(wanted[first]):
        message += f" to within {margin:.2g}"
    if inputs := [str(on_host(item)[first]) for item in operands if item.shape == actual.shape]:
        message += f", where the input has {' and '.join(inputs)}"
    raise Mismatch(f"{message}; {is_wrong.sum()} of {got.size} wrong")


def agree(got: Any, wanted: Any, allowed: Any, signs_zeros: bool) -> Any:
    is_near = np.abs(got - wanted) <= allowed
    if got.dtype.kind == "c":
        # Which parts of a complex result are NaN and which infinite depends on the formula.
        return is_near | ~(np.isfinite(got) | np.isfinite(wanted))
    if signs_zeros:
        has_other_sign = (got == 0) & (wanted == 0) & (np.signbit(got) != np.signbit(wanted))
        is_near &= ~has_other_sign
    return is_near | (np.isinf(got) & (got == wanted)) | (np.isnan(got) & np.isnan(wanted))
