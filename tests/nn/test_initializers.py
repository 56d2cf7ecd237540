"""The initialisers whose values have a structure, and the global choice."""

import math
from statistics import NormalDist

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import initializer as init


@pytest.fixture(params=["eager", "program"])
def values_of(request):
    def made(initializer, shape):
        ol.seed(0)
        if request.param == "eager":
            return ol.create_parameter(shape, attr=initializer).numpy()
        with static.program_guard(main := static.Program(), startup := static.Program()):
            parameter = ol.create_parameter(shape, attr=initializer)
        static.Executor().run(startup)
        return static.Executor().run(main, {}, [parameter])[0]

    return made


@pytest.mark.parametrize(
    "settings", [(0, 1, -2, 2), (0, 0.02, -2, 2), (1, 2, 0, math.inf), (0, 1, 5, 9), (3, 1, 2, 2.1)]
)
def test_truncated_normal(settings, values_of):
    values = values_of(init.TruncatedNormal(*settings), [4000])
    cdf, (low, high) = NormalDist(*settings[:2]).cdf, settings[2:]
    shares = [(cdf(x) - cdf(low)) / (cdf(high) - cdf(low)) for x in sorted(values.tolist())]
    assert low <= values.min() <= values.max() <= high
    np.testing.assert_allclose(shares, np.linspace(0, 1, 4000), atol=0.03)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal(shape, values_of):
    matrix = values_of(init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svdvals(matrix), 2, rtol=1e-5)


@pytest.mark.parametrize(("shape", "groups"), [((3, 5, 3), 1), ((6, 2, 3, 4), 2)])
def test_dirac(shape, groups, values_of):
    expected = torch.nn.init.dirac_(torch.empty(shape), groups)
    assert values_of(init.Dirac(groups), shape).tolist() == expected.tolist()


def test_on_a_device(on_vault):
    for initializer in init.TruncatedNormal(), init.Dirac():
        assert ol.create_parameter([2, 2, 3], attr=initializer).place == on_vault


def test_gains():
    for name in "tanh", "relu", "selu", "conv2d", "leaky_relu":
        assert init.calculate_gain(name, 0.2) == pytest.approx(
            torch.nn.init.calculate_gain(name, 0.2)
        )


def test_the_global_choice_yields_to_an_attr_alone(values_of):
    init.set_global_initializer(init.Constant(2), init.Constant(3))
    try:
        norm, linear = nn.BatchNorm2D(1), nn.Linear(1, 1, init.Constant(4))
        assert values_of(None, [1]).tolist() == [2]
    finally:
        init.set_global_initializer(None)
    assert [x.item() for x in norm.state_dict().values()] == [2, 3, 0, 1]
    assert [x.item() for x in (*linear.parameters(), nn.Linear(1, 1).bias)] == [4, 3, 0]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: init.TruncatedNormal(a=2, b=1), ValueError, "below b"),
        (lambda: init.TruncatedNormal()([2], ol.int32), TypeError, "floating"),
        (lambda: init.Orthogonal()([2]), ValueError, "two axes"),
        (lambda: init.Dirac(2)([3, 3, 3]), ValueError, "groups"),
        (lambda: init.calculate_gain("gelu"), ValueError, "nonlinearity"),
        (lambda: init.set_global_initializer(init.Normal), TypeError, "such as"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
