"""Each kind of layer works in mixed precision, in every mode, and stays near float32's results."""

from contextlib import nullcontext

import numpy as np
import pytest

import oarlock as ol
from oarlock import amp, nn, static
from tests.support.every_mode import flat

SEQUENCES, IMAGES = (2, 4, 4), (2, 4, 5, 5)


def after_linear(layer):
    return nn.Sequential(nn.Linear(4, 4), layer)


def after_convolution(layer):
    return nn.Sequential(nn.Conv2D(4, 4, 1), layer)


LAYERS = {
    "Conv1D": (lambda: nn.Conv1D(4, 2, 3, padding=1, padding_mode="reflect"), SEQUENCES),
    "Conv2DTranspose": (lambda: nn.Conv2DTranspose(4, 2, 3, 2), IMAGES),
    "Conv3D": (lambda: nn.Conv3D(4, 2, 2), (*IMAGES, 3)),
    "Conv3DTranspose": (lambda: nn.Conv3DTranspose(4, 2, 2), (*IMAGES, 3)),
    "BatchNorm2D": (lambda: after_convolution(nn.BatchNorm2D(4)), IMAGES),
    "GroupNorm": (lambda: after_convolution(nn.GroupNorm(2, 4)), IMAGES),
    "InstanceNorm2D": (lambda: after_convolution(nn.InstanceNorm2D(4)), IMAGES),
    "LayerNorm": (lambda: after_linear(nn.LayerNorm(4)), SEQUENCES),
    "RMSNorm": (lambda: after_linear(nn.RMSNorm(4)), SEQUENCES),
    "Upsample": (lambda: after_convolution(nn.Upsample(None, 2, "bilinear")), IMAGES),
    "LSTM": (lambda: after_linear(nn.LSTM(4, 3, 2, "bidirect")), SEQUENCES),
    "LSTM that projects": (lambda: after_linear(nn.LSTM(4, 3, proj_size=2)), SEQUENCES),
    "LSTM first": (lambda: nn.LSTM(4, 3, proj_size=2), SEQUENCES),
    "GRU": (lambda: nn.GRU(4, 3), SEQUENCES),
    "GRUCell": (lambda: nn.GRUCell(4, 3), (2, 4)),
    "attention weights": (lambda: nn.MultiHeadAttention(4, 2, need_weights=True), SEQUENCES),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu"), SEQUENCES),
    "weight_norm": (lambda: nn.utils.weight_norm(nn.Linear(4, 3)), SEQUENCES),
    "spectral_norm": (lambda: nn.utils.spectral_norm(nn.Linear(4, 3)), SEQUENCES),
}


def outcome(results, gradients_of, parameters):
    loss = sum((item.astype("float32") + 1).sin().sum() for item in flat(results))
    return [*flat(results), *gradients_of(loss, [x for x in parameters if not x.stop_gradient])]


@pytest.mark.parametrize("mode", ["eager", "O2", "trace", "program"])
@pytest.mark.parametrize("name", LAYERS)
def test_results_and_gradients(name, mode):
    make, shape = LAYERS[name]
    ol.seed(0)
    layer, x = make(), ol.randn(shape)
    state = {key: value.numpy() for key, value in layer.state_dict().items()}
    open_shape = [-1, -1, 4] if "LSTM" in name or name == "GRU" else [-1, *shape[1:]]

    def found_in(block, mode):
        if mode == "program":
            main, startup = static.Program(), static.Program()
            with static.program_guard(main, startup):
                twin = make()
                with block:
                    results = twin(static.data("x", open_shape))
                fetches = outcome(results, static.gradients, twin.parameters())
            with static.scope_guard(static.Scope()):
                static.Executor().run(startup)
                twin.set_state_dict(state)
                return static.Executor().run(main, {"x": x}, fetches)
        (twin := make()).set_state_dict(state)
        amp.decorate(twin, level="O2" if mode == "O2" else "O1")
        run = ol.jit.to_static(twin, [static.InputSpec(open_shape)]) if mode == "trace" else twin
        with block:
            results = run(x)
        return [item.numpy() for item in outcome(results, ol.grad, twin.parameters())]

    exact = found_in(nullcontext(), "eager")
    found = found_in(amp.auto_cast(), mode)
    size = max(np.abs(item).max() for item in exact)
    assert not np.array_equal(found[0], exact[0])
    for own, wanted in zip(found, exact, strict=True):
        np.testing.assert_allclose(own, wanted, atol=size * 2**-7)  # Eight roundings of float16.
    if mode in ("trace", "program"):
        assert [item.dtype for item in found] == [
            item.dtype for item in found_in(amp.auto_cast(), "eager")
        ]
