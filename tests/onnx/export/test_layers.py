import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.support.exported import noise, operators_in, outputs_of, require_exported, session_of

IMAGES = [(noise(2, 4, 7, 9),), (noise(1, 4, 12, 6),)]
SEQUENCES = [(noise(2, 5, 4),), (noise(3, 1, 4),)]
SEQUENCE = InputSpec(["batch", "steps", 4])


def check_images(path, function, is_open):
    spec = InputSpec(["n", 4, "h", "w"] if is_open else IMAGES[0][0].shape)
    require_exported(path, function, [spec], *IMAGES[: 1 + is_open])


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling(path, ceil_mode, is_open):
    def pools(x):
        for size, stride, padding in itertools.product([2, 3], [1, 2, 4], [0, 1, "SAME"]):
            given = {"kernel_size": size, "stride": stride, "padding": padding}
            given["ceil_mode"] = ceil_mode
            yield F.max_pool2d(x, return_mask=True, **given)
            yield F.avg_pool2d(x, **given), F.avg_pool2d(x, exclusive=False, **given)
            yield F.avg_pool2d(x, divisor_override=5, **given)

    check_images(path, lambda x: list(pools(x)), is_open)


@pytest.mark.parametrize("is_open", [False, True])
def test_convolutions(path, is_open):
    weight, bias = noise(4, 2, 3, 2), noise(4)

    def convolutions(x):
        for stride, padding, dilation in itertools.product([1, 4], [[1, 0], "SAME"], [1, 2]):
            given = {"stride": stride, "padding": padding, "dilation": dilation, "groups": 2}
            yield F.conv2d(x, weight, bias, **given), F.conv2d_transpose(x, weight, bias, **given)
        yield F.conv2d_transpose(x, weight, stride=3, padding=1, output_padding=2)
        yield F.conv1d(x[:, :, 0], weight[..., 0], groups=2, stride=2)
        yield F.conv3d(x[:, None], weight[:, None], padding=1)

    check_images(path, lambda x: list(convolutions(x)), is_open)


@pytest.mark.parametrize("is_open", [False, True])
def test_other_functions_of_images(path, is_open):
    norms = nn.LayerList([nn.GroupNorm(2, 4), nn.InstanceNorm2D(4), nn.PReLU(4)]).eval()

    def function(x):
        return [
            *(norm(x) for norm in norms),
            *(F.interpolate(x, scale_factor=2, mode=m) for m in ("nearest", "bilinear", "bicubic")),
            *(F.pad(x, [1, 2, 2, 0], mode=m) for m in ("constant", "reflect", "circular")),
            F.adaptive_avg_pool2d(x, [3, 4]),
            F.adaptive_max_pool2d(x, 2),
            F.pixel_shuffle(x, 2),
            F.grid_sample(x, x[:, :2].transpose([0, 2, 3, 1]).tanh()),
            F.unfold(x, 2),
        ]

    check_images(path, function, is_open)


def test_open_images_need_no_operators_that_slow_a_runtime(path):
    weight = noise(4, 4, 3, 3)

    def function(x):
        y = F.conv2d(x, weight, stride=2, padding=1)
        y = F.interpolate(y * y.mean((2, 3), keepdims=True), scale_factor=2)
        y = F.conv2d_transpose(F.max_pool2d(y, 2), weight, stride=2, padding=1, output_padding=1)
        return F.conv1d(y.sum(2), weight[..., 0])

    check_images(path, function, is_open=True)
    operators = set(operators_in(path))
    assert {"GlobalAveragePool", "Resize", "ConvTranspose"} <= operators
    assert not operators & {"Where", "Slice", "Range"}


RECURRENT = {
    "LSTM": lambda: nn.LSTM(4, 3, num_layers=2, direction="bidirect"),
    "GRU": lambda: nn.GRU(4, 3, direction="bidirect", bias_ih_attr=False),
    "RNN": lambda: nn.SimpleRNN(4, 3, activation="relu"),
    "Loop": lambda: nn.LSTM(4, 3, proj_size=2),
}


@pytest.mark.parametrize("operator", RECURRENT)
def test_recurrent_layers_take_any_number_of_steps(path, operator):
    require_exported(path, RECURRENT[operator](), [SEQUENCE], *SEQUENCES)
    assert RECURRENT.keys() & set(operators_in(path)) == {operator}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("operator", RECURRENT)
def test_recurrent_layers_with_lengths_and_first_states(path, operator, dtype):
    layer = RECURRENT[operator]().to(dtype=dtype)

    def function(x, lengths):
        _, states = layer(x.astype(dtype))
        return layer(x.astype(dtype), states, lengths)

    calls = [(x, ol.arange(len(x)) * 3) for (x,) in SEQUENCES]
    require_exported(path, function, [SEQUENCE, InputSpec(["batch"], "int64")], *calls)


def test_a_transformer(path):
    model = nn.Transformer(4, 2, 1, 1, 8).eval()

    def function(source, target):
        return model(source, target, tgt_mask=ol.tril(ol.ones([target.shape[1]] * 2, "bool")))

    calls = [(x, noise(len(x), 3, 4)) for (x,) in SEQUENCES]
    require_exported(path, function, [SEQUENCE, InputSpec(["batch", None, 4])], *calls)


def test_a_spectrogram_and_its_inverse(path):
    window = ol.linspace(0.5, 1, 12)

    def function(x):
        spectrum = ol.signal.stft(x, 12, window=window)
        filtered = spectrum.clone()
        filtered[:, 3:] *= 0.5j
        return spectrum.abs() ** 2, ol.signal.istft(filtered, 12, window=window)

    calls = (noise(2, 30),), (noise(1, 47),)
    require_exported(path, function, [InputSpec(["batch", "samples"])], *calls, tolerance=1e-4)
    with pytest.raises(NotImplementedError, match="complex inputs and outputs"):
        ol.onnx.export(ol.fft.rfft, path, [SEQUENCE])


def test_mixed_precision(path):
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))

    def function(x):
        with ol.amp.auto_cast(dtype="float16"):
            return model(x)

    session = require_exported(path, function, [SEQUENCE], *SEQUENCES, tolerance=4 * 2**-10)
    assert session.get_outputs()[0].type == "tensor(float16)"


def test_random_ops_keep_their_distributions(path):
    def function(x):
        shape = x.shape
        return ol.randn(shape), ol.randn(shape), ol.rand(shape, "float16"), ol.randint(-2, 3, shape)

    ol.onnx.export(function, path, [InputSpec([None])])
    first, second, uniform, whole = outputs_of(session_of(path), noise(40_000))
    # Each bound is ten standard errors.
    assert max(abs(first.mean()), abs(first.std() - 1), abs((first * second).mean())) < 0.05
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.015
    np.testing.assert_allclose(np.bincount(whole + 2) / whole.size, [0.2] * 5, atol=0.02)
