import copy

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F
from tests.support.every_mode import assert_in_every_mode

X = np.random.default_rng(0).normal(size=(2, 3, 6))


@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm(dim, tmp_path, vault):
    theirs = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(3, 4, 2), dim=dim)
    bias, size, direction = (x.detach().numpy() for x in theirs.parameters())
    size *= 3
    state = {"bias": bias, "weight_g": size.squeeze(), "weight_v": direction}
    assert_in_every_mode(
        lambda: nn.utils.weight_norm(nn.Conv1D(3, 4, 2), dim=dim),
        theirs,
        [X],
        tmp_path,
        vault,
        state,
    )


def test_weight_norm_comes_and_goes_with_no_change():
    layer, x = nn.Linear(6, 2), ol.to_tensor(X, "float32")
    traced, wanted = ol.jit.to_static(lambda x: layer(x)), layer(x)
    for change in (lambda _: None), nn.utils.weight_norm, nn.utils.remove_weight_norm:
        change(layer)
        for found in traced(x), copy.deepcopy(layer)(x):
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)
        assert len(ol.grad(traced(x).sum(), layer.parameters())) == len(layer.parameters())
    assert sorted(layer.state_dict()) == ["bias", "weight"]
    with pytest.raises(ValueError, match="no weight_norm"):
        nn.utils.remove_weight_norm(layer)


def test_weight_norm_keeps_a_static_layers_first_weight():
    with static.program_guard(main := static.Program(), startup := static.Program()):
        weight = nn.utils.weight_norm(nn.Linear(2, 2, nn.initializer.Constant(3))).weight
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        np.testing.assert_allclose(static.Executor().run(main, {}, [weight])[0], 3, 1e-6)


@pytest.mark.parametrize("wrap", [lambda layer: layer, ol.jit.to_static])
def test_spectral_norm_converges_while_training(wrap):
    start = nn.initializer.Assign(np.float32([[3, 1, 0], [0, 1, 1]]))
    layer, x = nn.utils.spectral_norm(nn.Linear(2, 3, start)), ol.ones([1, 2])
    call = wrap(layer)
    sum(call(x).sum() for _ in range(20)).backward()
    np.testing.assert_allclose(np.linalg.norm(layer.weight.numpy(), 2), 1, 1e-5)
    assert layer.weight_orig.grad.any() and layer.weight_u.shape == (3,)
    layer.weight_u[...] = 1
    layer.eval()(x)
    assert layer.weight_u.tolist() == [1, 1, 1]


def test_the_spectral_norm_layer():
    found = nn.SpectralNorm([2, 2], power_iters=50)(ol.to_tensor([[4.0, 0], [0, 1]]))
    np.testing.assert_allclose(found, [[1, 0], [0, 0.25]], 1e-5)


def test_clipping_gradients_in_place():
    first, second, unused = (ol.to_tensor([1.0], stop_gradient=False) for _ in range(3))
    (first * 3 - second * 4).backward()
    assert nn.utils.clip_grad_norm_([first, second, unused], 2.5) == 5
    np.testing.assert_allclose([first.grad, second.grad], [[1.5], [-2]], 1e-6)
    nn.utils.clip_grad_value_([first, second], 1.75)
    assert second.grad.tolist() == [-1.75] and unused.grad is None


def test_parameters_as_one_vector():
    layer = nn.Linear(1, 2)
    nn.utils.vector_to_parameters(ol.arange(4.0), layer.parameters())
    assert layer.bias.tolist() == [2, 3]
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("p", [1, 2, 3])
def test_normalize(p, tmp_path, vault):
    def twin(x):
        return torch.nn.functional.normalize(x, p)

    assert_in_every_mode(lambda: lambda x: F.normalize(x, p), twin, [X], tmp_path, vault)


def test_dropping_whole_channels():
    y = nn.Dropout2D(data_format="NHWC")(ol.ones([8, 2, 2, 8]))
    assert (y == y[:, :1, :1]).all() and set(y.flatten().tolist()) == {0, 2}
    assert nn.Dropout3D().eval()(ol.ones([1, 8, 1, 1, 1])).all()


def test_loading_part_of_a_state():
    layer = nn.Linear(1, 2)
    left = layer.set_state_dict({"bias": ol.ones([2]), "other": ol.ones([1])}, strict=False)
    assert left == (["weight"], ["other"]) and layer.bias.tolist() == [1, 1]
    with pytest.raises(ValueError, match="must have shape"):
        layer.set_state_dict({"bias": ol.ones([3])}, strict=False)
