"""`testing.check_result`."""

import pytest

import oarlock as ol
from oarlock.introspect import Sample
from oarlock.testing import check_result
from tests.support import leaf, new_backend


def test_a_result_is_held_to_its_ops_tolerance():
    sample = Sample((leaf([1e6, 1, -1e6]),), {})
    check_result("sum", sample, ol.asarray(1.5))  # Its terms cancel.
    with pytest.raises(AssertionError, match=r"has 9.0 at \[\], not 1.0 to within"):
        check_result("sum", sample, ol.asarray(9.0))
    with pytest.raises(AssertionError, match=r"must be float32 of shape \(\), got float64"):
        check_result("sum", sample, ol.asarray(1, "float64"))


def test_what_cannot_be_checked():
    backend, sample = new_backend(), Sample((ol.eye(2),), {})

    @backend.op(dtypes="float32", kernel=lambda x: x * 2, expected=[({"x": [1.0]}, [2])])
    def twice(x: ol.Tensor) -> ol.Tensor: ...

    with pytest.raises(LookupError, match="has no reference"):
        check_result(twice.__name__, sample, ol.eye(2))
    with pytest.raises(TypeError, match="must be a tuple of 2 tensors"):
        check_result("eigh", sample, ol.eye(2))
