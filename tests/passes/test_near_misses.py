"""Code that begins like a pattern, and is not it."""

import oarlock as ol
from oarlock.jit import to_static


def test_a_reshaped_vector_is_no_rotation():
    def function(x, y, z):
        return y * z + x.reshape([2, 2]) * z

    given = ol.arange(4.0), ol.ones([2, 2]), ol.full([2, 2], 3.0)
    assert to_static(function)(*given).tolist() == [[3, 6], [9, 12]]
