"""Image and training kernels on the paths that the kit's samples do not reach, and in a network."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect, nn
from oarlock.nn import functional as F
from tests.cuda.on_gpu.counter import Counter
from tests.support import IS_FULL

OPS = {info.name: info.function for info in introspect.ops()}
FLOATS = ["float32", "float16", "bfloat16", "float64"]


def whole_numbers(shape):
    """Sums of their products are exact, in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape)


def on_both(function, arrays, dtype="float32"):
    """Pair each result on the GPU with the CPU's, which is computed in double precision."""

    def results(place, computed_in):
        inputs = [ol.to_tensor(item, dtype, "cpu").astype(computed_in).to(place) for item in arrays]
        return [
            item.to("cpu").astype(dtype).astype("float64").numpy() for item in function(*inputs)
        ]

    with ol.profile() as recording:
        found = results("gpu", dtype)
    assert not any(row.parts for row in recording.rows)
    return zip(found, results("cpu", "float64"), strict=True)


def require_equal(function, *shapes, dtype="float32"):
    for ours, wanted in on_both(function, list(map(whole_numbers, shapes)), dtype):
        np.testing.assert_array_equal(ours, wanted, strict=True)


def require_close(function, *arrays, tolerance=2e-6):
    for ours, wanted in on_both(function, arrays):
        size = abs(wanted[np.isfinite(wanted)]).max()
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=tolerance * size, strict=True)


def check_convolution(
    x, weight, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1, *, dtype="float32"
):
    geometry = stride, padding, dilation, groups
    y = OPS["conv2d"](ol.zeros(x), ol.zeros(weight), None, *geometry).shape

    def all_forms(x, weight, scale, y):
        yield OPS["fused_conv2d"](x, weight, scale, scale.flip(), y, *geometry, True)
        yield OPS["conv2d_input_grad"](y, weight, x.shape[2:], *geometry)
        yield OPS["conv2d_weight_grad"](y, x, weight.shape[2:], *geometry)

    require_equal(all_forms, x, weight, weight[:1], y, dtype=dtype)


LAYERS = {
    "ragged tiles": ((2, 11, 9, 8), (70, 11, 3, 3), (1, 1), (1, 1, 1, 1)),
    "large tiles": ((1, 120, 22, 23), (122, 120, 1, 1)),
    "split sums": ((1, 40, 5, 5), (12, 40, 3, 3)),
    "groups of tiles": ((2, 20, 7, 9), (24, 10, 3, 2), (2, 1), None, (1, 2), 2),
    "pixels that no window covers": ((1, 9, 11, 12), (9, 9, 1, 2), (2, 3)),
    "dilated strides": ((1, 9, 20, 21), (10, 9, 4, 3), (4, 3), (5, 0, 2, 7), (2, 2)),
    "a sequence": ((2, 10, 1, 150), (9, 10, 1, 16), (1, 8), (0, 0, 4, 4)),
    "depthwise": ((3, 5, 14, 15), (5, 1, 5, 5), (2, 2), (2, 2, 2, 2), (1, 1), 5),
    "depthwise, with split sums": ((2, 2, 80, 70), (4, 1, 3, 3), (1, 1), None, (1, 1), 2),
    "one pixel": ((2, 300, 1, 1), (20, 300, 1, 1)),
    "one window": ((12, 10, 3, 3), (12, 10, 3, 3)),
    "no channels": ((1, 0, 4, 4), (9, 0, 1, 1)),
    "no images": ((0, 9, 4, 4), (9, 9, 3, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_convolution_and_its_gradients(name):
    check_convolution(*LAYERS[name])


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_convolution_in_other_dtypes(dtype):
    for name in LAYERS if IS_FULL else ["large tiles", "split sums"]:
        check_convolution(*LAYERS[name], dtype=dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_convolution_that_fills_a_card(real_gpu, dtype):
    check_convolution((32, 128, 28, 28), (256, 128, 3, 3), (1, 1), None, dtype=dtype)


def test_convolution_of_more_elements_than_its_kernels_count(real_gpu):
    geometry = (1, 1), None, (1, 1), 1
    x = ol.zeros([5, 2, 2**14, 2**14], "float16", device="gpu")
    x[:, :, -1, -1] = ol.arange(1, 6, dtype="float16", device="gpu")[:, None]
    weight = ol.ones([2, 2, 1, 1], "float16", device="gpu")
    y = OPS["fused_conv2d"](x, weight, None, None, x, *geometry, False)
    assert y[:, 0, -1, -1].tolist() == [3, 6, 9, 12, 15]
    y = OPS["conv2d_input_grad"](x, weight, x.shape[2:], *geometry)
    assert y[:, 0, -1, -1].tolist() == [2, 4, 6, 8, 10]
    assert OPS["conv2d_weight_grad"](x, x, (1, 1), *geometry).flatten().tolist() == [55] * 4


@pytest.mark.parametrize("seed", range(400 if IS_FULL else 12))
def test_convolution_of_any_geometry(seed):
    def draw(low, high, count):
        return tuple(random.integers(low, high + 1, count).tolist())

    random = np.random.default_rng(seed)
    (images, groups), (channels, filters) = draw(1, 3, 2), draw(1, 14, 2)
    x, weight = (images, groups * channels, *draw(10, 16, 2)), (groups * filters, channels)
    padding = draw(0, 5, 4) if seed % 4 else None
    check_convolution(x, weight + draw(1, 4, 2), draw(1, 4, 2), padding, draw(1, 3, 2), groups)


@pytest.mark.parametrize(
    "geometry",
    [
        ((2, 2), (3, 3), (0, 0, 0, 0), True),
        ((7, 9), (2, 4), None, False),
        ((20, 3), (5, 2), (9, 4, 2, 1), True),
        ((1, 40), (1, 7), (0, 0, 20, 30), False),
    ],
)
def test_pools_of_small_and_large_windows(geometry):
    def all_forms(x):
        yield OPS["max_pool2d_positions"](x, *geometry)
        yield (y := OPS["max_pool2d"](x + 1, *geometry))
        yield OPS["max_pool2d_grad"](y, x, *geometry)
        for counting in [(True, None), (False, None), (True, 3)]:
            yield OPS["avg_pool2d"](x, *geometry, *counting)
            yield OPS["avg_pool2d_grad"](y, x.shape[2:], *geometry, *counting)
        yield OPS["adaptive_avg_pool2d"](x, geometry[0])
        yield OPS["adaptive_avg_pool2d_grad"](x, geometry[0])

    require_close(all_forms, whole_numbers((1, 3, 23, 18)))


@pytest.mark.parametrize(
    "shape", [(3, 2, 90, 71), (5, 2, 90, 92), (40, 3, 4), (1500, 5), (700, 3, 3), (2, 70, 3)]
)
def test_batch_norm_of_long_and_of_many_channels(shape):
    def all_forms(x, y_grad, weight, mean):
        yield from OPS["batch_norm_training"](x, weight, weight.flip(), 1e-5)
        yield OPS["batch_norm"](x, mean, weight * weight, weight, mean, 0.5)
        yield from OPS["batch_norm_grad"](y_grad, x, mean, weight * weight, weight, 0.5)

    noise = np.random.default_rng(0).standard_normal
    require_close(all_forms, noise(shape) + 3e4, noise(shape), noise(shape[1]), noise(shape[1]))


def test_the_mean_of_a_channel_that_holds_infinity():
    x = np.ones((3, 4, 7000))
    x[0, 0, 0] = x[1, 1, 500] = x[0, 2, 9] = np.inf
    x[2, 2, 6000] = -np.inf
    require_close(lambda x: OPS["batch_norm_training"](x, None, None, 1e-5)[1:2], x)


@pytest.mark.parametrize(
    "shape", [(1, 4, 148, 149), (1, 2, 99, 99), (3, 4, 2, 6), (3, 6, 1, 1), (1, 6, 5, 3)]
)
def test_group_and_instance_norm(shape):
    def both(x, weight):
        yield F.group_norm(x, 2, 1e-3, weight, weight.flip())
        yield F.instance_norm(x, weight=weight, bias=weight.flip())

    noise = np.random.default_rng(0).standard_normal
    require_close(both, noise(shape) + 100, noise(shape[1]))


def test_cross_entropy_keeps_small_losses_and_ignores_masked_classes():
    logits = np.zeros((2, 5000))
    logits[:, 7], logits[1, 100:] = 30, -np.inf

    def loss_and_gradient(logits):
        labels = ol.full([2], 7, "int64", device=logits.place)
        yield OPS["softmax_cross_entropy"](logits, labels)
        yield OPS["softmax_cross_entropy_grad"](ol.ones_like(logits[:, 0]), logits, labels)

    require_close(loss_and_gradient, logits)


def test_a_bad_position_to_resample_is_an_error():
    x = ol.ones([2, 3], device="gpu")
    with pytest.raises(IndexError, match=r"resample.* 3 is out of range"):
        OPS["resample"](x, ol.to_tensor([[0, 3]], place="gpu"), x[:1, :2], 1).tolist()


class InvertedResidual(nn.Layer):
    def __init__(self, channels, wide):
        super().__init__()
        self.expand = nn.Sequential(
            *normed(channels, wide, 1),
            nn.Hardswish(),
            *normed(wide, wide, 3, padding=1, groups=wide),
            nn.ReLU(),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(wide, wide, 1), nn.Sigmoid())
        self.project = nn.Sequential(*normed(wide, channels, 1))

    def forward(self, x):
        y = self.expand(x)
        return x + self.project(y * self.gate(y))


def normed(channels, filters, size, **geometry):
    return nn.Conv2D(channels, filters, size, bias_attr=False, **geometry), nn.BatchNorm2D(filters)


def mobile_network(place):
    ol.seed(0)
    model = nn.Sequential(
        nn.Pad2D(1, "reflect"),
        *normed(3, 10, 3, stride=2),
        nn.ReLU(),
        nn.MaxPool2D(3, 2, 1),
        InvertedResidual(10, 20),
        nn.Conv2DTranspose(10, 12, 2, stride=2),
        nn.GroupNorm(3, 12),
        nn.GELU(),
        nn.AvgPool2D(2),
        nn.Upsample(scale_factor=2),
        nn.Upsample(size=[3, 3], mode="bilinear"),
        nn.Flatten(),
        nn.Linear(108, 5),
    )
    return model.to(place), ol.randn([3, 3, 16, 16]).to(place), ol.randint(0, 5, [3]).to(place)


def require_the_cpus_results(run, *kernels):
    with ol.profile() as recording:
        found = run("gpu")
    assert set(kernels) <= {row.op for row in recording.rows if row.backend == "cuda"}
    for ours, wanted in zip(found, run("cpu"), strict=True):
        assert str(ours.place) == "gpu:0"
        np.testing.assert_allclose(ours.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("wrap", "op"), [(lambda f: f, "conv2d"), (ol.jit.to_static, "fused_conv2d")]
)
def test_a_mobile_network_infers(wrap, op):
    def run(place):
        model, images, _ = mobile_network(place)
        model.eval()
        forward = wrap(model)
        with ol.no_grad():
            return [forward(images), forward(images[:1]), forward(images * 2)]

    require_the_cpus_results(run, op, "max_pool2d", "fused_group_norm", "resample", "bordered")


def test_a_warm_mobile_network_is_one_launch():
    def run(place):
        model, images, _ = mobile_network(place)
        model.eval()
        forward = ol.jit.to_static(model)
        with ol.no_grad():
            return [forward(images * factor).numpy() for factor in range(1, 6)]

    launches = Counter("graph_launches")
    np.testing.assert_allclose(run("gpu"), run("cpu"), rtol=1e-4, atol=1e-5)
    launches.require(2)


@pytest.mark.parametrize(
    ("name", "options", "op"),
    [("Momentum", {}, "scaled_add"), ("AdamW", {"epsilon": 0.01}, "adam_step")],
)
def test_a_mobile_network_trains(name, options, op):
    def run(place):
        model, images, labels = mobile_network(place)
        optimizer = getattr(ol.optimizer, name)(0.002, parameters=model.parameters(), **options)
        losses = []
        for _ in range(2):
            losses.append(F.cross_entropy(model(images), labels))
            losses[-1].backward()
            optimizer.step()
            optimizer.clear_grad()
        assert losses[1] < losses[0]
        return [item.detach() for item in (*losses, *model.state_dict().values())]

    require_the_cpus_results(run, op, "conv2d_weight_grad", "softmax_cross_entropy_grad")
