"""What a composed function may ask of an eager tensor, to choose a quicker method."""

from oarlock._base.modes import in_dynamic_mode
from oarlock._base.places import HOST
from oarlock._dispatch.choice import dispatch_state
from oarlock._native import Tensor


def is_at_hand(x: Tensor) -> bool:
    """Return whether calls on `x` run at once and on the host, so that reading results is free."""
    return (
        type(x) is Tensor
        and x.place is HOST
        and in_dynamic_mode()
        and dispatch_state.get().probe is None
    )


def is_packed(x: Tensor) -> bool:
    """Return whether an eager tensor is C-contiguous."""
    step = 1
    for length, stride in zip(x.shape[::-1], x.strides[::-1], strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True
