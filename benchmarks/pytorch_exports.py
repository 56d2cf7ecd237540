"""PyTorch's exports of published models, with open lengths. Each is made once, and kept."""

import warnings
from pathlib import Path
from typing import Any

from harness import CACHE

# The class in transformers, and the axes of its inputs that stay open.
_TEXT = {0: "batch", 1: "length"}
_WRITTEN = {0: "batch", 1: "written"}
MODELS: dict[str, tuple[str, dict[str, dict[int, str]]]] = {
    "microsoft/resnet-50": ("ResNetForImageClassification", {"pixel_values": {0: "batch"}}),
    "distilbert/distilbert-base-uncased": (
        "DistilBertModel",
        {"input_ids": _TEXT, "attention_mask": _TEXT},
    ),
    "openai/whisper-tiny": (
        "WhisperForConditionalGeneration",
        {
            "input_features": {0: "batch"},
            "decoder_input_ids": _WRITTEN,
            "decoder_attention_mask": _WRITTEN,
        },
    ),
    "google-t5/t5-small": (
        "T5ForConditionalGeneration",
        {"input_ids": _TEXT, "attention_mask": _TEXT, "decoder_input_ids": _WRITTEN},
    ),
}


def exported(name: str, feed: dict[str, Any]) -> Path:
    path = CACHE / f"{name.rpartition('/')[2]}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        _export(name, feed, unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return path


def _export(name: str, feed: dict[str, Any], path: Path) -> None:
    import torch
    import transformers

    kind, axes = MODELS[name]

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(name)
            self.model.config.use_cache = False

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(axes, inputs, strict=True)))[0]

    example = tuple(torch.from_numpy(feed[key]) for key in axes)
    with warnings.catch_warnings(action="ignore"):
        model, names = FirstOutput().eval(), list(axes)
        torch.onnx.export(model, example, path, input_names=names, dynamic_axes=axes, dynamo=False)
