"""With every length open, each op's results have the lengths that their shapes claim."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._base.nested import leaves, mapped
from oarlock.static import InputSpec
from tests.support import call_for_all

SHAPES = [(5,), (3, 4), (4, 3), (3, 3), (2, 3, 4), (2, 3, 5, 6)]


def with_open_lengths(info, sample, name_of):
    """Return the op as a traced function that also gives its results' shapes, and its tensors."""
    tensors = leaves(tuple(sample), ol.Tensor)

    def function(*given):
        remaining = iter(given)
        args, kwargs = mapped(tuple(sample), ol.Tensor, lambda _: next(remaining))
        results = call_for_all(info, introspect.Sample(args, kwargs))
        return results, [list(item.shape) for item in results]

    specs = [InputSpec(list(map(name_of, item.shape)), item.dtype) for item in tensors]
    return ol.jit.to_static(function, specs), tensors


@pytest.mark.parametrize("info", introspect.ops(), ids=lambda info: info.name)
@pytest.mark.parametrize("name_of", [lambda _: None, "n{}".format], ids=["apart", "named"])
def test_results_have_the_lengths_that_are_claimed(info, name_of):
    dtype = ol.float32 if ol.float32 in info.dtypes else info.dtypes[-1]
    samples = [
        sample for shape in SHAPES for sample in itertools.islice(info.samples(dtype, shape), 4)
    ]
    for sample in samples:
        if info.name == "squeeze" and sample.args[1] is None:  # Its rank would depend on them.
            continue
        traced, tensors = with_open_lengths(info, sample, name_of)
        results, shapes = traced(*tensors)
        for result, shape, wanted in zip(results, shapes, call_for_all(info, sample), strict=True):
            assert shape == list(wanted.shape)
            if info.name != "empty":
                np.testing.assert_array_equal(result.numpy(), wanted.numpy(), strict=True)
