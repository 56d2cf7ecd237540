"""Fresh exports of well-known architectures. With `--all` they have their published weights."""

import warnings

import numpy as np
import pytest
import torch
import transformers as hub

from tests.support import IS_FULL
from tests.support.onnx_models import assert_as_runtime

rng = np.random.default_rng(0)


def ids(batch, length):
    return rng.integers(1, 90, (batch, length))


def mask(batch, length):
    return (np.arange(length) <= length // np.arange(1, batch + 1)[:, None]).astype(np.int64)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def resnet():
    small = hub.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1])
    sizes = [(2, 64, 96), (1, 224, 224), (3, 37, 50)]
    feeds = [{"pixel_values": normal(n, 3, h, w)} for n, h, w in sizes]
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    return hub.ResNetForImageClassification, "microsoft/resnet-50", small, feeds, axes


def distilbert():
    small = hub.DistilBertConfig(vocab_size=99, dim=32, hidden_dim=48, n_heads=4, n_layers=2)
    feeds = [{"input_ids": ids(*n), "attention_mask": mask(*n)} for n in [(2, 9), (1, 1), (3, 40)]]
    axes = {name: {0: "batch", 1: "length"} for name in feeds[0]}
    return hub.DistilBertModel, "distilbert/distilbert-base-uncased", small, feeds, axes


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    small = hub.WhisperConfig(
        d_model=16,
        max_source_positions=10,
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    frames = 3000 if IS_FULL else 20
    feeds = [
        {"input_features": normal(batch, 80, frames), "decoder_input_ids": ids(batch, length)}
        for batch, length in [(2, 5), (1, 1), (1, 12)]
    ]
    for feed in feeds:
        feed["decoder_attention_mask"] = np.ones_like(feed["decoder_input_ids"])
    axes = {name: {0: "batch", 1: "length"} for name in feeds[0]} | {"input_features": {0: "batch"}}
    return hub.WhisperForConditionalGeneration, "openai/whisper-tiny", small, feeds, axes


def t5():
    small = hub.T5Config(vocab_size=99, d_model=16, d_kv=4, d_ff=32, num_layers=2, num_heads=2)
    feeds = [
        {"input_ids": ids(b, n), "attention_mask": mask(b, n), "decoder_input_ids": ids(b, m)}
        for b, n, m in [(2, 9, 4), (1, 3, 1), (3, 140, 30)]
    ]
    axes = {name: {0: "batch", 1: "length"} for name in feeds[0]}
    axes["decoder_input_ids"] = {0: "batch", 1: "written"}
    return hub.T5ForConditionalGeneration, "google-t5/t5-small", small, feeds, axes


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("architecture", [resnet, distilbert, whisper, t5])
def test_an_export_gives_the_runtimes_outputs(architecture, dynamo, tmp_path, torch_on_one_thread):
    kind, name, small, feeds, axes = architecture()
    torch.manual_seed(0)
    model = kind.from_pretrained(name) if IS_FULL else kind(small)
    if architecture is t5 and dynamo:  # PyTorch cannot export its fused attention there.
        for part in (model, model.encoder, model.decoder):
            part.config._attn_implementation = "eager"
    model.config.use_cache = False
    names, example = list(axes), tuple(map(torch.from_numpy, feeds[0].values()))
    lengths = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wrapped, path = FirstOutput(model, names).eval(), tmp_path / "model.onnx"
        torch.onnx.export(wrapped, example, path, input_names=names, dynamo=dynamo, **lengths)
    assert_as_runtime(path, *feeds, tolerance=1e-4)
