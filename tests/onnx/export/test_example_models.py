"""The models of examples/, small and with random weights, at several lengths."""

import math

import numpy as np
import onnx
import pytest

import oarlock as ol
import static_model
import train_digits
import train_language_model
from gpt2 import GPT2
from oarlock import static
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from resnet import ResNet
from tests.support.exported import (
    noise,
    operators_in,
    outputs_of,
    require_exported,
    require_same,
    session_of,
)
from tests.support.models import sentence_encoder


def ids(*shape):
    return ol.asarray(np.random.default_rng(0).integers(0, 50, shape))


def weights_of(shapes):
    random = np.random.default_rng(0)
    return {
        name: ol.asarray(random.normal(size=shape) / math.sqrt(math.prod(shape[1:])), "float32")
        for name, shape in shapes.items()
    }


def small_gpt2(width=16):
    shapes = {"wte.weight": (50, width), "wpe.weight": (32, width)}
    norms = ["ln_f"]
    for layer in "h.0", "h.1":
        norms += [f"{layer}.ln_1", f"{layer}.ln_2"]
        sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
        for name, (rows, columns) in (sizes | {"mlp.c_proj": (4, 1)}).items():
            shapes[f"{layer}.{name}.weight"] = rows * width, columns * width
            shapes[f"{layer}.{name}.bias"] = (columns * width,)
    shapes |= {f"{norm}.{part}": (width,) for norm in norms for part in ("weight", "bias")}
    model = GPT2.__new__(GPT2)
    model._config = {"n_layer": 2, "n_head": 2, "n_embd": width, "layer_norm_epsilon": 1e-5}
    model._weights = weights_of(shapes)
    return model


def small_resnet():
    convolutions = {("conv1", "bn1"): (4, 3, 7, 7)}
    for name, given, made in ("layer1.0", 4, 4), ("layer2.0", 4, 8):
        convolutions[f"{name}.conv1", f"{name}.bn1"] = made, given, 3, 3
        convolutions[f"{name}.conv2", f"{name}.bn2"] = made, made, 3, 3
        convolutions[f"{name}.downsample.0", f"{name}.downsample.1"] = made, given, 1, 1
    shapes = {"fc.weight": (10, 8), "fc.bias": (10,)}
    for (convolution, norm), shape in convolutions.items():
        shapes[f"{convolution}.weight"] = shape
        parts = "running_mean", "running_var", "weight", "bias"
        shapes |= {f"{norm}.{part}": shape[:1] for part in parts}
    model = ResNet.__new__(ResNet)
    model._depths = 1, 1
    model._weights = {k: v.exp() if "var" in k else v for k, v in weights_of(shapes).items()}
    return model


def minilm():
    specs = [InputSpec(["batch", "length"], dtype) for dtype in ("int64", "float32")]
    masks = [ol.tril(ol.ones(shape), 2) for shape in [(1, 1), (3, 7), (2, 40)]]
    return sentence_encoder(2, 32, 4, 50), specs, [(ids(*x.shape), x) for x in masks]


def gpt2():
    model = small_gpt2()
    specs = [InputSpec(["n"], "int64"), InputSpec([], "int64"), InputSpec([2, 2, 2, "room", 8])]
    calls = [
        (ids(count), ol.asarray(start), noise(2, 2, 2, room, 8))
        for count, start, room in [(5, 0, 5), (1, 6, 20), (3, 4, 9)]
    ]
    return lambda ids, start, cache: (model.logits(ids, start, cache), cache), specs, calls


def resnet():
    calls = [(noise(*shape),) for shape in [(1, 3, 32, 32), (2, 3, 21, 50)]]
    return small_resnet(), [InputSpec(["batch", 3, "height", "width"])], calls


def digits():
    calls = [(noise(count, 1, 8, 8),) for count in (1, 5)]
    return train_digits.network().eval(), [InputSpec(["batch", 1, 8, 8])], calls


def language_model():
    calls = [(ids(*shape),) for shape in [(1, 1), (3, 9), (2, 64)]]
    return train_language_model.LanguageModel(50).eval(), [InputSpec([None, None], "int64")], calls


MODELS = [minilm, gpt2, resnet, digits, language_model]


@pytest.mark.parametrize("make", MODELS)
def test_a_model_gives_our_outputs_on_onnx_runtime(make, path):
    model, specs, calls = make()
    require_exported(path, model, specs, *calls, tolerance=2e-5)


def test_a_transformer_is_written_in_the_operators_that_runtimes_fuse(path):
    model, specs, _ = minilm()
    ol.onnx.export(model, path, specs)
    found = operators_in(path)
    counts = [found.count(name) for name in ("LayerNormalization", "Gelu", "Softmax", "Shape")]
    assert counts == [5, 2, 2, 1]


def test_the_static_model(path):
    program, startup = static.Program(), static.Program()
    with static.scope_guard(static.Scope()):
        with static.program_guard(program, startup):
            points = static.data("points", [-1, 2], "float32")
            labels = static.data("labels", [-1, 2], "float32")
            hidden = F.dropout(F.relu(static_model.dense(points, 32)), 0.5)
            log_chances = F.log_softmax(static_model.dense(hidden, 2))
            chance = ol.exp(log_chances[:, 1])
            for parameter, gradient in static.append_backward(-(labels * log_chances).mean()):
                ol.assign(parameter - 0.1 * gradient, parameter)
        static.Executor().run(startup)
        ol.onnx.export(program, path, feed_vars=[points], fetch_vars=[chance])
        static.save_inference_model(path.parent / "saved", [points], [chance], program=program)
    session, saved = session_of(path), ol.jit.load(path.parent / "saved")
    for count in 1, 7:
        require_same(outputs_of(session, noise(count, 2)), saved(noise(count, 2)))
    assert [item.name for item in session.get_inputs()] == ["points"]
    stored = {item.name for item in onnx.load(path).graph.initializer}
    assert stored == {item.name for item in program.all_parameters()}
