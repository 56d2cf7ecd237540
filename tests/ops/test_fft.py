"""oarlock.fft against the definition and NumPy, in both modes, and on bad input."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import fft, static


@pytest.mark.parametrize("n", [1, 6, 7])
def test_the_definition(n):
    x = np.random.default_rng(0).normal(size=n)
    spectrum = np.exp(-2j * np.pi * np.outer(range(n), range(n)) / n) @ x
    half = spectrum[: n // 2 + 1]
    np.testing.assert_allclose(fft.fft(ol.asarray(x)).numpy(), spectrum, atol=1e-13)
    np.testing.assert_allclose(fft.rfft(ol.asarray(x)).numpy(), half, atol=1e-13)
    np.testing.assert_allclose(fft.irfft(ol.asarray(half), n).numpy(), x, atol=1e-13)


ONE_AXIS = [{}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "axis": -2, "norm": "forward"}]
SEVERAL = [{}, {"s": (5, 2), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 6), "axes": (0, 1)}]
CALLS = [
    *((name, item) for name in "fft ifft rfft irfft hfft ihfft".split() for item in ONE_AXIS),
    *((name, item) for name in "fftn ifftn rfftn irfftn".split() for item in SEVERAL),
    *((name, item) for name in ("fftshift", "ifftshift") for item in ({}, {"axes": -1})),
]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("name", "keywords"), CALLS, ids=str)
def test_against_numpy_with_lengths_known_and_unknown(name, keywords, precision):
    parts = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(precision)
    x = parts[0] if name.startswith(("rfft", "ihfft")) else parts[0] + 1j * parts[1]
    with static.program_guard(program := static.Program()):
        result = getattr(fft, name)(static.data("x", [-1] * 3, x.dtype), **keywords)
    eager = getattr(fft, name)(ol.asarray(x), **keywords).numpy()
    tolerance = 50 * np.finfo(precision).eps
    for value in (eager, *static.Executor().run(program, {"x": x}, [result])):
        expected = getattr(np.fft, name)(x, **keywords)
        np.testing.assert_allclose(value, expected, tolerance, tolerance, strict=True)


def test_frequencies():
    assert fft.fftfreq(4, d=0.5).tolist() == [0, 0.5, -1, -0.5]
    assert fft.fftfreq(5, dtype="float64").tolist() == [0, 0.2, 0.4, -0.4, -0.2]
    assert fft.rfftfreq(4).tolist() == [0, 0.25, 0.5] and fft.rfftfreq(1).dtype is ol.float32


def test_an_empty_signal_can_be_padded():
    assert fft.irfft(ol.zeros([0], "complex64"), 3).tolist() == [0, 0, 0]


# Each radix, a prime that needs a convolution, and lengths on both sides of the four-step method.
@pytest.mark.parametrize("n", [2, 60, 64, 61, 67, 1001, 134, 4096, 4100, 5003, 2**15])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_method_in_every_layout(n, precision):
    random = np.random.default_rng(n)
    shapes = [(1, n, 1), (2, n, 3), (1, n // 2 + 1, 1), (2, n + 3, 1)]
    for shape in shapes + [(17, n, 1), (1, n, 19)] * (n < 5000):
        parts = random.normal(size=(2, *shape)).astype(precision)
        for name in "fft", "ifft", "rfft", "irfft":
            x = parts[0] if name == "rfft" else parts[0] + 1j * parts[1]
            with ol.use_backend("cpu_cpp", fallback="error"):
                actual = getattr(fft, name)(ol.asarray(x), n, 1).numpy()
            expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), n, 1)
            assert abs(actual - expected).max() < 12 * np.finfo(precision).eps * abs(expected).max()


def test_a_nan_stays_in_its_own_line():
    x = ol.ones([9, 12])
    x[4, 7] = ol.nan
    assert fft.rfft(x).isnan().any(1).tolist() == [line == 4 for line in range(9)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("fft(x, norm='unit')", ValueError, "fft: norm must be 'backward', 'ortho' or 'forward'"),
        ("ifft(x, axis=2)", ol.AxisError, "ifft: axis must be from -2 to 1"),
        ("fft(x, n=0)", ValueError, "at least one point, got 0"),
        ("irfft(x[:, :1])", ValueError, "at least one point, got 0"),
        ("rfft(x * 1j)", TypeError, "rfft: x must be float32 or float64"),
        ("fftn(x, s=[2], axes=[0, 1])", ValueError, "a length in s for each"),
        ("fftn(x, axes=[0, -2])", ValueError, "fftn: axes must not repeat"),
        ("fftfreq(0)", ValueError, "n must be positive"),
        ("rfftfreq(4, dtype='int32')", TypeError, "dtype must be real floating point"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        eval(call, vars(fft), {"x": ol.ones([2, 3])})
