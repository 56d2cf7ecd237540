"""Complex kernels, where the kit's tolerance would hide a fault."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F

DTYPES = ["complex64", "complex128"]
PARTS = [0.0, -0.0, 0.25, -2.0, math.inf, -math.inf, math.nan]
GRID = [complex(*parts) for parts in itertools.product(PARTS, PARTS)]


def native(function, *operands):
    with ol.use_backend("cpu_cpp", fallback="error"):
        return function(*operands).numpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "name",
    """abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 isfinite isinf isnan log log10
    log1p log2 negative round sign sin sinh sqrt square tan tanh""".split(),
)
def test_each_part_has_the_references_special_values(name, dtype):
    z = ol.asarray(GRID, dtype)
    with ol.use_backend("numpy_ref"):
        expected = getattr(ol, name)(z).numpy()
    actual = native(getattr(ol, name), z)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual), part(expected), rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_sign_of_zero_picks_the_side_of_a_branch_cut(dtype):
    z = ol.asarray([complex(-4, 0.0), complex(-4, -0.0)], dtype)
    assert native(ol.sqrt, z).tolist() == [2j, -2j]
    for function in (ol.log, ol.log1p, ol.log2, ol.log10):
        assert np.sign(native(function, z).imag).tolist() == [1, -1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_and_large_numbers_keep_their_digits(dtype):
    tiny = ol.asarray([3e-20 + 4e-20j], dtype)
    for function in (ol.log1p, ol.expm1):
        np.testing.assert_allclose(native(function, tiny), tiny.numpy(), rtol=1e-6)
    limits = ol.finfo(dtype)
    for scale in (limits.max / 8, limits.smallest_normal):
        z = ol.asarray([(3 + 4j) * scale], dtype)
        np.testing.assert_allclose(native(ol.abs, z), 5 * scale, rtol=1e-6)
        np.testing.assert_allclose(native(ol.sign, z), 0.6 + 0.8j, rtol=1e-6)
        np.testing.assert_allclose(native(ol.divide, z, z.conj()), -0.28 + 0.96j, rtol=1e-6)


def test_whole_powers_are_exact():
    z, exponents = ol.asarray([1j, 1 + 1j, 2j, 0, 0, math.nan]), ol.asarray([2, 6, -3, 0, 2, 0])
    assert native(ol.pow, z, exponents).tolist() == [-1, -8j, 0.125j, 1, 0, 1]


def test_products_of_stacks_that_repeat_or_are_empty():
    random = np.random.default_rng(0)
    x, y = (random.integers(-4, 5, (*shape, 2)) @ [1, 1j] for shape in [(2, 1, 3, 4), (5, 6, 4)])
    assert (native(ol.matmul, ol.asarray(x), ol.asarray(y).mT) == x @ y.mT).all()
    nothing = ol.zeros([2, 0], "complex64")
    assert native(F.linear, nothing, nothing.T, ol.asarray([1j, 2])).tolist() == [[1j, 2]] * 2


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("shape", [(4, 1, 1), (9, 0, 2), (11, 7, 3), (12, 7, 3), (301, 67, 5)])
def test_products_of_tall_matrices(shape, dtype):
    rows, depth, columns = shape
    random = np.random.default_rng(0)
    a, b = (
        (random.integers(-4, 5, (*lengths, 2)) @ [1, 1j]).astype(dtype)
        for lengths in [(rows, depth + 1), (depth, columns)]
    )
    for x in (a[:, 1:], a[::-1, :-1], np.asfortranarray(a[:, 1:])):
        for y in (b, b[::-1, ::-1], np.asfortranarray(b), b[:, 0]):
            assert np.array_equal(native(ol.matmul, ol.asarray(x), ol.asarray(y)), x @ y)
        biased = native(F.linear, ol.asarray(x), ol.asarray(b), ol.full([columns], 1j, dtype))
        assert np.array_equal(biased, x @ b + 1j)
