"""What has no CUDA kernel of its own still stays on the GPU, in layers and traces too."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect, nn
from oarlock.nn import functional as F
from tests.support import call_for_all

OWN = introspect.find_backend("cuda").kernels
DECOMPOSED = [
    info
    for info in introspect.ops()
    if info.decomposition
    and ol.float32 in info.dtypes
    and info.name not in {*OWN, *ol.linalg.__all__}
]


@pytest.mark.parametrize(
    ("info", "dtype", "tolerance"),
    [
        pytest.param(info, dtype, tolerance, id=f"{dtype.name}-{info.name}")
        for dtype, tolerance in [(ol.float32, 1e-4), (ol.float16, 1e-2)]
        for info in DECOMPOSED
        if dtype in info.dtypes
    ],
)
def test_a_decomposition_gives_the_cpus_values(info, dtype, tolerance):
    def results(device):
        shapes = (5, 7), (2, 3, 5, 6)
        samples = (itertools.islice(info.samples(dtype, item, device=device), 3) for item in shapes)
        return [x for sample in itertools.chain(*samples) for x in call_for_all(info, sample)]

    found = results("gpu")
    assert {str(item.place) for item in found} == {"gpu:0"}
    for ours, wanted in zip(found, results("cpu"), strict=True):
        size = max(1, float(abs(wanted).max()))
        np.testing.assert_allclose(ours.numpy(), wanted, rtol=0, atol=tolerance * size, strict=True)


def losses_on(place):
    ol.seed(0)
    layers = [nn.Conv2D(1, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(36, 3)).to(place)
    images, labels = ol.randn([5, 1, 6, 6]).to(place), ol.randint(0, 3, [5]).to(place)
    optimizer = ol.optimizer.Momentum(0.05, parameters=model.parameters())
    loss_of = ol.jit.to_static(lambda x: F.cross_entropy(model(x) * 2 + 1, labels))
    losses = []
    for _ in range(3):
        loss_of(images).backward()
        optimizer.step()
        optimizer.clear_grad()
        with ol.no_grad():
            model.eval()
            losses += [loss_of(images).item() for _ in range(2)]
        model.train()
    return losses


def test_a_traced_network_trains_and_infers():
    np.testing.assert_allclose(losses_on("gpu"), losses_on("cpu"), rtol=1e-4)
