"""Telling whether a part's weights still hold what its engines were built with."""

from oarlock import _native
from oarlock._base.places import HOST
from oarlock._interchange.arrays import copy_of
from oarlock._native import Tensor
from oarlock._passes.viewing import as_array


class HeldWeights:
    """A storage counts the writes to it. Memory that another library shares cannot, so that is
    copied here, and compared on each run.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        self._stamps = _native.Stamps(weights)
        self.tensors = [weight.detach() for weight in weights]
        for position in self._stamps.outdated(weights):
            self.tensors[position] = copy_of("compiler", self.tensors[position], None, HOST)
        self._own_stamps = _native.Stamps(self.tensors)

    def equal(self, weights: list[Tensor]) -> bool:
        if not (positions := self._stamps.outdated(weights)):
            return True
        stamps = _native.Stamps(weights)  # First, as another thread may write.
        if self._own_stamps.outdated(self.tensors):
            return False
        if not all(_have_same_bytes(self.tensors[i], weights[i]) for i in positions):
            return False
        self._stamps = stamps
        return True


def _have_same_bytes(first: Tensor, second: Tensor) -> bool:
    words = f"u{min(first.dtype.itemsize, 8)}"
    old, new = (as_array(x.detach()).reshape(-1).view(words) for x in (first, second))
    return first.shape == second.shape and bool((old == new).all())
