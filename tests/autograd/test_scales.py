"""No square overflows or underflows on the way to a gradient that is in range."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import linalg
from oarlock.nn import functional as F
from tests.support import leaf

pytestmark = pytest.mark.usefixtures("backend")

MATRIX = np.array([[3, 1, 0.5], [0.25, 2, -0.75], [-0.5, 1.5, 4]])
SCALES = [("float32", 1e19), ("float32", 1e30), ("float32", 1e-30), ("float64", 1e170)]


def twisted(x):
    return x + 1j * x[::-1]


# Each is a power of the scale, or a logarithm, which counts as 0.
FUNCTIONS = {
    "svd U": (lambda x: linalg.svd(x).U ** 2, 0),
    "svd Vh": (lambda x: linalg.svd(x[:2], full_matrices=False).Vh ** 2, 0),
    "complex svd": (lambda x: linalg.svd(twisted(x)).U.abs(), 0),
    "svdvals": (linalg.svdvals, 1),
    "eigh": (lambda x: linalg.eigh(x).eigenvectors ** 2, 0),
    "eig": (lambda x: linalg.eig(x).eigenvectors.abs().sum(1), 0),
    "qr": (lambda x: linalg.qr(x).Q, 0),
    "cholesky": (linalg.cholesky, 0.5),
    "inv": (linalg.inv, -1),
    "pinv": (lambda x: linalg.pinv(x[:2]), -1),
    "det": (lambda x: linalg.det(x[:2, :2]), 2),
    "slogdet": (lambda x: linalg.slogdet(x).logabsdet, 0),
    "vector_norm": (linalg.vector_norm, 1),
    "std": (lambda x: x.std(1), 1),
    "var": (lambda x: x.var(1), 2),
    "layer_norm": (lambda x: F.layer_norm(x, 3, x[0] / x.detach().max(), epsilon=0), 0),
    "rms_norm": (lambda x: F.rms_norm(x, 3, x[0] / x.detach().max(), epsilon=0), 0),
    "hypot": (lambda x: ol.hypot(x, x[::-1]), 1),
    "atan2": (lambda x: ol.atan2(x, x[::-1]), 0),
    "divide": (lambda x: x / x[::-1], 0),
    "complex abs": (lambda x: twisted(x).abs(), 1),
    "reciprocal": (ol.reciprocal, -1),
    "pow": (lambda x: x**-1, -1),
    "rsqrt": (lambda x: x.abs().rsqrt(), -0.5),
}


def gradient(function, values, dtype, weight=1.0):
    result = function(x := leaf(values, dtype))
    weights = np.random.default_rng(0).uniform(0.5, 2, result.shape) * weight
    return ol.grad((result * ol.to_tensor(weights, dtype)).sum(), [x])[0].numpy()


def test_a_singular_vector():
    def slope(scale):
        x = leaf(np.array([[3, 1], [0, 2]]) * scale, "float32")
        return ol.grad(linalg.svd(x).U[0, 0] ** 2, [x])[0].numpy()

    np.testing.assert_allclose(slope(1e19) * 1e19, slope(1), rtol=1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gradient_follows_the_scale(name):
    function, power = FUNCTIONS[name]
    expected = gradient(function, MATRIX, "float64")
    for dtype, scale in SCALES:
        # A negative power is weighted, to keep its gradient in range.
        found = gradient(function, MATRIX * scale, dtype, scale ** -min(power, 0))
        found = found.astype("float64") * scale ** (1 - max(power, 0))
        np.testing.assert_allclose(found, expected, 1e-3, 1e-4, err_msg=f"{dtype} at {scale}")


@pytest.mark.parametrize(
    ("function", "x", "weight", "expected"),
    [
        (ol.atan, 1e20, 1e30, 1e-10),
        (ol.atan, 1e20 + 0j, 1e30, 1e-10),
        (ol.atanh, 1e20 + 1j, 1e30, -1e-10),
        (ol.asinh, 1e30, 1, 1e-30),
        (ol.asinh, 1e30 + 0j, 1, 1e-30),
        (ol.acosh, 1e30, 1, 1e-30),
        (ol.asin, 1e30j, 1, 1e-30),
        (ol.acos, 1e30j, 1, -1e-30),
        (ol.log10, 3e38, 1e10, 1e10 / 3e38 / math.log(10)),
    ],
)
def test_elementwise_functions_of_huge_numbers(function, x, weight, expected):
    x = leaf(x)
    (found,) = ol.grad(ol.real(function(x) * weight), [x])
    assert found.item() == pytest.approx(expected, rel=1e-5, abs=0)
