"""Every op's gradient, to second order, against finite differences with random output weights."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from tests.support import IS_FULL, call_for_unique

SHAPES = [(), (1,), (4,), (0,), (3, 4), (1, 3), (2, 0, 3), (2, 3, 2)]
COMPLEX_CASES = [((), "contiguous"), ((3, 4), "contiguous"), ((2, 3, 2), "strided")]
STEP = 1e-6
# Their results are floats, but stop the gradient.
STOPPING = {"floor_divide"}


def leaves_in(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves_in(item)]
    return [value] if isinstance(value, ol.Tensor) and is_inexact(value) else []


def is_inexact(tensor):
    return tensor.dtype.kind in ("float", "complex")


def draw(random, like):
    values = random.normal(size=like.shape)
    return values + 1j * random.normal(size=like.shape) if like.dtype.kind == "complex" else values


def weighted(tensors, seed):
    random = np.random.default_rng(seed)
    return sum(ol.real(item * ol.asarray(draw(random, item))).sum() for item in tensors)


def check_gradient(loss, leaves):
    """Compare along a random direction for each leaf."""
    random = np.random.default_rng(5)
    for leaf, found in zip(leaves, ol.grad(loss(), leaves, allow_unused=True), strict=True):
        start, direction = leaf.numpy(), draw(random, leaf)
        ends = []
        for offset in (STEP, -STEP, 0):
            leaf.set_value(np.asarray(start + offset * direction))
            ends.append(loss().item())
        if not np.isfinite(ends).all():
            continue  # Outside the function's domain, such as a negative base in `pow`.
        assert found is None or (found.shape, found.dtype) == (leaf.shape, leaf.dtype)
        slope = 0 if found is None else (found.numpy().conj() * direction).real.sum()
        noise = 1e-8 * (1 + abs(ends[2]))
        assert slope == pytest.approx((ends[0] - ends[1]) / (2 * STEP), rel=1e-5, abs=noise)
        yield


def keeps_precision(result, dtype):
    return is_inexact(result) and ol.finfo(result).dtype is ol.finfo(dtype).dtype


def evaluate(info, sample):
    """Return the result, or else all that is unique of several as one vector."""
    results = call_for_unique(info, sample)
    return results[0] if len(results) == 1 else ol.concat(results, None)


def differentiable_samples(info, dtype):
    cases = itertools.product(SHAPES, ["contiguous", "strided"])
    for shape, layout in COMPLEX_CASES if dtype.kind == "complex" else cases:
        for sample in info.samples(dtype, shape, layout=layout):
            leaves = leaves_in([*sample.args, *sample.kwargs.values()])
            # A weight that keeps its own dtype may be too coarse for the step.
            leaves = [
                leaf for leaf in leaves if keeps_precision(leaf, dtype) or not info.own_dtypes
            ]
            if leaves and keeps_precision(evaluate(info, sample), dtype):
                for leaf in leaves:
                    leaf.stop_gradient = False
                yield (lambda sample=sample: evaluate(info, sample)), leaves


def differentiable_ops(dtype):
    return [
        info
        for info in introspect.ops()
        if dtype in info.dtypes
        and info.name not in STOPPING
        and next(differentiable_samples(info, dtype), None)
    ]


DIFFERENTIABLE = differentiable_ops(ol.float64)


@pytest.mark.parametrize("info", DIFFERENTIABLE, ids=lambda info: info.name)
@pytest.mark.parametrize("name", ["cpu_cpp", *["numpy_ref"] * IS_FULL])
def test_first_and_second_order(info, name):
    with ol.use_backend(name):
        assert compare_to_second_order(info, ol.float64) >= 8


@pytest.mark.parametrize("info", differentiable_ops(ol.complex128), ids=lambda info: info.name)
def test_complex_numbers(info):
    assert compare_to_second_order(info, ol.complex128) >= 4


def compare_to_second_order(info, dtype):
    """Return how many slopes were compared."""
    compared = 0
    for call, leaves in differentiable_samples(info, dtype):
        assert not call().stop_gradient

        def loss(call=call):
            return weighted([call()], seed=1)

        def slope(call=call, leaves=leaves):
            # Squaring makes the formula's own `grad` depend on the leaves.
            first = ol.grad(weighted([call() ** 2], seed=1), leaves, create_graph=True)
            return weighted(first, seed=2)

        compared += len([*check_gradient(loss, leaves), *check_gradient(slope, leaves)])
    return compared


@pytest.mark.parametrize("info", DIFFERENTIABLE, ids=lambda info: info.name)
def test_gradients_have_the_operands_shape_and_dtype(info):
    for dtype in {ol.float16, ol.bfloat16, ol.float32} & set(info.dtypes):
        for call, leaves in differentiable_samples(info, dtype):
            with ol.use_backend("cpu_cpp", fallback="error"):
                found = ol.grad(call(), leaves)
            assert [(item.shape, item.dtype) for item in found] == [
                (item.shape, item.dtype) for item in leaves
            ]


@pytest.mark.parametrize("name", STOPPING)
def test_ops_that_stop_the_gradient(name):
    for call, _ in differentiable_samples(introspect.find_op(name), ol.float64):
        assert call().stop_gradient


def test_writes_and_indexing_to_second_order(backend):
    x, y = (
        ol.to_tensor(np.random.default_rng(seed).uniform(1, 2, (3, 4)), stop_gradient=False)
        for seed in (1, 2)
    )

    def program():
        z = x * 1
        z[1:, ::-2] = y[0, :2] ** 2
        z *= z
        z /= y
        z[0] = z[2] * 3
        z[-1, 0] = 5
        fresh = ol.zeros([2, 3, 4], "float64")
        fresh[1] = z[None]
        fresh += y.T[1, 2]
        return weighted([fresh.sin()], seed=3)

    def slope():
        return weighted(ol.grad(program(), [x, y], create_graph=True), seed=4)

    assert len([*check_gradient(program, [x, y]), *check_gradient(slope, [x, y])]) == 4
