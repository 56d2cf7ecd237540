"""Randomness on the host that follows `oarlock.seed`, and that `get_rng_state` covers."""

import numpy as np

from oarlock._base.modes import eagerly, refuse_in_trace
from oarlock._ops.creation.random import next_draw


def new_generator() -> np.random.Generator:
    """Return one that is seeded by a single draw from the process's random stream."""
    refuse_in_trace("the loading of data")
    with eagerly():
        return np.random.default_rng([item % 2**64 for item in next_draw()])
