"""Layers and optimizers on a device that has kernels for the primitive ops alone."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from tests.support.training_twins import conv_net, our_model, our_step, transformer


@pytest.mark.parametrize(
    "twins", [conv_net(4, 4, 2, 3), transformer(2, 5, 8, 2, 11)], ids=["conv", "transformer"]
)
def test_a_run_that_moves_to_a_device_goes_on_as_on_the_host(twins, vault):
    batch = twins.batch(np.random.default_rng(0))

    def losses(*places):
        model, clip = our_model(twins), nn.ClipGradByGlobalNorm(0.5)
        optimizer = ol.optimizer.AdamW(0.01, parameters=model.parameters(), grad_clip=clip)
        for place in places:
            inputs = (ol.to_tensor(item, place=place) for item in batch)
            with ol.use_backend(None, fallback="error"):
                yield our_step(model.to(place), optimizer, *inputs)

    expected = list(losses(*["cpu"] * 4))
    np.testing.assert_allclose(list(losses("cpu", vault, vault, "cpu")), expected, 1e-4)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_raises(on_vault, label):
    with pytest.raises(IndexError):
        nn.functional.cross_entropy(ol.ones([1, 3]), ol.to_tensor([label])).item()
