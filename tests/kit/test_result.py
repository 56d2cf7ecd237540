"""`testing.check_result`."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.introspect import Sample
from oarlock.testing import Case, check_result
from tests.support import leaf, new_backend


def test_a_result_is_held_to_its_ops_tolerance():
    sample = Sample((leaf([1e6, 1, -1e6]),), {})
    check_result("sum", sample, ol.asarray(1.5))  # Its terms cancel.
    with pytest.raises(AssertionError, match=r"has 9.0 at \[\], not 1.0 to within"):
        check_result("sum", sample, ol.asarray(9.0))
    with pytest.raises(AssertionError, match=r"must be float32 of shape \(\), got float64"):
        check_result("sum", sample, ol.asarray(1, "float64"))


def test_exact_attention_passes_where_the_terms_of_scores_repeat():
    op = "fused_grouped_attention"
    sample = Case("cpu_cpp", op, "float64", (131, 419), layout="broadcast").sample()
    assert [x.strides[-1] for x in sample.args[:2]] == [0, 0]
    query, key, value = (x.numpy().astype(np.longdouble).swapaxes(0, 1) for x in sample.args)
    scores = query[..., :1] * key.repeat(2, 0)[:, None, :, 0] * 419 * sample.kwargs["scale"]
    weights = np.exp(scores) * (np.arange(key.shape[1]) <= sample.kwargs["last_key"].numpy())
    exact = weights @ value.repeat(2, 0) / weights.sum(-1, keepdims=True)
    result = ol.asarray(exact.swapaxes(0, 1).astype("float64"))
    check_result(op, sample, result)
    with pytest.raises(AssertionError):
        check_result(op, sample, result * (1 + 1e-12))


def test_what_cannot_be_checked():
    backend, sample = new_backend(), Sample((ol.eye(2),), {})

    @backend.op(dtypes="float32", kernel=lambda x: x * 2, expected=[({"x": [1.0]}, [2])])
    def twice(x: ol.Tensor) -> ol.Tensor: ...

    with pytest.raises(LookupError, match="has no reference"):
        check_result(twice.__name__, sample, ol.eye(2))
    with pytest.raises(TypeError, match="must be a tuple of 2 tensors"):
        check_result("eigh", sample, ol.eye(2))
