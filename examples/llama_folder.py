"""The settings and the weights in a Llama-style folder. What llama.py cannot honour is refused."""

import math
from pathlib import Path
from typing import Any

import oarlock as ol
from hub import Settings
from oarlock import Tensor

_KINDS = ("llama", "mistral", "qwen2")
# Settings that would change the model, with the one value that each may have.
_FIXED = {
    "hidden_act": "silu",
    "partial_rotary_factor": 1,
    "quantization_config": None,
    "rope_interleaved": False,
    "use_sliding_window": False,
}


class Config:
    def __init__(self, settings: Settings) -> None:
        if (kind := settings["model_type"]) not in _KINDS:
            settings.refuse(f"model_type must be one of {', '.join(_KINDS)}, got {kind!r}")
        rope = _rope_settings(settings)
        for key, value in _FIXED.items():
            if (given := rope.get(key, settings.get(key))) not in (None, value):
                settings.refuse(f"{key} must be {value!r} or absent, got {given!r}")
        self.vocabulary, self.layers = map(settings.count, ("vocab_size", "num_hidden_layers"))
        self.features, self.hidden = map(settings.count, ("hidden_size", "intermediate_size"))
        self.longest = settings.count("max_position_embeddings")
        self.heads = settings.count("num_attention_heads")
        self.shared_heads = settings.count("num_key_value_heads", self.heads)
        self.width = settings.count("head_dim", self.features // self.heads)
        if self.heads % self.shared_heads or self.width % 2:
            settings.refuse("num_key_value_heads must divide the heads, and head_dim must be even")
        has_window = kind == "mistral" and settings.setdefault("sliding_window", 4096) is not None
        self.window = settings.count("sliding_window") if has_window else None
        settings.require(float, "rms_norm_eps")
        self.epsilon = settings["rms_norm_eps"]
        self.is_tied = bool(settings.get("tie_word_embeddings"))
        rope.setdefault("original_max_position_embeddings", self.longest)
        # The angle per token for each pair of a head's elements, and the factor on cos and sin.
        self.frequencies, self.amplitude = _rotation(rope, self.width)


def _rope_settings(settings: Settings) -> Settings:
    """Newer folders have them all in `rope_parameters`."""
    rope = settings.table("rope_scaling" if settings.get("rope_scaling") else "rope_parameters")
    rope.setdefault("rope_theta", settings.get("rope_theta", 10000))
    return rope


def _rotation(rope: Settings, width: int) -> tuple[list[float], float]:
    kind, base = rope.get("rope_type", rope.get("type", "default")), rope.positive("rope_theta")
    plain = [base ** (-index / width) for index in range(0, width, 2)]
    if kind == "default":
        return plain, 1
    if kind not in ("linear", "llama3", "yarn"):
        rope.refuse(f"rope_type must be default, linear, llama3 or yarn, got {kind!r}")
    factor, trained = rope.positive("factor"), rope.count("original_max_position_embeddings")
    # The share of each frequency that is slowed by the factor.
    shares, amplitude = [1.0] * len(plain), 1.0
    if kind == "llama3":
        low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
        shares = [1 - _ramp(trained * item / math.tau, low, high) for item in plain]
    elif kind == "yarn":
        if rope.get("mscale") or base <= 1:
            rope.refuse("yarn must have a rope_theta above 1, and no mscale")
        low, high = (
            width / 2 * math.log(trained / math.tau / turns, base)
            for turns in (rope.positive("beta_fast", 32), rope.positive("beta_slow", 1))
        )
        if rope.get("truncate", True):
            low, high = math.floor(low), math.ceil(high)
        shares = [_ramp(pair, max(low, 0), min(high, width - 1)) for pair in range(len(plain))]
        amplitude = rope.positive("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    pairs = zip(plain, shares, strict=True)
    return [item * (1 - share + share / factor) for item, share in pairs], amplitude


def _ramp(x: float, low: float, high: float) -> float:
    return 0 if x <= low else 1 if x >= high else (x - low) / (high - low)


class Weights(dict[str, Any]):
    """The tensors that no layer has taken yet."""

    def __init__(self, folder: Path, dtype: str | None) -> None:
        paths = [folder / f"model.safetensors{end}" for end in ("", ".index.json")]
        if (path := next(filter(Path.is_file, paths), None)) is None:
            raise ValueError(
                f"the model in {folder} lacks model.safetensors, or an index of shards"
            )
        super().__init__(ol.load(path))
        self._path, self._dtype = path, dtype

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self:
            raise ValueError(f"{self._path} lacks {name}")
        tensor: Tensor = self.pop(name)
        if tensor.shape != shape or tensor.dtype.kind != "float":
            raise ValueError(
                f"{self._path}: {name} must be floating point of shape {shape}, "
                f"got {tensor.dtype.name} of shape {tensor.shape}"
            )
        return tensor.astype(self._dtype or tensor.dtype if shape[1:] else ol.float32, copy=False)

    def require_all_taken(self) -> None:
        if left := [name for name in self if not name.endswith("rotary_emb.inv_freq")]:
            raise ValueError(f"{self._path} has weights that a Llama has no use for: {left[0]}")
