"""A trace keeps each tensor on the place that it has eagerly."""

import numpy as np

import oarlock as ol
from oarlock.nn import functional as F


def test_a_function_on_a_device(on_vault):
    weight = ol.ones([2, 2])
    traced = ol.jit.to_static(
        lambda x: F.relu(x @ (weight * 2) - ol.ones(2)) + ol.asarray([1.0, 2])
    )
    for scale in (1, 2):
        result = traced(ol.ones([1, 2]))
        assert (result.tolist(), result.place) == ([[4 * scale, 4 * scale + 1]], on_vault)
        weight += 1


def test_a_function_on_two_places(vault):
    def function(x):
        there = (x + ol.ones(2)).to(vault)
        there = F.dropout(there * ol.ones_like(there), 0.5) + ol.zeros(2, device=vault)
        return there, there.to("cpu") - x, there.place

    with ol.use_backend("vault"):
        found = []
        for run in (function, ol.jit.to_static(function)):
            ol.seed(3)
            first, second, place = run(ol.ones(2))
            assert (first.place, second.place, place) == (vault, ol.CPUPlace(), vault)
            found.append([first.tolist(), second.tolist()])
    np.testing.assert_array_equal(*found)
